#include "cpu/kernels.h"

#include <algorithm>
#include <unordered_map>

namespace mxgluon::cpu {
namespace {

std::unordered_map<std::string_view, KernelRow>& registry() {
  // Never destroyed, since threads may outlive static objects.
  static auto& rows = *new std::unordered_map<std::string_view, KernelRow>();
  return rows;
}

}  // namespace

Registration::Registration(std::initializer_list<KernelRow> rows) {
  for (const KernelRow& row : rows) {
    if (!registry().emplace(row.name, row).second)
      throw Error("two kernels are named " + std::string(row.name));
  }
}

const KernelRow* find_kernel(std::string_view name) {
  const auto found = registry().find(name);
  return found == registry().end() ? nullptr : &found->second;
}

const KernelRow& row_of(const KernelSpec& spec) {
  const KernelRow* row = find_kernel(spec.name);
  if (!row) throw Error("the CPU has no kernel named " + spec.name);
  for (const auto& [name, value] : spec.attrs) {
    const auto key = std::ranges::find(row->attributes, name, &DeclaredKey::name);
    if (key == row->attributes.end()) throw Error(spec.name + " has no attribute " + name);
    if (key->type != value.index()) throw Error("the attribute " + name + " has the wrong type");
  }
  return *row;
}

bool has_one_float_type(const KernelSpec& spec) {
  const DType dtype = spec.inputs.at(0).dtype;
  const auto is_alike = [dtype](const TensorDesc& x) { return x.dtype == dtype; };
  return (dtype == DType::f32 || dtype == DType::f64) && std::ranges::all_of(spec.inputs, is_alike) &&
         std::ranges::all_of(spec.outputs, is_alike);
}

void require_dense(const KernelSpec& spec, const TensorDesc& tensor, bool channels_last) {
  int64_t expected = 1;
  for (int64_t i = std::ssize(tensor.strides) - 1; i >= 0 && tensor.size() > 0; --i) {
    const int64_t axis = !channels_last || i == 0 ? i : i == tensor.rank() - 1 ? 1 : i + 1;
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != expected) {
      throw Error(spec.name + " expects a dense " + (channels_last ? "channels-last" : "row-major") +
                  " operand, but its axis " + std::to_string(axis) + " has the stride " +
                  std::to_string(tensor.strides[axis]));
    }
    expected *= tensor.shape[axis];
  }
}

}  // namespace mxgluon::cpu
