// How threads find their elements and combine their results.
//
// Every block has 256 threads. A thread moves `V` neighbouring elements at once: one, or as many as make a
// wide access. Positions are 64-bit, which costs nothing where memory is the limit.

constexpr int kThreads = 256;

// What csrc/cuda/launch.cc decided. It is the start of every kernel's arguments.
struct Schedule {
  i64 team_bits;  // log2 of the threads that share one reduction
  i64 pass, passes;
  char* partials;  // results of the blocks that split a reduction
  u32* arrivals;   // how many of them have finished; zero between launches
  i64* fault;      // host memory for a bad index and the size of its axis
};

// Divides numbers in [0, 2^63) by a multiplication.
struct Divisor {
  i64 value;
  u64 multiplier, shift;

  // Leaves the quotient in `n`, and gives the remainder.
  __device__ i64 take(i64& n) const {
    const i64 whole = n;
    n = i64((__umul64hi(u64(n), multiplier) + u64(n)) >> u32(shift));
    return whole - n * value;
  }
};

template <class T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Pack {
  T lanes[V];
  __device__ T& operator[](int v) { return lanes[v]; }
  __device__ const T& operator[](int v) const { return lanes[v]; }
};

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

template <int V, class T>
__device__ Pack<T, V> repeat(T value) {
  Pack<T, V> x;
  EACH(v, V) x[v] = value;
  return x;
}

template <int V, class T>
__device__ Pack<Wide<T>, V> load(const T* from) {
  const Pack<T, V> stored = *reinterpret_cast<const Pack<T, V>*>(from);
  Pack<Wide<T>, V> x;
  EACH(v, V) x[v] = widen(stored[v]);
  return x;
}

template <int V, class T>
__device__ Pack<Wide<T>, V> load(const T* from, i64 stride) {
  Pack<Wide<T>, V> x;
  EACH(v, V) x[v] = widen(from[v * stride]);
  return x;
}

template <int V, class T, class U>
__device__ void store(T* to, const Pack<U, V>& x) {
  Pack<T, V> stored;
  EACH(v, V) stored[v] = convert<T>(x[v]);
  *reinterpret_cast<Pack<T, V>*>(to) = stored;
}

template <int V, class T, class U>
__device__ void store(T* to, i64 stride, const Pack<U, V>& x) {
  EACH(v, V) to[v * stride] = convert<T>(x[v]);
}

__device__ inline i64 thread_number() { return i64(blockIdx.x) * kThreads + threadIdx.x; }

// The host raises the error when it next waits for the device.
__device__ inline bool in_range(const Schedule& schedule, i64 index, i64 size) {
  if (index >= 0 && index < size) return true;
  schedule.fault[0] = index;
  schedule.fault[1] = size;
  return false;
}

// Whether this block is the last of those that split one result. It may then read what the others wrote.
__device__ inline bool arrives_last(const Schedule& schedule) {
  __shared__ bool last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) last = atomicInc(schedule.arrivals + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
  __syncthreads();
  __threadfence();
  return last;
}

__device__ inline void* exchange_memory() {
  __shared__ Pack<u64, 4> memory[kThreads];
  return memory;
}

// The threads that reduce one line. They are neighbours if the line's elements are, and else `stride` apart.
struct Team {
  int size, stride, member;
  i64 line;

  __device__ Team(const Schedule& schedule, bool neighbours) {
    const int bits = int(schedule.team_bits), teams = kThreads >> bits;
    size = 1 << bits;
    stride = neighbours ? 1 : teams;
    member = neighbours ? threadIdx.x & (size - 1) : threadIdx.x >> (8 - bits);
    line = i64(blockIdx.x) * teams + (neighbours ? threadIdx.x >> bits : threadIdx.x & (teams - 1));
  }

  // Gives every member the total. The whole block must call it.
  template <class T, int V, class Combine>
  __device__ void reduce(Pack<T, V>& x, Combine combine) const {
    const int end = size * stride;
    int apart = stride;
    for (; apart < end && apart < 32; apart *= 2) {
      EACH(v, V) x[v] = combine(x[v], T(__shfl_xor_sync(~0u, +x[v], apart)));
    }
    if (apart >= end) return;
    Pack<T, V>* all = static_cast<Pack<T, V>*>(exchange_memory());
    all[threadIdx.x] = x;
    __syncthreads();
    const int first = threadIdx.x & ~(end - apart);
    x = all[first];
    for (int step = apart; step < end; step += apart) {
      const Pack<T, V> other = all[first + step];
      EACH(v, V) x[v] = combine(x[v], other[v]);
    }
    __syncthreads();
  }
};

template <class T, int V>
__device__ void put(T* to, const Pack<T, V>& x) {
  *reinterpret_cast<Pack<T, V>*>(to) = x;
}

template <class T, int V, class Combine>
__device__ void accumulate(Pack<T, V>& total, const T* from, Combine combine) {
  const Pack<T, V> x = *reinterpret_cast<const Pack<T, V>*>(from);
  EACH(v, V) total[v] = combine(total[v], x[v]);
}

template <class T, int V, class Combine>
__device__ Pack<T, 1> fold(const Pack<T, V>& x, Combine combine) {
  T total = x[0];
  EACH(v, V - 1) total = combine(total, x[v + 1]);
  return {{total}};
}
