#include "runtime/memory/pool.h"

#include <algorithm>
#include <bit>
#include <string>

#include "runtime/errors.h"
#include "runtime/memory/sanitizer.h"

namespace mxgluon {
namespace {

constexpr int64_t kSlackBytes = 16 << 20;
constexpr int kClassesSearched = 3;

int64_t bytes_of(int size_class) { return int64_t{4 + size_class % 4} << (size_class / 4 + 4); }

int class_of(int64_t bytes) {
  if (bytes <= 64) return 0;
  const int octave = std::bit_width(static_cast<uint64_t>(bytes - 1)) - 7;
  return 4 * octave + static_cast<int>((bytes - 1) >> (octave + 4)) - 3;
}

[[noreturn]] void fail(int64_t bytes, int64_t live) {
  throw OutOfMemory("out of memory: could not allocate " + std::to_string(bytes) + " bytes, with " +
                    std::to_string(live) + " in use");
}

}  // namespace

Pool::Block Pool::take(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  ++statistics_.requests;
  const int wanted = class_of(bytes);
  if (wanted + kClassesSearched > kClasses) fail(bytes, statistics_.live_bytes);
  for (int size_class = wanted; size_class < wanted + kClassesSearched; ++size_class) {
    Shelf& shelf = shelves_[size_class];
    if (shelf.blocks.empty()) continue;
    const Block block{shelf.blocks.back(), size_class};
    shelf.blocks.pop_back();
    statistics_.cached_bytes -= bytes_of(size_class);
    statistics_.live_bytes += bytes_of(size_class);
    peak_live_bytes_ = std::max(peak_live_bytes_, statistics_.live_bytes);
    fence(block.data, bytes, true);
    return block;
  }
  const int64_t live = statistics_.live_bytes + bytes_of(wanted), peak = std::max(peak_live_bytes_, live);
  trim(peak + peak / 4 + kSlackBytes - live);
  std::byte* data = allocate(bytes_of(wanted));
  if (!data) {
    trim(0);
    data = allocate(bytes_of(wanted));
  }
  if (!data) fail(bytes, statistics_.live_bytes);
  statistics_.live_bytes = live;
  peak_live_bytes_ = peak;
  fence(data + bytes, bytes_of(wanted) - bytes, false);
  return {data, wanted};
}

void Pool::fence(std::byte* data, int64_t bytes, bool open) const {
  if (kSanitized && is_host()) set_addressable(data, bytes, open);
}

void Pool::give(Block block) {
  const std::lock_guard lock(mutex_);
  fence(block.data, bytes_of(block.size_class), false);
  shelves_[block.size_class].blocks.push_back(block.data);
  shelves_[block.size_class].last_used = statistics_.requests;
  statistics_.live_bytes -= bytes_of(block.size_class);
  statistics_.cached_bytes += bytes_of(block.size_class);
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
  peak_live_bytes_ = statistics_.live_bytes;
}

Pool::Statistics Pool::statistics() {
  const std::lock_guard lock(mutex_);
  return statistics_;
}

}  // namespace mxgluon
