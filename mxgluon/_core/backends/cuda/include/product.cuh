// The plain matrix product, behind matmul and the three convolutions.
//
// A block makes a 64 x 64 tile of the result, 4 x 4 in each thread. It goes through the depth 16 at a time,
// and fetches the next slab into registers while it multiplies the one in shared memory. An operand is a
// function from (line, depth) to an address, or to null for zero, which is all that convolution needs. When
// tiles are too few to fill the GPU, several blocks split the depth and the last one adds their parts in
// order.

constexpr int kTile = 64, kSlab = 16;

template <class T>
using SlabTile = Pack<T, 4>[kSlab][kTile / 4 + 1];

// Two sides that take turns, each with a slab of either operand.
template <class T>
__device__ auto& slab_memory() {
  __shared__ SlabTile<T> tiles[2][2];
  return tiles;
}

template <class T>
__device__ void multiply_slabs(Pack<T, 4> (&sums)[4], const SlabTile<T> (&tiles)[2], int y, int x) {
  EACH(step, kSlab) {
    const Pack<T, 4> p = tiles[0][step][y], q = tiles[1][step][x];
    EACH(i, 4) EACH(j, 4) sums[i][j] = multiply_add(p[i], q[j], sums[i][j]);
  }
}

// Four elements of a slab for each thread, neighbours along the depth or else across the lines.
template <class T, int V, bool along_depth>
struct Slab {
  const int line = along_depth ? threadIdx.x / 4 : threadIdx.x % 16 * 4;
  const int depth = along_depth ? threadIdx.x % 4 * 4 : threadIdx.x / 16;
  Pack<T, 4> held;

  template <class Address>
  __device__ void fetch(Address address, i64 first_line, i64 lines, i64 first_depth, i64 depths) {
    EACH(part, 4 / V) {
      const i64 i = first_line + line + (along_depth ? 0 : part),
                k = first_depth + depth + (along_depth ? part : 0);
      const auto from = address(i, k);
      const Pack<T, V> x = from && i < lines && k < depths ? load<V>(from) : repeat<V>(T(0));
      EACH(v, V) held[part + v] = x[v];
    }
  }

  __device__ void put(SlabTile<T>& tile) const {
    if constexpr (along_depth) {
      EACH(v, 4) tile[depth + v][line / 4][line % 4] = held[v];
    } else {
      tile[depth][line / 4] = held;
    }
  }
};

// `finish(row, column, values)` takes `V` neighbours in a row of the result.
template <class T, int V, bool left_along_depth, bool right_along_depth, class Left, class Right,
          class Finish>
__device__ void multiply_tile(const Schedule& schedule, i64 first_row, i64 rows, i64 first_column,
                              i64 columns, i64 depths, Left left, Right right, Finish finish) {
  Slab<T, V, left_along_depth> a;
  Slab<T, V, right_along_depth> b;
  auto& tiles = slab_memory<T>();
  const u32 slabs = u32((depths + kSlab - 1) / kSlab), share = (slabs + gridDim.y - 1) / gridDim.y;
  const i64 begin = i64(blockIdx.y) * share * kSlab, end = op::minimum(begin + i64(share) * kSlab, depths);
  // A warp covers 4 x 8 of the threads' squares, so that it reads little of either slab.
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int y = warp / 2 * 4 + lane / 8, x = warp % 2 * 8 + lane % 8;

  Pack<T, 4> sums[4] = {};
  a.fetch(left, first_row, rows, begin, end);
  b.fetch(right, first_column, columns, begin, end);
  int side = 0;
  for (i64 k = begin; k < end; k += kSlab, side ^= 1) {
    a.put(tiles[side][0]);
    b.put(tiles[side][1]);
    __syncthreads();
    a.fetch(left, first_row, rows, k + kSlab, end);
    b.fetch(right, first_column, columns, k + kSlab, end);
    multiply_slabs(sums, tiles[side], y, x);
  }

  if (gridDim.y > 1) {
    auto* parts =
        reinterpret_cast<Pack<T, 4>*>(schedule.partials) + i64(blockIdx.x) * gridDim.y * 4 * kThreads;
    EACH(i, 4) parts[(blockIdx.y * 4 + i) * kThreads + threadIdx.x] = sums[i];
    if (!arrives_last(schedule)) return;
    EACH(i, 4) sums[i] = repeat<4>(T(0));
#pragma unroll 4
    for (u32 split = 0; split < gridDim.y; ++split) {
      EACH(i, 4) {
        const Pack<T, 4> part = parts[(split * 4 + i) * kThreads + threadIdx.x];
        EACH(j, 4) sums[i][j] = op::add(sums[i][j], part[j]);
      }
    }
  }
  EACH(i, 4) EACH(part, 4 / V) {
    const i64 row = first_row + y * 4 + i, column = first_column + x * 4 + part;
    Pack<T, V> values;
    EACH(v, V) values[v] = sums[i][part + v];
    if (row < rows && column < columns) finish(row, column, values);
  }
}

// A product of at most `R` rows, as in decoding, takes as long as reading the right operand. So a team sweeps
// each of its columns once, along the depth, for all the rows.
template <class T, int V, int R, class Left, class Right, class Finish>
__device__ void multiply_rows(const Schedule& schedule, i64 rows, i64 columns, i64 depths, Left left,
                              Right right, Finish finish) {
  const Team team(schedule, true);
  const i64 end = team.line < columns ? depths : 0;
  Pack<T, R> sums = repeat<R>(T(0));
#pragma unroll 4
  for (i64 k = team.member * V; k < end; k += team.size * V) {
    const Pack<T, V> w = load<V>(right(team.line, k));
    EACH(row, R) if (row < rows) {
      const Pack<T, V> x = load<V>(left(row, k));
      EACH(v, V) sums[row] = multiply_add(x[v], w[v], sums[row]);
    }
  }
  team.reduce(sums, [](T p, T q) { return op::add(p, q); });
  if (team.line >= columns || team.member > 0) return;
  EACH(row, R) if (row < rows) finish(row, team.line, repeat<1>(sums[row]));
}
