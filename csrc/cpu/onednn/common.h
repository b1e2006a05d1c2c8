// What every oneDNN kernel needs: the engine, descriptors for our operands, and a way to run a primitive on
// bare addresses.
#pragma once

#include <initializer_list>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>
#include <span>
#include <string>
#include <vector>

#include "runtime/programs/kernel.h"

namespace mxgluon::cpu::onednn {

// The first call also caps oneDNN's instruction set and its cache of primitives.
const dnnl::engine& engine();

// Whether the processor has this instruction set, and the cap allows it.
bool may_use(dnnl_cpu_isa_t set);

// A float32 operand. Axes of size one get the strides of a dense layout, since oneDNN recognizes its formats
// by them; where that leaves a choice, `channels_last` settles it. Strides must be positive, and sizes too.
dnnl::memory::desc describe(const Ints& shape, const Ints& strides, bool channels_last = false);

// Every primitive starts from these: the caller provides the scratchpad, and float32 stays float32.
dnnl::primitive_attr attributes();

// False for an empty descriptor (made with `allow_empty`) and for oneDNN's slow reference code.
bool is_optimized(const dnnl::primitive_desc_base& descriptor);

// Generates a primitive's code. Throws OutOfMemory if the address space is nearly used up: once oneDNN's
// assembler has failed to map memory, it fails for good in that thread.
dnnl::primitive generate(const dnnl::primitive_desc_base& descriptor);

// Roughly what a primitive and its generated code take, for `Kernel::held_bytes`.
inline constexpr int64_t kPrimitiveBytes = 256 << 10;

// A primitive with a fixed list of arguments. Several threads may run it at once.
class Primitive {
 public:
  // `arguments` are DNNL_ARG_* values, without the scratchpad.
  Primitive(const dnnl::primitive_desc_base& descriptor, std::vector<int> arguments);

  // One address for each argument, in their order, and `scratch_bytes()` of 64-byte aligned scratch.
  void run(std::span<const void* const> addresses, void* scratch) const;
  void run(std::initializer_list<const void*> addresses, void* scratch) const {
    run(std::span(addresses.begin(), addresses.size()), scratch);
  }

  // A multiple of 64.
  int64_t scratch_bytes() const { return scratch_bytes_; }
  // For `Kernel::implementation`.
  const std::string& implementation() const { return implementation_; }

 private:
  // Memory objects cost more to make than to rebind, so one set is kept for whichever thread gets it first.
  struct Bindings {
    std::vector<dnnl::memory> memories;
    std::vector<dnnl_exec_arg_t> arguments;
  };
  Bindings make_bindings() const;
  void execute(const Bindings& bindings, std::span<const void* const> addresses, void* scratch) const;

  dnnl::primitive primitive_;
  std::vector<int> arguments_;
  int64_t scratch_bytes_;
  std::string implementation_;
  Bindings kept_;
  mutable std::mutex kept_in_use_;
};

}  // namespace mxgluon::cpu::onednn
