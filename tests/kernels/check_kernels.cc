// Runs the CPU's kernels on random geometries with no Python, so that an emulator can check those of another
// processor: `make test-native`. Products are compared with the loops here, and the other kernels with their
// plain float64 twins. All run between guard pages.
//
//   check_kernels [CASES [SEED]]
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>

#include "cpu/device.h"
#include "runtime/machine.h"
#include "runtime/programs/kernel.h"
#include "runtime/threads.h"

namespace mxgluon {
namespace {

std::mt19937 generator;
int64_t between(int64_t low, int64_t high) { return low + generator() % (high - low + 1); }
int64_t pick(const Ints& choices) { return choices[generator() % choices.size()]; }
int64_t channels() { return pick({between(1, 4), between(1, 17), 16, 32, between(1, 70)}); }

// Small whole numbers, so that every dtype holds them and their sums.
template <class T>
struct Tensor {
  Tensor(DType dtype, const Ints& shape, bool channels_last) : desc{dtype, shape, shape} {
    int64_t size = 1;
    for (size_t i = shape.size(); i-- > 0;) {
      const size_t axis = !channels_last || i == 0 ? i : i + 1 == shape.size() ? 1 : i + 1;
      desc.strides[axis] = size, size *= shape[axis];
    }
    while (std::ssize(values) < size)
      values.push_back(static_cast<T>(between(std::is_signed_v<T> ? -9 : 0, 9)));
  }
  int64_t at(std::initializer_list<int64_t> index) const {
    return std::inner_product(index.begin(), index.end(), desc.strides.begin(), int64_t{0});
  }

