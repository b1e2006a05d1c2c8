// What CUDA gives a kernel, for a host compiler. It stands in for include/machine.cuh.
// It includes nothing, because each of many small files is compiled on its own.

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

struct Index {
  unsigned x, y;
};

extern "C" {
extern Index threadIdx, blockIdx, gridDim;
extern unsigned long long emulated_lanes[];
void __syncthreads();
float from_half(unsigned short bits);
unsigned short to_half(float x);
double emulated_erfinv(double x);
}

inline void await_inputs() {}
inline void __threadfence() {}
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

template <class T>
T __shfl_xor_sync(unsigned, T x, int mask) {
  __builtin_memcpy(emulated_lanes + threadIdx.x, &x, sizeof x);
  __syncthreads();
  __builtin_memcpy(&x, emulated_lanes + (threadIdx.x ^ mask), sizeof x);
  __syncthreads();
  return x;
}

inline int __syncthreads_or(int mine) {
  emulated_lanes[threadIdx.x] = mine;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int other = 1; other < 256; ++other) emulated_lanes[0] |= emulated_lanes[other];
  }
  __syncthreads();
  mine = emulated_lanes[0];
  __syncthreads();
  return mine;
}

// Threads take turns, so these need not be atomic.
template <class T>
void atomicAdd(T* to, T x) {
  *to += x;
}
inline void atomicMax(long long* to, long long x) { *to = x > *to ? x : *to; }
inline unsigned atomicInc(unsigned* to, unsigned limit) {
  const unsigned old = *to;
  *to = old >= limit ? 0 : old + 1;
  return old;
}

// clang-format off
#define MATH(name) \
  template <class... T> float name(float x, T... more) { return __builtin_##name##f(x, more...); } \
  template <class... T> double name(double x, T... more) { return __builtin_##name(x, more...); }
MATH(floor) MATH(ceil) MATH(trunc) MATH(rint) MATH(exp) MATH(expm1) MATH(log) MATH(log1p) MATH(sqrt) MATH(sin)
MATH(cos) MATH(tan) MATH(asin) MATH(acos) MATH(atan) MATH(sinh) MATH(cosh) MATH(tanh) MATH(asinh) MATH(acosh)
MATH(atanh) MATH(erf) MATH(lgamma) MATH(atan2) MATH(fabs) MATH(fmod) MATH(copysign) MATH(pow) MATH(fma) MATH(fmax)
MATH(log2) MATH(log10)
    // clang-format on

    template <class T>
    T erfinv(T x) {
  return emulated_erfinv(x);
}
