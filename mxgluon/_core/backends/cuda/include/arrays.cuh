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

template <class T>
__device__ void add_atomically(T* to, T x) {
  if constexpr (is<T, i64>) {
    atomicAdd(reinterpret_cast<u64*>(to), u64(x));
  } else {
    atomicAdd(to, x);
  }
}

// One pass of a stable merge sort, for the element at place `i` of a line. It finds its own place, so threads
// need not cooperate: in the first pass by counting in a run of 32, and then by searching the neighbouring
// run. Passes alternate between `y` and `spare`, and the last writes `y`.
template <bool descending, class T>
__device__ void sort_pass(const Schedule& schedule, const T* x, i64* y, i64* spare, i64 i, i64 length,
                          i64 stride) {
  const bool to_result = (schedule.passes - schedule.pass) % 2;
  const i64* from = to_result ? spare : y;
  const i64 mine = schedule.pass ? from[i * stride] : i;
  const auto key = widen(x[mine * stride]);
  const auto precedes = [&](i64 other) {
    const auto rival = widen(x[other * stride]);
    const bool less = rival < key || (key != key && rival == rival),
               more = key < rival || (rival != rival && key == key);
    return less || more ? less != descending : other < mine;
  };
  i64 place;
  if (schedule.pass == 0) {
    const i64 first = i & ~31ll;
    place = first;
    for (i64 other = first; other < op::minimum(first + 32, length); ++other) place += precedes(other);
  } else {
    const i64 run = 16ll << schedule.pass, first = op::minimum((i & -run) ^ run, length);
    i64 low = first, high = op::minimum(first + run, length);
    while (low < high) {
      const i64 middle = (low + high) >> 1;
      precedes(from[middle * stride]) ? low = middle + 1 : high = middle;
    }
    place = (i & ~run) + low - first;
  }
  (to_result ? y : spare)[place * stride] = mine;
}

// Each member sums one stretch of the line, learns what comes before it, and goes over the stretch again.
template <class Total, class T>
__device__ void running_sum(const Team& team, const T* x, T* y, i64 length, i64 stride) {
  const i64 share = (length + team.size - 1) / team.size;
  const i64 begin = team.member * share, end = op::minimum(begin + share, length);
  Total* totals = static_cast<Total*>(exchange_memory());
  Total total = 0;
  for (i64 i = begin; i < end; ++i) total += Total(x[i * stride]);
  totals[threadIdx.x] = total;
  __syncthreads();
  total = 0;
  for (int before = team.member; before > 0; --before) total += totals[threadIdx.x - before * team.stride];
  for (i64 i = begin; i < end; ++i) y[i * stride] = T(total += Total(x[i * stride]));
}
