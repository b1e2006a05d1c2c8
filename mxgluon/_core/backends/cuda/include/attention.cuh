// Attention with a running softmax.
//
// A block takes 16 queries, two in each warp, and passes tiles of keys and values through shared memory. For
// the scores a lane takes whole keys, and for the result it takes columns, so a warp needs only its maximum
// from the other lanes until the end. Rows are padded by 16 bytes, which spreads the lanes' keys over the
// banks.

constexpr int kQueries = 16;

// A tile on its way to shared memory. Fetching a step ahead hides the wait for it.
template <int V, int kRows, int kQuads>
struct Rows {
  static constexpr int kRounds = (kRows * kQuads + kThreads - 1) / kThreads;
  Pack<float, 4> held[kRounds];

  // Rows that do not exist repeat the last one here, and are zeros in the tile.
  template <class Row>
  __device__ void fetch(Row row, i64 first, i64 count) {
    EACH(round, kRounds) {
      const int item = round * kThreads + threadIdx.x;
      const auto* from = row(op::minimum(first + item / kQuads, count - 1)) + item % kQuads * 4;
      held[round] = V > 1 ? load<4>(from) : load<4>(from, 1);
    }
  }

  __device__ void put(Pack<float, 4> (&tile)[kRows][kQuads + 1], i64 rows) const {
    EACH(round, kRounds) {
      const int item = round * kThreads + threadIdx.x, i = item / kQuads;
      if (i < kRows) tile[i][item % kQuads] = i < rows ? held[round] : repeat<4>(0.f);
    }
  }
};

template <int kWidth, int V, class Q, class K, class Values, class Y, class Mask>
__device__ void attend(i64 first_query, i64 queries, i64 keys, float scale, Q q, K k, Values v, Y y,
                       Mask mask) {
  constexpr int kEach = kWidth <= 64 ? 2 : 1, kKeys = 32 * kEach, kQuads = kWidth / 4,
                kColumns = (kWidth + 31) / 32;
  __shared__ Pack<float, 4> query_tile[kQueries][kQuads + 1], key_tile[kKeys][kQuads + 1],
      value_tile[kKeys][kQuads + 1];
  __shared__ Pack<float, 4> weights[kQueries][kKeys / 4];
  const int lane = threadIdx.x % 32, mine = threadIdx.x / 32 * 2;
  float peak[2] = {-infinity(), -infinity()}, total[2] = {}, sums[2][kColumns] = {};

  Rows<V, kQueries, kQuads> query_rows;
  Rows<V, kKeys, kQuads> key_rows, value_rows;
  query_rows.fetch(q, first_query, queries);
  key_rows.fetch(k, 0, keys);
  value_rows.fetch(v, 0, keys);
  query_rows.put(query_tile, kQueries);
#pragma unroll 1
  for (i64 first = 0; first < keys; first += kKeys) {
    key_rows.put(key_tile, keys - first);
    value_rows.put(value_tile, keys - first);
    if (first + kKeys < keys) {
      key_rows.fetch(k, first + kKeys, keys);
      value_rows.fetch(v, first + kKeys, keys);
    }
    __syncthreads();
    float scores[2][kEach] = {};
#pragma unroll 4
    for (int quad = 0; quad < kQuads; ++quad) EACH(e, kEach) {
        const Pack<float, 4> key = key_tile[e * 32 + lane][quad];
        EACH(i, 2) {
          const Pack<float, 4> query = query_tile[mine + i][quad];
          EACH(c, 4) scores[i][e] = fma(query[c], key[c], scores[i][e]);
        }
      }
    EACH(i, 2) {
      const i64 query = op::minimum(first_query + mine + i, queries - 1);
      float highest = peak[i];
      EACH(e, kEach) {
        const i64 key = first + e * 32 + lane;
        scores[i][e] = key < keys ? scores[i][e] * scale + mask(query, key) : -infinity();
        highest = fmax(highest, scores[i][e]);
      }
      EACH(bit, 5) highest = fmax(highest, __shfl_xor_sync(~0u, highest, 1 << bit));
      // While every key so far is masked out, there is no maximum to subtract.
      const float base = highest == -infinity() ? 0.f : highest, decay = exp(peak[i] - base);
      peak[i] = highest;
      total[i] *= decay;
      EACH(c, kColumns) sums[i][c] *= decay;
      EACH(e, kEach) total[i] += weights[mine + i][e * 8 + lane / 4][lane % 4] = exp(scores[i][e] - base);
    }
    __syncthreads();
#pragma unroll 4
    for (int quad = 0; quad < kKeys / 4; ++quad) {
      const Pack<float, 4> weight[2] = {weights[mine][quad], weights[mine + 1][quad]};
      EACH(j, 4) EACH(c, kColumns) {
        const int column = op::minimum(c * 32 + lane, kWidth - 1);
        const float value = reinterpret_cast<const float*>(value_tile[quad * 4 + j])[column];
        EACH(i, 2) sums[i][c] = fma(weight[i][j], value, sums[i][c]);
      }
    }
    __syncthreads();
  }
  EACH(i, 2) {
    EACH(bit, 5) total[i] += __shfl_xor_sync(~0u, total[i], 1 << bit);
    const i64 query = first_query + mine + i;
    EACH(c, kColumns) {
      if (query < queries && c * 32 + lane < kWidth)
        store(y(query) + c * 32 + lane, repeat<1>(sums[i][c] / total[i]));
    }
  }
}
