// Tells AddressSanitizer which parts of a large block may be touched. In other builds this does nothing.
#pragma once

#include <cstddef>
#include <cstdint>

// GCC and Clang say in different ways that it is on.
#if defined(__SANITIZE_ADDRESS__)
#define MXGLUON_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define MXGLUON_SANITIZED
#endif
#endif

#ifdef MXGLUON_SANITIZED
#include <sanitizer/asan_interface.h>
#endif

namespace mxgluon {

#ifdef MXGLUON_SANITIZED
inline constexpr bool kSanitized = true;
inline void set_addressable(std::byte* data, int64_t bytes, bool addressable) {
  (addressable ? __asan_unpoison_memory_region : __asan_poison_memory_region)(data, bytes);
}
#else
inline constexpr bool kSanitized = false;
inline void set_addressable(std::byte*, int64_t, bool) {}
#endif

}  // namespace mxgluon
