#include "cpu/onednn/common.h"

#include <sys/mman.h>

#include <algorithm>
#include <numeric>

#include "cpu/kernels.h"

namespace mxgluon::cpu {

std::string onednn_version() {
  const dnnl_version_t* version = dnnl_version();
  return std::to_string(version->major) + "." + std::to_string(version->minor) + "." +
         std::to_string(version->patch);
}

namespace onednn {
namespace {

dnnl::engine make_engine() {
  // oneDNN refuses a cap once it has run, as it may have for another library in the process. That costs
  // nothing but the cap, so the status is dropped.
  if (instruction_set() == "baseline") dnnl_set_max_cpu_isa(dnnl_cpu_isa_sse41);
  if (instruction_set() == "avx2") dnnl_set_max_cpu_isa(dnnl_cpu_isa_avx2);
  // Plans hold their primitives, and are bounded in bytes. Its own cache would keep them beyond that.
  dnnl::set_primitive_cache_capacity(0);
  return dnnl::engine(dnnl::engine::kind::cpu, 0);
}

}  // namespace

const dnnl::engine& engine() {
  static const dnnl::engine cpu = make_engine();
  return cpu;
}

bool may_use(dnnl_cpu_isa_t set) {
  engine();  // It caps the instruction set.
  // Each set has the bits of those that it extends.
  const auto needed = static_cast<unsigned>(set);
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & needed) == needed;
}

dnnl::memory::desc describe(const Ints& shape, const Ints& strides, bool channels_last) {
  std::vector<size_t> outer_to_inner(shape.size());
  std::iota(outer_to_inner.begin(), outer_to_inner.end(), 0);
  if (channels_last && shape.size() > 2) {
    std::rotate(outer_to_inner.begin() + 1, outer_to_inner.begin() + 2, outer_to_inner.end());
  }
  Ints settled = strides;
  int64_t reach = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    const size_t axis = outer_to_inner[i];
    if (shape[axis] == 1) settled[axis] = reach;
    reach = std::max(reach, shape[axis] * settled[axis]);
  }
  return {shape, dnnl::memory::data_type::f32, settled};
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  result.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return result;
}

bool is_optimized(const dnnl::primitive_desc_base& descriptor) {
  return descriptor && !std::string_view(descriptor.impl_info_str()).starts_with("ref");
}

dnnl::primitive generate(const dnnl::primitive_desc_base& descriptor) {
  constexpr size_t kRoom = 16 << 20;
  void* room = mmap(nullptr, kRoom, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) throw OutOfMemory("out of memory: no room for a kernel's code");
  munmap(room, kRoom);
  return {descriptor.get()};
}

Primitive::Primitive(const dnnl::primitive_desc_base& descriptor, std::vector<int> arguments)
    : primitive_(generate(descriptor)),
      arguments_(std::move(arguments)),
      scratch_bytes_((descriptor.scratchpad_desc().get_size() + 63) / 64 * 64),
      implementation_(std::string("onednn ") + descriptor.impl_info_str()) {
  if (scratch_bytes_ > 0) arguments_.push_back(DNNL_ARG_SCRATCHPAD);
  kept_ = make_bindings();
}

Primitive::Bindings Primitive::make_bindings() const {
  Bindings bindings;
  for (int argument : arguments_) {
    const_dnnl_memory_desc_t layout =
        dnnl_primitive_desc_query_md(primitive_.get_primitive_desc(), dnnl_query_exec_arg_md, argument);
    dnnl_memory_t memory = nullptr;
    dnnl::error::wrap_c_api(dnnl_memory_create(&memory, layout, engine().get(), DNNL_MEMORY_NONE),
                            "oneDNN could not describe an operand");
    bindings.memories.emplace_back(memory);
    bindings.arguments.push_back({argument, memory});
  }
  return bindings;
}

void Primitive::run(std::span<const void* const> addresses, void* scratch) const {
  if (std::unique_lock lock(kept_in_use_, std::try_to_lock); lock) {
    execute(kept_, addresses, scratch);
  } else {
    execute(make_bindings(), addresses, scratch);
  }
}

void Primitive::execute(const Bindings& bindings, std::span<const void* const> addresses,
                        void* scratch) const {
  // A stream on OpenMP is synchronous, so there is nothing to wait for.
  thread_local const dnnl::stream stream(engine());
  for (size_t i = 0; i < addresses.size(); ++i) {
    bindings.memories[i].set_data_handle(const_cast<void*>(addresses[i]));
  }
  if (scratch_bytes_ > 0) bindings.memories.back().set_data_handle(scratch);
  const dnnl_status_t status = dnnl_primitive_execute(
      primitive_.get(), stream.get(), static_cast<int>(bindings.arguments.size()), bindings.arguments.data());
  if (status == dnnl_out_of_memory) throw OutOfMemory(implementation_ + " ran out of memory");
  if (status != dnnl_success) throw Error(implementation_ + " failed with status " + std::to_string(status));
}

}  // namespace onednn
}  // namespace mxgluon::cpu
