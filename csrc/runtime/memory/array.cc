#include "runtime/memory/array.h"

#include <algorithm>
#include <utility>

namespace mxgluon {

int64_t checked_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw OutOfMemory("out of memory: a size exceeds 64 bits");
  return product;
}

ArrayType::ArrayType(Ints extents, DType dtype) : shape(std::move(extents)), dtype(dtype), size(1) {
  for (int64_t extent : shape) {
    if (extent < 0) throw Error("expected sizes of zero or more, but got " + std::to_string(extent));
    size = checked_product(size, extent);
  }
  bytes = checked_product(size, size_of(dtype));
}

bool Storage::may_drop() const {
  // One reading, as for a save, says nothing about the future.
  const int patience = (1 << rebuilds_) / 4;
  return idle_calls_ >= patience && !rebuild_ && !shared && !exposed && keepers == 0 && pins == 0;
}

void Storage::drop(Rebuild rebuild) {
  rebuild_ = std::make_unique<Rebuild>(std::move(rebuild));
  device.pool->discard(std::exchange(block_, {}));
  idle_calls_ = 1;
}

void Storage::wake() const {
  if (rebuild_) {
    Storage rebuilt(device, bytes_, Pool::Fit::exact);
    (*rebuild_)(rebuilt.data());
    std::swap(block_, rebuilt.block_);
    rebuild_.reset();
    rebuilds_ += (1 << rebuilds_) / 4 < kMostPatience;
  }
  idle_calls_ = 0;
}

void Storage::take_snapshot() {
  if (keepers == snapshot_keepers_) return;
  auto contents = std::make_shared<Storage>(device, bytes_);
  if (bytes_ > 0) device.copy(contents->data(), data(), bytes_);
  snapshots_.push_back({version, keepers - snapshot_keepers_, std::move(contents)});
  snapshot_keepers_ = keepers;
}

std::shared_ptr<Storage> Storage::snapshot_of(uint64_t saved_version) const {
  const auto found = std::ranges::lower_bound(snapshots_, saved_version, {}, &Snapshot::version);
  return found != snapshots_.end() && found->version == saved_version ? found->contents : nullptr;
}

void Storage::let_go(uint64_t saved_version) {
  --keepers;
  const auto found = std::ranges::lower_bound(snapshots_, saved_version, {}, &Snapshot::version);
  if (found == snapshots_.end()) return;
  --snapshot_keepers_;
  if (--found->keepers == 0) snapshots_.erase(found);
}

void Storage::share() {
  wake();
  if (!shared && keepers > 0) {
    take_snapshot();
    device.synchronize();  // The other library's work is not ordered after ours.
  }
  shared = true;
}

ArrayPtr make_array(Device& device, TypePtr type) {
  auto storage = std::make_shared<Storage>(device, type->bytes);
  return std::make_shared<Array>(std::move(type), std::move(storage));
}

ArrayPtr make_zeros(Device& device, TypePtr type) {
  ArrayPtr array = make_array(device, std::move(type));
  device.fill_zero(array->data(), array->type->bytes);
  return array;
}

ArrayPtr detach(const Array& array) {
  return std::make_shared<Array>(array.type, array.storage, array.offset);
}

bool overlap(const Array& a, const Array& b) {
  if (&a.device() != &b.device() && !(a.device().is_host() && b.device().is_host())) return false;
  const auto begin = [](const Array& x) { return reinterpret_cast<uintptr_t>(x.data()); };
  const auto end = [&](const Array& x) { return begin(x) + x.type->bytes; };
  return (a.storage == b.storage || (a.storage->shared && b.storage->shared)) &&
         std::max(begin(a), begin(b)) < std::min(end(a), end(b));
}

void copy_contents(Array& to, const Array& from) {
  const int64_t bytes = to.type->bytes;
  to.storage->begin_write();
  if (bytes == 0) return;
  if (overlap(to, from)) {
    if (to.data() != from.data()) copy_contents(to, *copy_to(to.device(), from));
    return;
  }
  if (&to.device() == &from.device()) return to.device().copy(to.data(), from.data(), bytes);
  if (from.device().is_host()) return to.device().upload(to.data(), from.data(), bytes);
  if (to.device().is_host()) return from.device().download(to.data(), from.data(), bytes);
  std::vector<std::byte> staging(bytes);
  from.device().download(staging.data(), from.data(), bytes);
  to.device().upload(to.data(), staging.data(), bytes);
}

ArrayPtr copy_to(Device& device, const Array& from) {
  ArrayPtr copy = make_array(device, from.type);
  copy_contents(*copy, from);
  return copy;
}

}  // namespace mxgluon
