// Attention and its gradient, which store no scores: the softmax runs along with the keys, and backward
// computes the weights again.
//
// attention.py generates a `Problem` for one head of keys. It has the sizes; the rows `q(head, query)`,
// `k(key)` and so on; and what happens to a score before the softmax (`score`) and to a weight after it
// (`gain`). A thread has four neighbouring columns in each of `C` tiles, and 16 neighbouring threads share a
// row.

template <class T>
struct Score {
  T value, slope;
};

template <int V, class S>
__device__ Pack<Wide<S>, 4> load_quad(const S* row, i64 column, i64 width) {
  if constexpr (V > 1) return column < width ? load<4>(row + column) : repeat<4>(Wide<S>(0));
  Pack<Wide<S>, 4> x;
  EACH(v, 4) x[v] = column + v < width ? widen(row[column + v]) : 0;
  return x;
}

template <int V, class S, class T>
__device__ void store_quad(S* row, i64 column, i64 width, const Pack<T, 4>& x, T factor = 1) {
  EACH(part, 4 / V) {
    Pack<T, V> y;
    EACH(v, V) y[v] = x[part + v] * factor;
    if (column + part < width) store(row + column + part, y);
  }
}

template <class T>
__device__ T row_sum(T x) {
  EACH(bit, 4) x += __shfl_xor_sync(~0u, x, 1 << bit);
  return x;
}

// One query's softmax so far: the weights are measured from `peak`.
template <class T, int C>
struct Running {
  T peak = -infinity(), total = 0, sums[C][4] = {};

  // Gives the number to subtract from scores. While every key is hidden, there is no maximum.
  __device__ T raise_peak(T highest) {
    const T base = highest == -infinity() ? T(0) : highest, decay = exp(peak - base);
    peak = highest;
    total *= decay;
    EACH(c, C) EACH(v, 4) sums[c][v] *= decay;
    return base;
  }

  __device__ void add(Running other) {
    other.raise_peak(fmax(peak, other.peak));
    raise_peak(other.peak);
    total += other.total;
    EACH(c, C) EACH(v, 4) sums[c][v] += other.sums[c][v];
  }

  template <int V, class Problem>
  __device__ void finish(const Problem& p, i64 head, i64 query, i64 column) const {
    const bool cleared = total == 0 && p.clears;
    const T factor = cleared ? 0 : 1 / total;
    EACH(c, C) {
      const Pack<T, 4> y{{sums[c][0], sums[c][1], sums[c][2], sums[c][3]}};
      store_quad<V>(p.y(head, query), column + c * kTile, p.width, y, factor);
    }
    if (column == 0) p.keep(head, query, cleared ? 0 : peak, factor);
  }
};

// Where several blocks split the keys, the last to finish goes on with the sums of all.
template <class State, int R>
__device__ bool join_splits(const Schedule& schedule, State (&rows)[R]) {
  if (gridDim.y == 1) return true;
  State* parts = reinterpret_cast<State*>(schedule.partials) + i64(blockIdx.x) * gridDim.y * R * kThreads;
  EACH(i, R) parts[(blockIdx.y * R + i) * kThreads + threadIdx.x] = rows[i];
  if (!arrives_last(schedule)) return false;
  EACH(i, R) rows[i] = {};
  for (u32 split = 0; split < gridDim.y; ++split) {
    EACH(i, R) rows[i].add(parts[(split * R + i) * kThreads + threadIdx.x]);
  }
  return true;
}

// For decoding. A block takes one query, and each row of threads its own keys, so nothing waits until the
// end. A hidden key is not read, and so a step costs what the cache holds, whatever its capacity.
constexpr int kKeysEach = 8;

template <class T, int V, int C, class Problem>
__device__ void attend_one(const Schedule& schedule, const Problem& p, i64 head, i64 query,
                           i64 first_column) {
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  const i64 column = first_column + x * 4, round = 16 * kKeysEach;
  Running<T, C> rows[1];
  Running<T, C>& state = rows[0];
  Draws draws;
#pragma unroll 1
  for (i64 first = blockIdx.y * round; first < p.keys; first += gridDim.y * round) {
    const auto key = [&](int u) { return first + u * 16 + y; };
    bool sees[kKeysEach];
    T scores[kKeysEach] = {};
    Pack<T, 4> values[kKeysEach][C];
    EACH(u, kKeysEach) sees[u] = key(u) < p.keys && !p.hides(head, query, key(u));
    EACH(u, kKeysEach)
    EACH(c, C) values[u][c] = load_quad<V>(p.v(key(u)), column + c * kTile, sees[u] * p.width);
    for (i64 at = x * 4; at < p.depth; at += kTile) {
      const Pack<T, 4> q = load_quad<V>(p.q(head, query), at, p.depth);
      EACH(u, kKeysEach) {
        const Pack<T, 4> k = load_quad<V>(p.k(key(u)), at, sees[u] * p.depth);
        EACH(v, 4) scores[u] = fma(q[v], k[v], scores[u]);
      }
    }
    T highest = state.peak;
    EACH(u, kKeysEach) {
      const T dot = row_sum(scores[u]);
      scores[u] = sees[u] ? p.score(dot, head, query, key(u)).value : -infinity();
      highest = fmax(highest, scores[u]);
    }
    const T base = state.raise_peak(highest);
    EACH(u, kKeysEach) if (sees[u]) {
      const T weight = exp(scores[u] - base), gained = weight * p.gain(draws, head, query, key(u));
      state.total += weight;
      EACH(c, C) EACH(v, 4) state.sums[c][v] = fma(gained, values[u][c][v], state.sums[c][v]);
    }
  }
  if (!join_splits(schedule, rows)) return;
  __shared__ T memory[sizeof state / sizeof(T) * kThreads];
  Running<T, C>* all = reinterpret_cast<Running<T, C>*>(memory);
  for (int apart = 8; apart > 0; apart /= 2) {
    if (y >= apart && y < 2 * apart) all[threadIdx.x] = state;
    __syncthreads();
    if (y < apart) state.add(all[threadIdx.x + apart * 16]);
  }
  if (y == 0) state.template finish<V>(p, head, query, column);
}

