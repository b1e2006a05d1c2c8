#include "cpu/convolution/links.h"

#include "cpu/product/choice.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<std::string> kKernel{"kernel"};
constexpr Key<Ints> kShape{"shape"};
constexpr Key<int64_t> kDType{"dtype"};

}  // namespace

bool prefers_own_tiles(DType dtype) {
  if (dtype == DType::bf16) return prefers(Tile::bfloat16);
  return dtype == DType::u8 ? prefers(Tile::int8) : dtype == DType::f32;
}

KernelPtr make_link(const KernelSpec& spec) {
  if (spec.name != "conv") return find_kernel(spec.name)->make(spec);
  const Convolution problem = read_convolution(spec, ProductKind::convolution);
  if (problem.is_depthwise()) return make_depthwise_convolution(problem);
  const bool is_product = problem.dtype == DType::bf16 || (problem.taps() == 1 && problem.groups == 1);
  return is_product ? make_gemm_convolution(problem) : make_own_convolution(problem);
}

bool Link::is_depthwise() const {
  return groups() > 1 && spec.inputs[1].shape[0] == groups() && spec.inputs[1].shape[1] == 1;
}

double Link::cycles_of_row() const {
  const bool is_product = has_weights() && !is_depthwise();
  const int64_t parts = is_product ? groups() : 1,
                in_word = is_product ? 4 / std::min<int64_t>(size_of(data().dtype), 4) : 1;
  const int64_t vectors = parts * divide_up(result().shape[1] / parts, machine().lanes);
  return result().shape[3] * vectors * (0.5 * divide_up(terms, in_word) + 3);
}

KernelSpec Link::sliced(int64_t images, Range read, Range written) const {
  KernelSpec part = spec;
  const auto cut = [&](TensorDesc& x, Range rows) {
    x = dense_image(x.dtype, {images, x.shape[1], rows.size(), x.shape[3]});
  };
  cut(part.inputs[0], read), cut(part.outputs[0], written);
  if (residual >= 0) cut(part.inputs[residual], written);
  if (spec.name == "stem_conv") part.inputs[0].strides = data().strides;
  for (auto& [name, value] : part.attrs) {
    if (name == kPadsBegin.name) std::get<Ints>(value)[0] += read.begin - written.begin * high.stride;
  }
  return part;
}

std::vector<Link> read_links(const KernelSpec& chain) {
  std::vector<Link> links;
  TensorDesc data = chain.inputs.at(0);
  int64_t next = 1;
  for (const Attributes& attrs : chain[kLinks]) {
    // The twin that checks a chain of float32 has float64 throughout.
    const DType dtype = data.dtype == DType::f64 ? data.dtype : static_cast<DType>(attrs[kDType]);
    Link link{{attrs[kKernel], {data}, {dense_image(dtype, attrs[kShape])}, attrs}, next, -1, {}};
    KernelSpec& spec = link.spec;
    Ints window;
    if (spec.name == "pool") {
      window = attrs[kWindow];
    } else if (spec.name != "pick_channels") {
      while (spec.inputs.size() < 2 + attrs[kEpilogue].size()) spec.inputs.push_back(chain.inputs.at(next++));
      link.residual = read_epilogue(spec, true).residual;
      link.terms = spec.inputs[1].shape.at(1);
      window.assign(spec.inputs[1].shape.begin() + 2, spec.inputs[1].shape.end());
    }
    link.high = {.input = data.shape[2], .output = data.shape[2]};
    if (!window.empty())
      link.high = read_windows(spec, data, link.result(), window, 1).axes[1],
      link.taps = window.at(0) * window.at(1);
    link.terms *= link.taps;
    data = link.result();
    links.push_back(std::move(link));
  }
  return links;
}

bool suits_chains(const Link& link) {
  const KernelSpec& spec = link.spec;
  const DType dtype = link.data().dtype;
  if (!prefers_own_tiles(dtype)) return false;
  // Average pooling may be oneDNN's.
  if (!link.has_weights()) return dtype == DType::f32 && (spec.name != "pool" || spec[kPooling] == "max");
  for (int i = 1; i < std::ssize(spec.inputs); ++i) {
    if (i != link.residual && !spec.inputs[i].constant) return false;
  }
  if (link.is_thin()) return true;
  const int64_t channels = spec.inputs[1].shape[1], filters = spec.inputs[1].shape[0] / link.groups();
  if (dtype != DType::f32) return link.is_pointwise() && filters >= (link.groups() > 1 ? 16 : 8);
  return std::min(channels, filters) >= (link.is_pointwise() ? 8 : 16);
}

}  // namespace mxgluon::cpu
