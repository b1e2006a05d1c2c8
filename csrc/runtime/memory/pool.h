// A cache of freed memory, so that a steady loop never calls the system's allocator.
//
// Sizes round up to one of four classes per power of two. The pool holds at most a quarter more than the
// most that was ever live at once, and beyond that frees the classes that were used longest ago.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

namespace mxgluon {

class Pool {
 public:
  struct Block {
    std::byte* data = nullptr;  // 64-byte aligned
    int size_class = 0;
  };
  struct Statistics {
    int64_t requests = 0, live_bytes = 0, cached_bytes = 0;
  };

  virtual ~Pool() = default;

  Block take(int64_t bytes);  // throws OutOfMemory
  void give(Block block);
  void empty_cache();
  Statistics statistics();

 protected:
  virtual std::byte* allocate(int64_t bytes) = 0;  // null when there is none left
  virtual void release(std::byte* data, int64_t bytes) = 0;
  virtual bool is_host() const { return true; }

 private:
  static constexpr int kClasses = 4 * 56;
  struct Shelf {
    std::vector<std::byte*> blocks;
    int64_t last_used = 0;
  };

  void fence(std::byte* data, int64_t bytes, bool open) const;
  void trim(int64_t cached_bytes);

  std::mutex mutex_;
  std::array<Shelf, kClasses> shelves_;
  Statistics statistics_;
  int64_t peak_live_bytes_ = 0;
};

}  // namespace mxgluon