// The products of one tile of 64 queries by 64 keys, through the slabs of product.cuh. A thread has 4 x 4 of
// it.
template <class T, int V>
struct Squares {
  using Square = Pack<T, 4>[4];
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  int side = 0;

  template <class Problem>
  __device__ bool all_hidden(const Problem& p, i64 head, i64 first_query, i64 first_key) const {
    bool sees = false;
    EACH(i, 4) EACH(j, 4) {
      const i64 query = first_query + y * 4 + i, key = first_key + x * 4 + j;
      sees |= query < p.queries && key < p.keys && !p.hides(head, query, key);
    }
    return !__syncthreads_or(sees);
  }

  // Adds the dot product of each row of `left` with each row of `right`.
  template <class Left, class Right>
  __device__ void add_dots(Square& sums, Left left, i64 first_left, i64 lefts, Right right, i64 first_right,
                           i64 rights, i64 depth) {
    Slab<T, V, true> a, b;
    const auto fetch = [&](i64 k) {
      a.fetch([&](i64 i, i64 at) { return left(i) + at; }, first_left, lefts, k, depth);
      b.fetch([&](i64 i, i64 at) { return right(i) + at; }, first_right, rights, k, depth);
    };
    fetch(0);
#pragma unroll 1
    for (i64 k = 0; k < depth; k += kSlab, side ^= 1) {
      auto& tiles = slab_memory<T>()[side];
      a.put(tiles[0]);
      b.put(tiles[1]);
      __syncthreads();
      fetch(k + kSlab);
      multiply_slabs(sums, tiles, y, x);
    }
  }

  // Adds `weights`, or their transpose, times the 64 `rows` from `first` on.
  template <bool turned, class Rows>
  __device__ void add_mixed(Square& sums, const Square& weights, Rows rows, i64 first, i64 count,
                            i64 first_column, i64 width) {
    if (first_column >= width) return;
    const int along = turned ? y : x, across = turned ? x : y;
    const i64 end = op::minimum(first + kTile, count);
    Slab<T, V, false> b;
    const auto fetch = [&](int slab) {
      b.fetch([&](i64 at, i64 i) { return rows(i) + at; }, first_column, width, first + slab * kSlab, end);
    };
    fetch(0);
#pragma unroll 1
    for (int slab = 0; first + slab * kSlab < end; ++slab, side ^= 1) {
      auto& tiles = slab_memory<T>()[side];
      if (along / 4 == slab) {
        EACH(step, 4)
        EACH(v, 4) tiles[0][along % 4 * 4 + step][across][v] = turned ? weights[step][v] : weights[v][step];
      }
      b.put(tiles[1]);
      __syncthreads();
      fetch(slab + 1);
      multiply_slabs(sums, tiles, y, x);
    }
  }

  // The weights that multiplied the values, and the gradient of the dot products.
  template <class Problem>
  __device__ void pull_back(Square& weights, Square& of_dots, const Problem& p, i64 head, i64 first_query,
                            i64 first_key) {
    add_dots(
        weights, [&](i64 i) { return p.q(head, i); }, first_query, p.queries, [&](i64 j) { return p.k(j); },
        first_key, p.keys, p.depth);
    add_dots(
        of_dots, [&](i64 i) { return p.g(head, i); }, first_query, p.queries, [&](i64 j) { return p.v(j); },
        first_key, p.keys, p.width);
    Draws draws;
    EACH(i, 4) {
      const i64 row = first_query + y * 4 + i, query = op::minimum(row, p.queries - 1);
      const T peak = p.peak(head, query), factor = p.factor(head, query), mean = p.mean(head, query);
      EACH(j, 4) {
        const i64 column = first_key + x * 4 + j, key = op::minimum(column, p.keys - 1);
        const Score<T> score = p.score(weights[i][j], head, query, key);
        const T weight = exp(score.value - peak) * factor, gain = p.gain(draws, head, query, key);
        const bool inside = row == query && column == key;
        weights[i][j] = inside ? weight * gain : 0;
        of_dots[i][j] = inside ? weight * (of_dots[i][j] * gain - mean) * score.slope : 0;
      }
    }
  }

