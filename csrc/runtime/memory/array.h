// Arrays, and the memory behind them.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/device.h"

namespace mxgluon {

class Storage {
 public:
  using Rebuild = std::function<void(std::byte*)>;

  Storage(Device& device, int64_t bytes, Pool::Fit fit = Pool::Fit::close)
      : device(device), block_(device.pool->take(bytes, fit)), bytes_(bytes) {}
  // Takes no memory until it is first needed.
  Storage(Device& device, int64_t bytes, Rebuild fill)
      : device(device), idle_calls_(1), rebuild_(std::make_unique<Rebuild>(std::move(fill))), bytes_(bytes) {}
  // Another library's memory, which lives as long as `owner`.
  Storage(Device& device, std::byte* data, std::shared_ptr<void> owner)
      : device(device), shared(true), block_{data}, owner_(std::move(owner)) {}
  Storage(const Storage&) = delete;
  ~Storage() {
    if (!owner_ && block_.data) device.pool->give(block_);
  }

  // Rebuilds the contents if they were dropped. The address holds until the next program runs, or while the
  // storage has `pins`.
  std::byte* data() const {
    if (idle_calls_ > 0) [[unlikely]]
      wake();
    return block_.data;
  }
  int64_t bytes() const { return bytes_; }  // zero for another library's
  // Lets another library write it. Pending gradients go on reading it as it is now, in a snapshot.
  void share();
  // Comes before every write.
  void begin_write() {
    if (is_parameter && keepers > 0) [[unlikely]]
      take_snapshot();
    ++version;
  }
  // The contents as they were at that version, if they were copied for those who had saved it.
  std::shared_ptr<Storage> snapshot_of(uint64_t saved_version) const;
  // For each of the `keepers`, when it is done.
  void let_go(uint64_t saved_version);

  // No other storage has had it.
  uint64_t id() { return id_ ? id_ : id_ = new_stamp(); }
  // Stays the same while the contents do, and then exceeds all stamps so far, of any storage.
  uint64_t stamp() {
    if (shared || version != stamped_version_) stamp_ = new_stamp(), stamped_version_ = version;
    return stamp_;
  }
  static uint64_t new_stamp() { return ++last_stamp_; }
  static uint64_t last_stamp() { return last_stamp_; }

  // A weight whose packed form has all its bits can do without its own memory. It waits for a number of calls
  // that need only that form, with no `data` in between. The number doubles each time that it is rebuilt.
  bool is_dropped() const { return rebuild_ != nullptr; }
  bool may_drop() const;
  void count_idle_call() { idle_calls_ += idle_calls_ < kMostPatience; }
  void drop(Rebuild rebuild);
  // Writes all the contents of a dropped storage to other memory of its device, and stays dropped.
  void rebuild_into(std::byte* to) const { (*rebuild_)(to); }

  Device& device;
  uint64_t version = 0;       // counts writes
  bool shared = false;        // another library can write it, unseen by `version`
  bool marked = false;        // scratch, for finding overlaps in linear time
  bool exposed = false;       // its address has been given out, and must stay
  int keepers = 0;            // how often the tape has saved it
  int pins = 0;               // how many runs have its address
  bool is_parameter = false;  // it may be written while gradients are pending, which then read a snapshot

 private:
  // It is counted as kept by all who saved the storage after the snapshot before it.
  struct Snapshot {
    uint64_t version;
    int keepers;
    std::shared_ptr<Storage> contents;
  };

  static constexpr int kMostPatience = 256;
  static inline uint64_t last_stamp_ = 1;

  void wake() const;
  void take_snapshot();

  mutable int idle_calls_ = 0, rebuilds_ = 0;
  mutable Pool::Block block_;
  mutable std::unique_ptr<Rebuild> rebuild_;
  int64_t bytes_ = 0;
  uint64_t id_ = 0, stamp_ = 0, stamped_version_ = UINT64_MAX;
  std::shared_ptr<void> owner_;
  std::vector<Snapshot> snapshots_;  // the oldest first
  int snapshot_keepers_ = 0;         // the sum of theirs
};

// Keeps the addresses of storages valid, for a run during which other programs may run.
class Pins {
 public:
  Pins() = default;
  Pins(const Pins&) = delete;
  ~Pins() {
    for (Storage* storage : pinned_) --storage->pins;
  }

  void reserve(size_t count) { pinned_.reserve(count); }
  // The storage must outlive this object.
  std::byte* add(Storage& storage) {
    pinned_.push_back(&storage);
    ++storage.pins;
    return storage.data();
  }

 private:
  std::vector<Storage*> pinned_;
};

class TapeNode;

// Where a gradient goes: to one output of a recorded call, or to a variable.
struct Edge {
  std::shared_ptr<TapeNode> node;
  int index = 0;
  explicit operator bool() const { return node != nullptr; }
};

// A shape and a dtype. A plan shares one among all the arrays that it makes.
struct ArrayType {
  ArrayType(Ints shape, DType dtype);  // throws if a size is negative, or the whole too large
  Ints shape;
  DType dtype;
  int64_t size, bytes;
};
using TypePtr = std::shared_ptr<const ArrayType>;

struct Array;
using ArrayPtr = std::shared_ptr<Array>;

// Packed, row-major elements.
struct Array {
  Array(TypePtr type, std::shared_ptr<Storage> storage, int64_t offset = 0)
      : type(std::move(type)), storage(std::move(storage)), offset(offset) {}

  TypePtr type;
  std::shared_ptr<Storage> storage;
  int64_t offset;  // in bytes

  Edge edge;
  // A view's history follows that of the whole array, whose epoch each recorded write advances.
  ArrayPtr base;
  uint64_t epoch = 0;

  std::byte* data() const { return storage->data() + offset; }
  Device& device() const { return storage->device; }
};

ArrayPtr make_array(Device& device, TypePtr type);
ArrayPtr make_zeros(Device& device, TypePtr type);
// The same memory, with no history.
ArrayPtr detach(const Array& array);
// Whether some byte belongs to both. It goes by addresses, since memory that came from another library has a
// storage for each time that it was imported.
bool overlap(const Array& a, const Array& b);
// Between arrays of one size in bytes, on any devices.
void copy_contents(Array& to, const Array& from);
ArrayPtr copy_to(Device& device, const Array& from);

// Throws OutOfMemory on overflow.
int64_t checked_product(int64_t a, int64_t b);

}  // namespace mxgluon
