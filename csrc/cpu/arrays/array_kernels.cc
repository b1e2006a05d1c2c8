// The two kernels that make a dense vector out of nothing but positions.
#include "cpu/arrays/array_kernels.h"

#include "cpu/arrays/philox.h"
#include "cpu/work_split.h"

namespace mxgluon::cpu {
namespace {

template <class T>
KernelPtr iota_of(int64_t count) {
  return make_kernel([split = WorkSplit(count, 2 * count)](const KernelArgs& args) {
    split.run([out = args.output<T>(0)](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) out[i] = static_cast<T>(i);
    });
  });
}

KernelPtr make_iota(const KernelSpec& spec) {
  const TensorDesc& out = spec.outputs.at(0);
  if (out.dtype == DType::i32) return iota_of<int32_t>(out.size());
  if (out.dtype == DType::i64) return iota_of<int64_t>(out.size());
  throw Error("iota gives int32 or int64, not " + std::string(name_of(out.dtype)));
}

KernelPtr make_random_uniform(const KernelSpec& spec) {
  const TensorDesc& out = spec.outputs.at(0);
  if (out.dtype != DType::f32 || spec.inputs.at(0).dtype != DType::i64 ||
      spec.inputs.at(1).dtype != DType::i64) {
    throw Error("random_uniform takes an int64 seed and stream, and gives float32");
  }
  // A multiple of what any instruction set generates at once.
  constexpr int64_t kRun = 256;
  const int64_t count = out.size();
  const WorkSplit split((count + kRun - 1) / kRun, 12 * count);
  KernelPtr kernel = make_kernel([count, split, uniform = philox().uniform](const KernelArgs& args) {
    const uint64_t seed = *args.input<uint64_t>(0), stream = *args.input<uint64_t>(1);
    split.run([&](int64_t begin, int64_t end, int) {
      const int64_t first = begin * kRun;
      uniform(args.output<float>(0) + first, std::min(end * kRun, count) - first, seed, stream, first / 4);
    });
  });
  kernel->implementation = "philox " + std::string(instruction_set());
  return kernel;
}

const Registration kRows{{.name = "iota", .make = make_iota},
                         {.name = "random_uniform", .make = make_random_uniform}};

}  // namespace
}  // namespace mxgluon::cpu
