// Values that are made from parameters and kept between calls: prepared values and packed weights.
//
// Each is known by how it is made, and from which storages. So all programs that want the same value find the
// same form, whichever trace, block or thread they belong to.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/memory/array.h"

namespace mxgluon {

class Form;
class Derivation;
using DerivationPtr = std::shared_ptr<Derivation>;

// The description of a derivation, as it is put together. Unequal sequences of items give unequal texts.
struct Wording {
  void add(int64_t number) { text.append(reinterpret_cast<const char*>(&number), sizeof number); }
  void add(double number);
  void add(const std::string& name);
  void add(const Attributes& attrs);
  void add(const DerivationPtr& part);
  template <class T>
  void add(const std::vector<T>& items) {
    add(static_cast<int64_t>(items.size()));
    for (const T& item : items) add(item);
  }

  std::string text;
  std::vector<DerivationPtr> parts;
};

// One way to make a value. There is one object for each wording.
class Derivation {
 public:
  static DerivationPtr of(Wording wording);
  explicit Derivation(Wording wording) : wording_(std::move(wording)) {}
  Derivation(const Derivation&) = delete;
  ~Derivation();

  const uint64_t id = Storage::new_stamp();
  std::weak_ptr<Form> form;

 private:
  const Wording wording_;
};

// The memory of such a value. It lives while a plan reads it, or a dropped weight depends on it.
class Form {
 public:
  // Finds it, or makes it empty.
  static std::shared_ptr<Form> of(const DerivationPtr& derivation, Device& device, int64_t bytes);
  Form(DerivationPtr derivation, Device& device, int64_t bytes);

  const std::shared_ptr<Storage>& memory() const { return memory_; }
  // Where to write new contents. Whoever holds the old ones in `memory` keeps them unchanged, except on a
  // GPU, whose recorded graphs have the address built in.
  std::byte* rewrite();

  uint64_t stamp = 0;  // the newest of those of the storages that it was made from; zero while it is empty

 private:
  const DerivationPtr derivation_;
  std::shared_ptr<Storage> memory_;
};

}  // namespace mxgluon
