// The contract between the executor and a device's kernels.
//
// A kernel is made once per plan, from concrete shapes and strides, and does its thinking then. `run` only
// receives addresses. It may be called from several threads at once, so it changes no member, and it takes
// any working memory from `scratch`, which the planner places in the arena.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "runtime/dtype.h"
#include "runtime/errors.h"

namespace mxgluon {

using Ints = std::vector<int64_t>;

struct TensorDesc {
  DType dtype = DType::f32;
  Ints shape;
  // In elements. Zero broadcasts and a negative stride runs backwards. On an axis of size one the stride
  // means nothing.
  Ints strides;
  // The contents stay the same from call to call, or throughout a loop, so a kernel may ask to pack them.
  bool constant = false;

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  int64_t size() const {
    int64_t count = 1;
    for (int64_t extent : shape) count *= extent;
    return count;
  }
};

struct Attributes;
using Names = std::vector<std::string>;
using Records = std::vector<Attributes>;
// A flag is an integer. An empty list is left out.
using Attribute = std::variant<int64_t, Ints, double, std::string, Names, Records>;

// The name and type of an attribute. An optional one that is left out reads as zero, or as empty.
template <class T>
struct Key {
  std::string_view name;
  bool optional = false;
};
inline constexpr bool kOptional = true;

struct Attributes : std::vector<std::pair<std::string, Attribute>> {
  using vector::vector;

  const Attribute* find(std::string_view name) const {
    for (const auto& [known, value] : *this) {
      if (known == name) return &value;
    }
    return nullptr;
  }
  template <class T>
  const T& operator[](Key<T> key) const {
    static const T none{};
    const Attribute* found = find(key.name);
    if (!found && key.optional) return none;
    if (const T* value = std::get_if<T>(found)) return *value;
    throw Error("the attribute " + std::string(key.name) + (found ? " has the wrong type" : " is missing"));
  }
  bool operator[](Key<bool> key) const { return (*this)[Key<int64_t>{key.name, key.optional}] != 0; }
};

struct KernelSpec {
  std::string name;
  std::vector<TensorDesc> inputs, outputs;
  Attributes attrs;

  template <class T>
  decltype(auto) operator[](Key<T> key) const {
    return attrs[key];
  }
  // For the kernels that have no row to declare their keys: generated ones, and those of users' libraries.
  bool has(std::string_view name) const { return attrs.find(name); }
  int64_t integer(std::string_view name) const { return attrs[Key<int64_t>{name}]; }
  const Ints& ints(std::string_view name) const { return attrs[Key<Ints>{name, kOptional}]; }
  const std::string& text(std::string_view name) const { return attrs[Key<std::string>{name}]; }
};

// Each address is that of the operand's first element, and is aligned only to the element's size. An output
// overlaps an input only where the lowering rule allowed it, and then exactly.
struct KernelArgs {
  std::span<void* const> inputs, outputs;
  void* scratch = nullptr;  // `scratch_bytes` of undefined contents, 64-byte aligned
  void* packed = nullptr;   // `packed_bytes`, 64-byte aligned, as `pack` left them

  template <class T>
  const T* input(size_t i) const {
    return static_cast<const T*>(inputs[i]);
  }
  template <class T>
  T* output(size_t i) const {
    return static_cast<T*>(outputs[i]);
  }
};

// An input that `Kernel::pack` reads.
struct PackedInput {
  enum Use : uint8_t {
    beside,    // `run` reads it too
    instead,   // `run` does not, and is given no valid address for it
    lossless,  // nor that, and `unpack` gives back every element bit for bit, so the plain form may be freed
  };
  size_t index;
  Use use;
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  // Never called when every output is empty. Inputs may still be empty.
  virtual void run(const KernelArgs& args) const = 0;

  // Fills `args.packed` from `packed_inputs`, the only operands that it may read, with no scratch. Called
  // before the first run and whenever one of them has changed.
  virtual void pack(const KernelArgs& /*args*/) const {}
  // Writes a lossless input back to `to`, with the strides of its description. It may be called long after
  // the plan has gone, and at another thread count.
  virtual void unpack(const void* /*packed*/, size_t /*input*/, void* /*to*/) const {}
  // If `unpacks_columns`: writes one column of a matrix product's lossless B to adjacent elements. That is
  // how an embedding reads a table which it shares with a Dense layer.
  virtual void unpack_column(const void* /*packed*/, int64_t /*column*/, void* /*to*/) const {}

  std::string implementation;  // for people: "onednn brgconv:avx2", "plain"
  int64_t scratch_bytes = 0;
  int64_t packed_bytes = 0;
  // All kernels of one name share packed data if they pack the same inputs and name the same format. So it
  // must tell whatever else the layout depends on, and should not depend on the size of the data.
  std::string packed_format;
  std::vector<PackedInput> packed_inputs;  // If empty: all constant inputs, each `beside`.
  bool unpacks_columns = false;
  int64_t held_bytes = 0;      // of tables and generated code, if more than a few thousand
  bool opens_threads = false;  // starts its own OpenMP regions, as oneDNN does, rather than use parallel_for

 protected:
  // For a kernel that wraps another, and may read its inputs itself.
  void describe_as(const Kernel& inner) {
    *this = inner;
    for (PackedInput& input : packed_inputs) input.use = PackedInput::beside;
    unpacks_columns = false;
  }
};

using KernelPtr = std::unique_ptr<Kernel>;

}  // namespace mxgluon
