// OpenMP's functions, or in a build without it their answers for one thread.
#pragma once

#ifdef _OPENMP

#include <omp.h>

namespace mxgluon {
inline constexpr bool kHasOpenMP = true;
}

#else

namespace mxgluon {

inline constexpr bool kHasOpenMP = false;
inline constexpr int omp_pause_soft = 1, omp_proc_bind_false = 0;

inline int omp_get_max_threads() { return 1; }
inline int omp_get_num_procs() { return 1; }
inline int omp_get_proc_bind() { return omp_proc_bind_false; }
inline int omp_get_thread_num() { return 0; }
inline int omp_in_parallel() { return 0; }
inline void omp_pause_resource_all(int) {}
inline void omp_set_num_threads(int) {}

}  // namespace mxgluon

#endif
