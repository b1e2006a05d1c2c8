// Random numbers, sorting and running sums.

// Philox4x32-10, with the key, counter and conversion of csrc/cpu/arrays/philox.h.
__device__ inline Pack<float, 4> philox(u64 seed, u64 stream, u64 block) {
  u32 w[4] = {u32(block), u32(block >> 32), u32(stream), u32(stream >> 32)};
  u32 key[2] = {u32(seed), u32(seed >> 32)};
  EACH(round, 10) {
    const u64 first = u64(w[0]) * 0xd2511f53u, second = u64(w[2]) * 0xcd9e8d57u;
    w[0] = u32(second >> 32) ^ w[1] ^ key[0];
    w[1] = u32(second);
    w[2] = u32(first >> 32) ^ w[3] ^ key[1];
    w[3] = u32(first);
    key[0] += 0x9e3779b9u;
    key[1] += 0xbb67ae85u;
  }
  Pack<float, 4> x;
  EACH(i, 4) x[i] = float(w[i] >> 8) * 0x1p-24f;
  return x;
}

// The numbers of one stream at any positions. Neighbours share a block.
struct Draws {
  i64 block = -1;
  Pack<float, 4> numbers;

  __device__ float at(u64 seed, u64 stream, i64 position) {
    if (position >> 2 != block) numbers = philox(seed, stream, block = position >> 2);
    return position & 2 ? (position & 1 ? numbers[3] : numbers[2]) : (position & 1 ? numbers[1] : numbers[0]);
  }
};

template <class T>
__device__ void add_atomically(T* to, T x) {
  if constexpr (is<T, i64>) {
    atomicAdd(reinterpret_cast<u64*>(to), u64(x));
  } else {
    atomicAdd(to, x);
  }
}

// A stable merge sort in which threads need not cooperate, so that one long line uses the whole GPU. In each
// pass a thread makes four places of the result. The first pass ranks each element in a run of 32, by
// counting. Each later one merges pairs of runs: a thread finds by bisection where its places begin in both.
// Only the first `count` of a run are kept, so the top few of a long line cost little more than that first
// pass.
constexpr int kSortedEach = 4;

template <class T, class Place>
struct Ranked {
  T key;
  Place place;

  // NaN is the largest, and ties go by place.
  template <bool descending>
  __device__ bool precedes(const Ranked& other) const {
    const auto p = widen(key), q = widen(other.key);
    const bool less = p < q || (q != q && p == p), more = q < p || (p != p && q == q);
    return less || more ? less != descending : place < other.place;
  }
};

// `keys` and `places` hold the line twice, for passes to alternate. The last pass writes `y`.
template <bool descending, class T, class Place>
__device__ void sort_pass(const Schedule& schedule, const T* x, i64* y, i64 stride, T* keys, Place* places,
                          i64 first, i64 length, i64 count) {
  using Item = Ranked<T, Place>;
  const i64 to = schedule.pass % 2 * length, from = length - to;
  const auto write = [&](i64 at, const Item& item) {
    if (schedule.pass + 1 == schedule.passes) {
      y[at * stride] = item.place;
    } else {
      keys[to + at] = item.key, places[to + at] = item.place;
    }
  };
  const i64 run = 32ll << schedule.pass, begin = first & -run, end = op::minimum(begin + run, length);
  if (schedule.pass == 0) {
    Item mine[kSortedEach];
    int ranks[kSortedEach] = {};
    EACH(u, kSortedEach) mine[u] = {x[op::minimum(first + u, end - 1) * stride], Place(first + u)};
    for (i64 i = begin; i < end; ++i) {
      const Item other{x[i * stride], Place(i)};
      EACH(u, kSortedEach) ranks[u] += other.template precedes<descending>(mine[u]);
    }
    EACH(u, kSortedEach) if (first + u < end && ranks[u] < count) write(begin + ranks[u], mine[u]);
    return;
  }
  const i64 middle = op::minimum(begin + run / 2, end);
  const i64 lefts = op::minimum(middle - begin, count), rights = op::minimum(end - middle, count);
  const i64 skipped = first - begin, wanted = op::minimum(lefts + rights, count);
  if (skipped >= wanted) return;
  const auto read = [&](i64 at) { return Item{keys[from + at], places[from + at]}; };
  const auto left_wins = [&](i64 i, i64 j) {
    return read(begin + i).template precedes<descending>(read(middle + j));
  };
  i64 low = op::relu(skipped - rights), high = op::minimum(skipped, lefts);
  while (low < high) {
    const i64 i = (low + high) >> 1;
    left_wins(i, skipped - i - 1) ? low = i + 1 : high = i;
  }
  i64 i = low, j = skipped - low;
  EACH(u, kSortedEach) if (skipped + u < wanted) {
    write(first + u, read(j >= rights || (i < lefts && left_wins(i, j)) ? begin + i++ : middle + j++));
  }
}

// Each member sums one stretch of the line, learns what comes before it, and goes over the stretch again.
template <class Total, class T>
__device__ void running_sum(const Team& team, const T* x, T* y, i64 length, i64 stride, Total earlier) {
  const i64 share = (length + team.size - 1) / team.size;
  const i64 begin = team.member * share, end = op::minimum(begin + share, length);
  Total* totals = static_cast<Total*>(exchange_memory()) + threadIdx.x;
  Total total = 0;
  for (i64 i = begin; i < end; ++i) total += Total(x[i * stride]);
  *totals = total;
  __syncthreads();
  for (int apart = 1; apart < team.size; apart *= 2) {
    if (team.member >= apart) total += totals[-apart * team.stride];
    __syncthreads();
    *totals = total;
    __syncthreads();
  }
  total = earlier + (team.member > 0 ? totals[-team.stride] : 0);
  for (i64 i = begin; i < end; ++i) y[i * stride] = T(total += Total(x[i * stride]));
}
