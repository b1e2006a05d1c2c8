// Arrays, and the memory behind them.
#pragma once

#include <memory>

#include "runtime/device.h"

namespace mxgluon {

class Storage {
 public:
  Storage(Device& device, int64_t bytes) : device(device), block_(device.pool->take(bytes)), bytes_(bytes) {}
  // Another library's memory, which lives as long as `owner`.
  Storage(Device& device, std::byte* data, std::shared_ptr<void> owner)
      : device(device), shared(true), block_{data}, owner_(std::move(owner)) {}
  Storage(const Storage&) = delete;
  ~Storage() {
    if (!owner_) device.pool->give(block_);
  }

  std::byte* data() const { return block_.data; }
  // Lets another library write it. Pending gradients go on reading it as it is now, in `snapshot`.
  void share();

  Device& device;
  uint64_t version = 0;  // counts writes
  bool shared = false;   // another library can write it, unseen by `version`
  bool marked = false;   // scratch, for finding overlaps in linear time
  int keepers = 0;       // how often the tape has saved it
  std::shared_ptr<Storage> snapshot;

 private:
  Pool::Block block_;
  int64_t bytes_ = 0;
  std::shared_ptr<void> owner_;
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
