// A cache of freed memory, so that a steady loop never calls the system's allocator.
//
// Sizes round up to a class. There are four for each power of two up to 2 MB, and 32 beyond, so a large block
// wastes at most 3%. The pool holds at most a quarter more than the most that was ever live at once, and
// beyond that frees the classes that were used longest ago. Exact blocks are outside all this.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

namespace mxgluon {

class Pool {
 public:
  // How much larger than asked a cached block may be.
  enum class Fit : uint8_t {
    exact,  // no class and no cache: for what lasts, and for what will not be needed again
    close,
    loose,  // twice
    any,    // for what is given back at once
  };
  struct Block {
    std::byte* data = nullptr;  // 64-byte aligned
    int64_t bytes = 0;
    int size_class = -1;  // none, if exact
  };
  struct Statistics {
    int64_t requests = 0, live_bytes = 0, cached_bytes = 0;
  };

  virtual ~Pool() = default;

  Block take(int64_t bytes, Fit fit = Fit::close);  // throws OutOfMemory
  void give(Block block);
  // Frees a block whose like will not be asked for.
  void discard(Block block);
  void empty_cache();
  Statistics statistics();

 protected:
  virtual std::byte* allocate(int64_t bytes) = 0;  // null when there is none left
  virtual void release(std::byte* data, int64_t bytes) = 0;
  // Makes the allocator behind `release` return what it can to the system.
  virtual void compact() {}
  virtual bool is_host() const { return true; }

 private:
  static constexpr int kClasses = 60 + 32 * 41;
  struct Shelf {
    std::vector<std::byte*> blocks;
    int64_t last_used = 0;
  };

  Block take_exact(int64_t bytes);
  std::byte* allocate_or_trim(int64_t bytes);
  int64_t classed_bytes() const { return statistics_.live_bytes - exact_bytes_; }
  void fence(std::byte* data, int64_t bytes, bool open) const;
  void trim(int64_t cached_bytes);

  std::mutex mutex_;
  Statistics statistics_;
  int64_t exact_bytes_ = 0, peak_bytes_ = 0;  // the peak of `classed_bytes`
  std::array<Shelf, kClasses> shelves_;
};

}  // namespace mxgluon
