// Local response normalization across the middle axis of dense float32 [outer, channels, inner] arrays.
//
// A tile has all the channels of a band of pixels, and is copied between margins of zeros. One flat loop then
// serves every layout and has no edges.
#include "cpu/layers/local_response.h"

#include "cpu/arrays/array_kernels.h"
#include "cpu/fused/tile_loops.h"
#include "cpu/scratch.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<double> kAlpha{"alpha"}, kBeta{"beta"}, kKnorm{"knorm"};
constexpr Key<int64_t> kWindow{"window"};
constexpr int64_t kTile = 4096, kSlack = 16;

// The gradient's kernel takes the head's gradient as a second input.
KernelPtr make_local_response(const KernelSpec& spec) {
  for (const TensorDesc& operand : spec.inputs) require_dense(spec, operand);
  if (spec.inputs.at(0).dtype != DType::f32) throw Error("local_response takes float32");
  const AxisView x(spec.inputs[0]);
  const bool is_gradient = spec.inputs.size() > 1;
  const int64_t band = std::min(round_up(kTile / (x.length + 1) + 1, kSlack), std::max<int64_t>(x.inner, 1));
  const int64_t bands = (x.inner + band - 1) / band, reach = std::min(spec[kWindow] / 2, x.length);
  const int64_t margin = round_up(reach * band, kSlack), room = 2 * margin + x.length * band + kSlack;
  const WorkSplit split(x.outer * bands, 16 * x.size());
  Carving carving;
  const auto data = carving.take<float>(room), ratios = carving.take<float>(room);
  const auto result = carving.take<float>(x.length * band + kSlack);
  const float factor = spec[kAlpha] / spec[kWindow], beta = spec[kBeta], knorm = spec[kKnorm];
  const auto run = [=, move = find_move(DType::f32)](const KernelArgs& args) {
    split.run([&](int64_t begin, int64_t end, int worker) {
      char* scratch = static_cast<char*>(args.scratch) + worker * carving.bytes;
      float* copy = data.in(scratch) + margin;
      for (int64_t item = begin, cleared_for = 0; item < end; ++item) {
        const int64_t slab = bands == 1 ? item : item / bands, first = (item - slab * bands) * band;
        const int64_t width = std::min(band, x.inner - first), start = slab * x.length * x.inner + first;
        if (std::exchange(cleared_for, width) != width) std::fill_n(scratch, carving.bytes, 0);
        const ResponseTile tile{copy,
                                result.in(scratch),
                                ratios.in(scratch) + margin,
                                x.length * width,
                                width,
                                reach,
                                factor,
                                beta,
                                knorm};
        const int64_t rows = bands == 1 ? 1 : x.length, columns = bands == 1 ? tile.count : width;
        move(copy, {columns, 1}, args.input<float>(0) + start, {x.inner, 1}, rows, columns);
        if (is_gradient)
          move(tile.result, {columns, 1}, args.input<float>(1) + start, {x.inner, 1}, rows, columns);
        (is_gradient ? response_loops().backward : response_loops().forward)(tile);
        move(args.output<float>(0) + start, {x.inner, 1}, tile.result, {columns, 1}, rows, columns);
      }
    });
  };
  return make_kernel(run, carving.bytes * split.workers);
}

const Registration kRow{
    {.name = "local_response", .attributes = {kAlpha, kBeta, kKnorm, kWindow}, .make = make_local_response}};

}  // namespace
}  // namespace mxgluon::cpu