  TensorDesc desc;
  std::vector<T> values;
};
Tensor<float> floats(const Ints& shape, bool channels_last = false) {
  return {DType::f32, shape, channels_last};
}

struct Operand {
  template <class T>
  Operand(Tensor<T>& tensor) : desc(tensor.desc), data(tensor.values.data()) {}
  TensorDesc desc;
  void* data;
};

void run(const std::string& name, const std::vector<Operand>& inputs, const std::vector<Operand>& outputs,
         const Attributes& attrs) {
  KernelSpec spec{name, {}, {}, attrs};
  std::vector<void*> read, written;
  for (const Operand& x : inputs) spec.inputs.push_back(x.desc), read.push_back(x.data);
  for (const Operand& y : outputs) spec.outputs.push_back(y.desc), written.push_back(y.data);
  const KernelPtr kernel = cpu::device("cpu", 0).make_kernel(spec);
  // The guard gives the kernel aligned copies of these.
  std::vector<char> scratch(kernel->scratch_bytes, -1), packed(kernel->packed_bytes);
  const KernelArgs args{read, written, scratch.data(), packed.data()};
  if (kernel->packed_bytes > 0) kernel->pack(args);
  kernel->run(args);
}

void expect(const std::string& name, const Tensor<float>& got, const std::vector<double>& wanted) {
  double size = 81;
  for (double x : wanted) size = std::max(size, std::abs(x));
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (std::abs(got.values[i] - wanted[i]) <= 2e-5 * size) continue;
    throw Error(name + " gave " + std::to_string(got.values[i]) + " for " + std::to_string(wanted[i]));
  }
}

void check_convolution() {
  const int64_t groups = pick({1, 1, 1, 2, channels()}), batch = between(1, 3);
  const int64_t members = groups > 2 ? pick({1, 1, 2, 4}) : channels();
  const int64_t filters = groups > 2 ? pick({members, 2}) : channels();
  const bool is_usual = generator() % 2;
  Ints in = {batch, groups * members}, out = {batch, groups * filters}, kernel = {out[1], members}, strides,
       dilations, pads;
  for (int axis = 0; axis < 2; ++axis) {
    kernel.push_back(is_usual ? 3 : between(1, 5)), strides.push_back(is_usual ? 1 : between(1, 3));
    dilations.push_back(is_usual ? 1 : between(1, 3)), pads.push_back(is_usual ? 1 : between(0, 4));
    const int64_t room = 2 * pads[axis] - (kernel.back() - 1) * dilations[axis] - 1;
    in.push_back(std::max<int64_t>(-room, 1) + between(0, 14));
    out.push_back((in.back() + room) / strides[axis] + 1);
  }
  auto x = floats(in, true), w = floats(kernel), dy = floats(out, true), y = dy, dx = x, dw = w;
  Tensor<uint8_t> codes(DType::u8, in, true);
  Tensor<int8_t> weights(DType::i8, kernel, false);
  auto scale = floats({out[1]}), bias = floats({out[1]});
  w.desc.constant = weights.desc.constant = generator() % 2;

  std::vector<double> want_y(y.values.size()), want_dx(x.values.size()), want_dw(w.values.size()),
      want_real = want_y;
  for (int64_t index = 0; index < y.desc.size(); ++index) {
    const int64_t f = index % out[1], j = index / out[1] % out[3], i = index / out[1] / out[3] % out[2];
    const int64_t n = index / out[1] / out[3] / out[2];
    want_real[index] = bias.values[f];
    for (int64_t tap = 0; tap < kernel[2] * kernel[3]; ++tap) {
      const int64_t row = i * strides[0] + tap / kernel[3] * dilations[0] - pads[0];
      const int64_t column = j * strides[1] + tap % kernel[3] * dilations[1] - pads[1];
      for (int64_t c = 0; c < members && row >= 0 && row < in[2] && column >= 0 && column < in[3]; ++c) {
        const int64_t of_x = x.at({n, f / filters * members + c, row, column}), of_w = w.at({f, c}) + tap;
        want_y[index] += x.values[of_x] * w.values[of_w];
        want_dx[of_x] += dy.values[index] * w.values[of_w];
        want_dw[of_w] += dy.values[index] * x.values[of_x];
        want_real[index] += codes.values[of_x] * weights.values[of_w] * scale.values[f];
      }
    }
  }
  Attributes attrs = {
      {"strides", strides}, {"dilations", dilations}, {"pads_begin", pads}, {"groups", groups}};
  run("conv", {x, w}, {y}, attrs), expect("conv", y, want_y);
  run("conv_grad_data", {dy, w}, {dx}, attrs), expect("conv_grad_data", dx, want_dx);
  run("conv_grad_weight", {x, dy}, {dw}, attrs), expect("conv_grad_weight", dw, want_dw);
  attrs.emplace_back("epilogue", Names{"scale", "bias"});
  run("quantized_conv", {codes, weights, scale, bias}, {y}, attrs), expect("quantized_conv", y, want_real);

  // The result as codes, plus a residual of codes, as codes again.
  Tensor<uint8_t> residual(DType::u8, out, true), sums = residual;
  auto coding = floats({5});
  coding.values = {3, 0.5, 4, 2, -40};
  attrs.back().second = Names{"scale", "bias", "residual", "coding"};
  const bool is_depthwise = groups > 1 && members * filters == 1;
  if (is_depthwise || kernel[2] * kernel[3] * members > 400) return;
  attrs.emplace_back("rounds", 1);
  run("quantized_conv", {codes, weights, scale, bias, residual, coding}, {sums}, attrs);
  const auto code = [](double value) { return std::clamp(std::nearbyint(value), 0.0, 255.0); };
  for (size_t i = 0; i < want_real.size(); ++i) {
    want_real[i] = code((code(want_real[i]) * 2 - 40 + residual.values[i] * 3) * 0.5 + 4);
    y.values[i] = sums.values[i];
  }
  expect("quantized_conv with a residual", y, want_real);
}

void check_matmul() {
  const int64_t rows = channels(), depth = pick({channels(), 600}), columns = pick({channels(), 200});
  auto a = floats({rows, depth}), b = floats({depth, columns}), y = floats({rows, columns});
  if (generator() % 2) a.desc.strides = {1, rows};
  if (generator() % 2) b.desc.strides = {1, depth};
  b.desc.constant = generator() % 2;
  std::vector<double> wanted(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) {
    for (int64_t k = 0; k < depth; ++k)
      wanted[i] += a.values[a.at({i / columns, k})] * b.values[b.at({k, i % columns})];
  }
  run("matmul", {a, b}, {y}, {}), expect("matmul", y, wanted);
}

// Each group of activations reaches 127, so rounding them changes nothing.
void check_narrow_matmul() {
  const int64_t rows = channels(), depth = pick({channels(), 600}), units = channels(),
                bits = pick({4, 8, 16});
  auto x = floats({rows, depth}), y = floats({rows, units});
  for (int64_t i = 0; i < rows * depth; ++i) x.values[i] = i % depth % 32 ? between(-127, 127) : 127;
  Tensor<uint8_t> bytes(bits == 4 ? DType::u8 : DType::i8, {units, bits == 4 ? (depth + 1) / 2 : depth},
                        false);
  Tensor<uint16_t> halves(DType::bf16, {units, bits == 16 ? depth : (depth + 31) / 32}, false);
  for (uint8_t& byte : bytes.values) byte = between(0, 255);
  for (uint16_t& half : halves.values) half = between(0x3e00, 0x4000) | between(0, 1) << 15;
  bytes.desc.constant = halves.desc.constant = generator() % 2;
  const auto weight = [&](int64_t unit, int64_t k) -> double {
    const auto half = std::bit_cast<float>(halves.values[halves.at({unit, bits == 16 ? k : k / 32})] << 16);
    const uint8_t byte = bytes.values[bytes.at({unit, bits == 4 ? k / 2 : k})];
    return half * (bits == 16 ? 1 : bits == 8 ? static_cast<int8_t>(byte) : (byte >> k % 2 * 4 & 15) - 8);
  };
  std::vector<double> wanted(rows * units);
  for (int64_t i = 0; i < rows * units; ++i) {
    for (int64_t k = 0; k < depth; ++k) wanted[i] += x.values[x.at({i / units, k})] * weight(i % units, k);
  }
  run("narrow_matmul", bits == 16 ? std::vector<Operand>{x, halves} : std::vector<Operand>{x, bytes, halves},
      {y}, {});
  expect("narrow_matmul", y, wanted);
}

void check_layers() {
  // BatchNorm's gradient over two values cancels to nothing, which leaves its twin no size to judge by. The
  // sweep in Python has such cases, and judges them by their terms.
  const int64_t outer = between(3, 40), n = channels(), inner = pick({1, channels()});
  auto gamma = floats({n}), beta = gamma, dgamma = gamma, dbeta = gamma;
  for (const std::string name : {"layer_norm", "batch_norm"}) {
    const bool by_row = name == "layer_norm";
    auto x = floats(by_row ? Ints{outer, n} : Ints{outer, n, inner}), dy = floats(x.desc.shape), y = x;
    auto mean = floats({by_row ? outer : n}), variance = mean;
    run(name, {x, gamma, beta}, {y, mean, variance}, {{"eps", 1e-5}});
    run(name + "_grad", {dy, x, gamma, mean, variance}, {y, dgamma, dbeta}, {{"eps", 1e-5}});
  }

  auto scores = floats({outer, n, inner}), head = floats(scores.desc.shape), shares = scores;
  const Attributes of_softmax = {{"log", between(0, 1)}};
  run("softmax", {scores}, {shares}, of_softmax);
  run("softmax_grad", {head, shares}, {scores}, of_softmax);

  auto image = floats({2, n, 2 * outer}, true), pooled = floats({2, n, outer}, true), gradient = image;
  const bool is_max = generator() % 2;
  const Attributes of_pool = {
      {"kind", is_max ? "max" : "avg"}, {"window", Ints{3}},   {"strides", Ints{2}},
      {"pads_begin", Ints{1}},          {"pads_end", Ints{1}}, {"count_pad", between(0, 1)}};
  run("pool", {image}, {pooled}, of_pool);
  run("pool_grad", is_max ? std::vector<Operand>{image, pooled} : std::vector<Operand>{pooled}, {gradient},
      of_pool);
}

void check_encoding() {
  const int64_t samples = between(1, 3), planes = between(1, 4), width = channels();
  auto image = floats({samples, planes, width}), flat = floats({samples * planes * width}),
       scale = floats({samples});
  Tensor<uint8_t> codes(DType::u8, flat.desc.shape, false), zero(DType::u8, {samples}, false),
      words(DType::u8, {samples, 4, width + 3}, true);
  run("quantized_fit", {flat}, {codes, scale, zero}, {{"symmetric", 0}, {"adds_zero", 1}});
  auto offset = scale;
  std::ranges::copy(zero.values, offset.values.begin());
  image.values = flat.values;
  run("quantized_pad", {image, offset, scale}, {words}, {{"pads_begin", Ints{1}}});
  for (int64_t i = 0; i < flat.desc.size(); ++i) {
    const int64_t n = i / (planes * width);
    const float error = (codes.values[i] - offset.values[n]) * scale.values[n] - flat.values[i];
    if (std::abs(error) > 0.501 * scale.values[n]) throw Error("quantized_fit is off by over half a step");
    if (words.values[words.at({n, i / width % planes, i % width + 1})] != codes.values[i] ||
        words.values[words.at({n})] != zero.values[n])
      throw Error("quantized_pad differs from quantized_fit");
  }
}

}  // namespace
}  // namespace mxgluon

int main(int count, char** arguments) {
  using namespace mxgluon;
  const int cases = count > 1 ? std::atoi(arguments[1]) : 300, seed = count > 2 ? std::atoi(arguments[2]) : 0;
  setenv("MXGLUON_GUARD_PAGES", "1", true);
  int failures = 0;
  for (int number = 0; number < cases; ++number) {
    generator.seed(seed * 1000003u + number);
    set_num_threads(static_cast<int>(pick({1, 2, 3})));
    try {
      unsetenv("MXNET_ONEDNN_DEBUG");
      check_convolution();
      check_matmul();
      check_narrow_matmul();
      check_encoding();
      setenv("MXNET_ONEDNN_DEBUG", "1", true);
      check_layers();
    } catch (const Error& error) {
      std::printf("case %d: %s\n", number, error.what());
      ++failures;
    }
  }
  std::printf("%d of %d cases failed on %s\n", failures, cases, machine().isa_name);
  return failures > 0;
}
