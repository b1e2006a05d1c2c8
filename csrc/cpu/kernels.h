// The registry of the CPU's kernels. Each kernel declares its row in its own file.
#pragma once

#include <string>
#include <string_view>

#include "runtime/machine.h"
#include "runtime/programs/kernel.h"

namespace mxgluon::cpu {

using Factory = KernelPtr (*)(const KernelSpec&);

// What the debug check allows a kernel: see `debug/checked.cc`.
struct CheckPolicy {
  bool in_float64 = false;    // the float32 kernel is also the plain one, so its twin must be wider
  int64_t terms = 0;          // that stand behind one result; if 0, this is judged from the shapes
  bool approximates = false;  // its error grows with its inputs, and not only with its results
  bool requantizes = false;   // its 8-bit results may fall either side of a half
  bool keeps_kind = false;    // it never gives NaN for an infinity, or the reverse
  Ints padded_factors = {};   // the inputs that it may multiply by padding, or may not
  bool shakes_halves = true;  // off if 16-bit inputs are exact weights, whose last bit would excuse too much
};
inline CheckPolicy in_float64(const KernelSpec&) { return {.in_float64 = true}; }

struct DeclaredKey {
  template <class T>
  DeclaredKey(Key<T> key) : name(key.name), type(Attribute(T{}).index()) {}

  std::string_view name;
  size_t type;  // which alternative of `Attribute`
};

struct KernelRow {
  std::string_view name;
  std::vector<DeclaredKey> attributes = {};
  Factory make;  // chooses among the kernel's implementations
  CheckPolicy (*check)(const KernelSpec&) = [](const KernelSpec&) { return CheckPolicy{}; };
  // By the textbook algorithm, or 0 where no count is customary. A GPU's kernel of this name shares it.
  int64_t (*flops)(const KernelSpec&) = [](const KernelSpec&) { return int64_t{0}; };
  // Passes ask whether the kernel takes a problem, and whether it then beats the kernels that it replaces.
  // A question has only inputs, with example sizes and no strides. The pass pins any size that must hold.
  bool (*takes)(const KernelSpec&) = [](const KernelSpec&) { return true; };
  bool (*gains)(const KernelSpec&) = [](const KernelSpec&) { return true; };
};

// A constant of this type adds its rows to the registry as the library loads.
struct Registration {
  Registration(std::initializer_list<KernelRow> rows);
};

// Null for an unknown name.
const KernelRow* find_kernel(std::string_view name);
// Throws unless the kernel exists, and declares each attribute with the type that it has.
const KernelRow& row_of(const KernelSpec& spec);

// Whether the operands are all float32, or all float64.
bool has_one_float_type(const KernelSpec& spec);
void require_dense(const KernelSpec& spec, const TensorDesc& tensor, bool channels_last = false);

// Whether kernels made from now on keep to the plain implementations.
bool plain_only();
void set_plain_only(bool plain);

// "baseline", "avx2", "avx512" or "neon": the best that the processor has and MXGLUON_MAX_ISA allows.
inline std::string_view instruction_set() { return machine().isa_name; }

#if defined(MXGLUON_WITH_ONEDNN)
inline constexpr bool kHasOneDnn = true;
#else
inline constexpr bool kHasOneDnn = false;
#endif

// Empty in a build without oneDNN.
std::string onednn_version();

// A kernel that is just a function of its arguments.
template <class Run>
KernelPtr make_kernel(Run run, int64_t scratch_bytes = 0) {
  struct Closure final : Kernel {
    explicit Closure(Run run) : body(std::move(run)) {}
    void run(const KernelArgs& args) const override { body(args); }
    Run body;
  };
  auto kernel = std::make_unique<Closure>(std::move(run));
  kernel->implementation = "plain";
  kernel->scratch_bytes = scratch_bytes;
  return kernel;
}

// The factory of a kernel that has one implementation.
template <class Implementation>
KernelPtr make_only(const KernelSpec& spec) {
  return std::make_unique<Implementation>(spec);
}

template <template <class> class Implementation>
KernelPtr make_floating(DType dtype, const auto& problem) {
  if (dtype == DType::f32) return std::make_unique<Implementation<float>>(problem);
  if (dtype == DType::f64) return std::make_unique<Implementation<double>>(problem);
  throw Error("expected float32 or float64, but received " + std::string(name_of(dtype)));
}

// The factory of a kernel that is a template over its result's type.
template <template <class> class Implementation>
KernelPtr make_floating(const KernelSpec& spec) {
  return make_floating<Implementation>(spec.outputs.at(0).dtype, spec);
}

}  // namespace mxgluon::cpu
