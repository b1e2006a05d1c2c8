#include "runtime/memory/pool.h"

#include <algorithm>
#include <bit>
#include <string>

#include "runtime/errors.h"
#include "runtime/memory/sanitizer.h"

namespace mxgluon {
namespace {

constexpr int64_t kSlackBytes = 16 << 20;
constexpr int64_t kLargeBytes = 2 << 20, kMostBytes = int64_t{1} << 60;
constexpr int kLargeClass = 60;  // that of kLargeBytes

int64_t bytes_of(int size_class) {
  if (size_class <= kLargeClass) return int64_t{4 + size_class % 4} << (size_class / 4 + 4);
  const int above = size_class - kLargeClass;
  return int64_t{32 + above % 32} << (above / 32 + 16);
}

int class_of(int64_t bytes) {
  if (bytes <= 64) return 0;
  const int width = std::bit_width(static_cast<uint64_t>(bytes - 1));
  if (bytes <= kLargeBytes) return 4 * (width - 7) + static_cast<int>((bytes - 1) >> (width - 3)) - 3;
  return kLargeClass + 32 * (width - 22) + static_cast<int>((bytes - 1) >> (width - 6)) - 31;
}

// The largest class whose cached blocks may serve a request of the class `wanted`.
int last_class(int wanted, Pool::Fit fit) {
  constexpr int kLeastClassToWiden = 48;  // 256 kB; smaller blocks cost little to make
  if (fit == Pool::Fit::close || wanted < kLeastClassToWiden) return wanted + (wanted < kLargeClass ? 2 : 8);
  return class_of(fit == Pool::Fit::any ? kMostBytes : 2 * bytes_of(wanted));
}

[[noreturn]] void fail(int64_t bytes, int64_t live) {
  throw OutOfMemory("out of memory: could not allocate " + std::to_string(bytes) + " bytes, with " +
                    std::to_string(live) + " in use");
}

}  // namespace

Pool::Block Pool::take(int64_t bytes, Fit fit) {
  const std::lock_guard lock(mutex_);
  ++statistics_.requests;
  if (bytes > kMostBytes) fail(bytes, statistics_.live_bytes);
  // A GPU waits for all its work before it frees anything.
  if (fit == Fit::exact && is_host()) return take_exact(bytes);
  const int wanted = class_of(bytes), last = last_class(wanted, fit == Fit::exact ? Fit::close : fit);
  for (int size_class = wanted; size_class <= last; ++size_class) {
    Shelf& shelf = shelves_[size_class];
    if (shelf.blocks.empty()) continue;
    const Block block{shelf.blocks.back(), bytes_of(size_class), size_class};
    shelf.blocks.pop_back();
    statistics_.cached_bytes -= block.bytes;
    statistics_.live_bytes += block.bytes;
    peak_bytes_ = std::max(peak_bytes_, classed_bytes());
    fence(block.data, bytes, true);
    return block;
  }
  const int64_t rounded = bytes_of(wanted);
  const int64_t live = classed_bytes() + rounded, peak = std::max(peak_bytes_, live);
  trim(peak + peak / 4 + kSlackBytes - live);
  std::byte* data = allocate_or_trim(rounded);
  if (!data) return take_exact(bytes);
  statistics_.live_bytes += rounded;
  peak_bytes_ = peak;
  fence(data + bytes, rounded - bytes, false);
  return {data, rounded, wanted};
}

Pool::Block Pool::take_exact(int64_t bytes) {
  const int64_t rounded = std::max<int64_t>((bytes + 63) / 64, 1) * 64;
  std::byte* data = allocate_or_trim(rounded);
  if (!data) fail(bytes, statistics_.live_bytes);
  statistics_.live_bytes += rounded;
  exact_bytes_ += rounded;
  return {data, rounded};
}

std::byte* Pool::allocate_or_trim(int64_t bytes) {
  if (std::byte* data = allocate(bytes)) return data;
  trim(0);
  return allocate(bytes);
}

void Pool::fence(std::byte* data, int64_t bytes, bool open) const {
  if (kSanitized && is_host()) set_addressable(data, bytes, open);
}

void Pool::give(Block block) {
  if (block.size_class < 0) return discard(block);
  const std::lock_guard lock(mutex_);
  fence(block.data, block.bytes, false);
  shelves_[block.size_class].blocks.push_back(block.data);
  shelves_[block.size_class].last_used = statistics_.requests;
  statistics_.live_bytes -= block.bytes;
  statistics_.cached_bytes += block.bytes;
}

void Pool::discard(Block block) {
  const std::lock_guard lock(mutex_);
  fence(block.data, block.bytes, true);
  release(block.data, block.bytes);
  statistics_.live_bytes -= block.bytes;
  (block.size_class < 0 ? exact_bytes_ : peak_bytes_) -= block.bytes;
}

void Pool::trim(int64_t cached_bytes) {
  while (statistics_.cached_bytes > cached_bytes) {
    const auto oldest = std::ranges::min_element(
        shelves_, {}, [](const Shelf& shelf) { return shelf.blocks.empty() ? INT64_MAX : shelf.last_used; });
    const int64_t bytes = bytes_of(static_cast<int>(oldest - shelves_.begin()));
    fence(oldest->blocks.back(), bytes, true);
    release(oldest->blocks.back(), bytes);
    oldest->blocks.pop_back();
    statistics_.cached_bytes -= bytes;
  }
}

void Pool::empty_cache() {
  const std::lock_guard lock(mutex_);
  trim(0);
  compact();
  peak_bytes_ = classed_bytes();
}

Pool::Statistics Pool::statistics() {
  const std::lock_guard lock(mutex_);
  return statistics_;
}

}  // namespace mxgluon