  template <int C, class Rows>
  __device__ void put(const Square (&sums)[C], Rows rows, i64 first, i64 count, i64 first_column,
                      i64 width) const {
    EACH(i, 4) if (const i64 row = first + y * 4 + i; row < count) {
      EACH(c, C) store_quad<V>(rows(row), first_column + c * kTile + x * 4, width, sums[c][i]);
    }
  }
};

template <class T, int V, int C, class Problem>
__device__ void attend_tile(const Schedule& schedule, const Problem& p, i64 head, i64 first_query,
                            i64 first_column) {
  Squares<T, V> tile;
  Running<T, C> rows[4];
  Draws draws;
#pragma unroll 1
  for (i64 first_key = i64(blockIdx.y) * kTile; first_key < p.keys; first_key += i64(gridDim.y) * kTile) {
    if (tile.all_hidden(p, head, first_query, first_key)) continue;
    Pack<T, 4> weights[4] = {};
    tile.add_dots(
        weights, [&](i64 i) { return p.q(head, i); }, first_query, p.queries, [&](i64 j) { return p.k(j); },
        first_key, p.keys, p.depth);
    const i64 key = first_key + tile.x * 4;
    EACH(i, 4) {
      const i64 query = op::minimum(first_query + tile.y * 4 + i, p.queries - 1);
      T highest = rows[i].peak;
      EACH(j, 4) {
        weights[i][j] = key + j < p.keys ? p.score(weights[i][j], head, query, key + j).value : -infinity();
        highest = fmax(highest, weights[i][j]);
      }
      EACH(bit, 4) highest = fmax(highest, __shfl_xor_sync(~0u, highest, 1 << bit));
      const T base = rows[i].raise_peak(highest);
      EACH(j, 4) {
        rows[i].total += weights[i][j] = exp(weights[i][j] - base);
        if (key + j < p.keys) weights[i][j] *= p.gain(draws, head, query, key + j);
      }
    }
    EACH(c, C) {
      Pack<T, 4> sums[4];
      EACH(i, 4) EACH(v, 4) sums[i][v] = rows[i].sums[c][v];
      tile.template add_mixed<false>(
          sums, weights, [&](i64 j) { return p.v(j); }, first_key, p.keys, first_column + c * kTile, p.width);
      EACH(i, 4) EACH(v, 4) rows[i].sums[c][v] = sums[i][v];
    }
  }
  if (!join_splits(schedule, rows)) return;
  EACH(i, 4) {
    rows[i].total = row_sum(rows[i].total);
    const i64 query = first_query + tile.y * 4 + i;
    if (query < p.queries) rows[i].template finish<V>(p, head, query, first_column + tile.x * 4);
  }
}

// A block makes the gradient of 64 queries, or of 64 keys and their values. So each sum has one order.
template <class T, int V, int C, class Problem>
__device__ void pull_to_queries(const Problem& p, i64 head, i64 first_query, i64 first_column) {
  Squares<T, V> tile;
  Pack<T, 4> sums[C][4] = {};
#pragma unroll 1
  for (i64 first_key = 0; first_key < p.keys; first_key += kTile) {
    if (tile.all_hidden(p, head, first_query, first_key)) continue;
    Pack<T, 4> weights[4] = {}, of_dots[4] = {};
    tile.pull_back(weights, of_dots, p, head, first_query, first_key);
    EACH(c, C)
    tile.template add_mixed<false>(
        sums[c], of_dots, [&](i64 j) { return p.k(j); }, first_key, p.keys, first_column + c * kTile,
        p.depth);
  }
  tile.put(sums, [&](i64 i) { return p.dq(head, i); }, first_query, p.queries, first_column, p.depth);
}

template <class T, int V, int C, class Problem>
__device__ void pull_to_keys(const Problem& p, i64 first_key, i64 first_column) {
  Squares<T, V> tile;
  Pack<T, 4> of_keys[C][4] = {}, of_values[C][4] = {};
  for (i64 head = p.key_head * p.group; head < (p.key_head + 1) * p.group; ++head) {
#pragma unroll 1
    for (i64 first_query = 0; first_query < p.queries; first_query += kTile) {
      if (tile.all_hidden(p, head, first_query, first_key)) continue;
      Pack<T, 4> weights[4] = {}, of_dots[4] = {};
      tile.pull_back(weights, of_dots, p, head, first_query, first_key);
      EACH(c, C) {
        const i64 column = first_column + c * kTile;
        tile.template add_mixed<true>(
            of_keys[c], of_dots, [&](i64 i) { return p.q(head, i); }, first_query, p.queries, column,
            p.depth);
        tile.template add_mixed<true>(
            of_values[c], weights, [&](i64 i) { return p.g(head, i); }, first_query, p.queries, column,
            p.width);
      }
    }
  }
  tile.put(of_keys, [&](i64 j) { return p.dk(j); }, first_key, p.keys, first_column, p.depth);
  tile.put(of_values, [&](i64 j) { return p.dv(j); }, first_key, p.keys, first_column, p.width);
}
