// The twin is made from the same spec under `plain_only`, and with nothing constant, so stale packed weights
// show too. It works on private copies that keep the operands' strides and are taken before the kernel runs,
// which covers views and outputs that overwrite inputs. Where our tuned float32 kernel is also the plain one,
// a float32 twin would only repeat it, so its row asks for a check in float64.
//
// A result may be off by rounding, which grows with the length of the reduction behind it. An element that is
// off by more is compared again: the twin runs again on inputs that are shaken by that much, and the
// element passes if it then moves as far. That excuses sums that cancel, and masks and ties that hang on a
// last bit, with no rule for any of them.
#include "cpu/debug/checked.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <sstream>

#include "cpu/extent.h"
#include "cpu/fused/scalars.h"
#include "runtime/memory/planner.h"
#include "runtime/switches.h"

namespace mxgluon::cpu {
namespace {

constexpr int kShakes = 8;

double epsilon_of(DType dtype) {
  constexpr std::array<double, 4> kEpsilons = {0x1p-23, 0x1p-52, 0x1p-10, 0x1p-7};
  return is_floating(dtype) ? kEpsilons[static_cast<size_t>(dtype)] : 0;
}

// Memory of undefined contents that is aligned as kernels expect.
class Memory {
 public:
  explicit Memory(int64_t bytes) : lines_(new Line[bytes / kAlignment + 1]) {}
  std::byte* data() const { return lines_[0].bytes; }

 private:
  struct alignas(kAlignment) Line {
    std::byte bytes[kAlignment];
  };
  std::unique_ptr<Line[]> lines_;
};

// Elements by their distance from an operand's first.
struct Elements {
  DType dtype;
  void* first;

  double operator[](int64_t i) const {
    return visit_dtype(dtype, [&]<class T>() { return convert<double>(at<T>(i)); });
  }
  void set(int64_t i, double value) const {
    visit_dtype(dtype, [&]<class T>() { at<T>(i) = convert<T>(value); });
  }
  template <class T>
  T& at(int64_t i) const {
    return static_cast<T*>(first)[i];
  }
};

// A private copy of an operand, with the same strides, in the same dtype or a wider one.
class Copy {
 public:
  Copy(const Extent& extent, Elements from, DType dtype)
      : memory_((extent.end - extent.begin) * size_of(dtype)),
        elements{dtype, memory_.data() - extent.begin * size_of(dtype)} {
    const int64_t item = size_of(dtype);
    if (dtype != from.dtype) {
      extent.each([&](int64_t i) { elements.at<double>(i) = from.at<float>(i); });
    } else if (extent.count > 0) {
      std::memcpy(memory_.data(), &from.at<std::byte>(extent.begin * item),
                  (extent.end - extent.begin) * item);
    }
  }

 private:
  Memory memory_;

 public:
  Elements elements;
};

struct Magnitudes {
  double largest = 0;  // of the finite ones
  bool all_finite = true;

  void add(const Extent& extent, Elements x) {
    if (!is_floating(x.dtype)) return;
    double top = largest;
    bool finite = true;
    extent.each([&](int64_t i) {
      const double size = std::abs(x[i]);
      if (!(size <= top)) size <= DBL_MAX ? void(top = size) : void(finite = false);
    });
    largest = top;
    all_finite &= finite;
  }
};

// How many terms may stand behind one result, for a kernel that does not say.
int64_t guess_terms(const KernelSpec& spec, std::span<const Extent> results) {
  if (spec.inputs.empty()) return 1;
  const int64_t fewest = std::ranges::min(results, {}, &Extent::count).count;
  int64_t terms = std::max<int64_t>(spec.inputs[0].size() / std::max<int64_t>(fewest, 1), 1);
  for (const TensorDesc& x : spec.inputs) {
    for (int64_t size : x.shape) terms = std::max(terms, size);
  }
  return terms;
}

class PlainScope {
 public:
  PlainScope() { set_plain_only(true); }
  ~PlainScope() { set_plain_only(outer_); }

 private:
  bool outer_ = plain_only();
};

class Checked final : public Kernel {
 public:
  Checked(KernelSpec spec, KernelPtr kernel, const KernelRow& row)
      : kernel_(std::move(kernel)), policy_(row.check(spec)) {
    describe_as(*kernel_);
    for (TensorDesc& x : spec.inputs)
      x.constant = false, operands_.push_back(x), extents_.emplace_back(x, false);
    for (const TensorDesc& y : spec.outputs) operands_.push_back(y), extents_.emplace_back(y, true);
    name_ = spec.name;
    inputs_ = spec.inputs.size();
    length_ = policy_.terms ? policy_.terms : guess_terms(spec, std::span(extents_).subspan(inputs_));
    const char* faulty = std::getenv("MXGLUON_PLANT_FAULT");
    faulty_ = faulty && name_ == faulty;

    const PlainScope scope;
    twin_ = row.make(spec);
    const auto is_float32 = [](const TensorDesc& x) { return x.dtype == DType::f32; };
    if (policy_.in_float64 && std::ranges::all_of(operands_, is_float32)) {
      for (auto* operands : {&spec.inputs, &spec.outputs}) {
        for (TensorDesc& x : *operands) x.dtype = DType::f64;
      }
      wide_twin_ = row.make(spec);
    }
  }

  void pack(const KernelArgs& args) const override { kernel_->pack(args); }

  void run(const KernelArgs& args) const override {
    std::vector<Elements> given;
    for (size_t i = 0; i < operands_.size(); ++i)
      given.push_back({operands_[i].dtype, i < inputs_ ? args.inputs[i] : args.outputs[i - inputs_]});
    Magnitudes inputs;
    for (size_t i = 0; i < inputs_; ++i) inputs.add(extents_[i], given[i]);
    // Float64 would not overflow where float32 rightly does.
    const bool may_overflow = inputs.largest * inputs.largest * length_ >= FLT_MAX;
    const bool wide = wide_twin_ && !may_overflow;
    const Leeway leeway = inputs.all_finite && !may_overflow ? Leeway::none : leeway_for(given);
    std::vector<Copy> copies;
    for (size_t i = 0; i < operands_.size(); ++i)
      copies.emplace_back(extents_[i], given[i], wide ? DType::f64 : given[i].dtype);

    kernel_->run(args);
    if (faulty_) spoil(extents_[inputs_], given[inputs_]);
    const Kernel& twin = wide ? *wide_twin_ : *twin_;
    run_on(twin, copies);

    std::vector<Suspect> suspects;
    for (size_t i = inputs_; i < operands_.size(); ++i)
      compare(i, given[i], copies[i].elements, inputs, leeway, suspects);
    for (int round = 0; round < kShakes && !suspects.empty(); ++round) {
      const std::vector<Copy> shaken = shake(copies, round);
      run_on(twin, shaken);
      std::erase_if(suspects, [&](const Suspect& x) {
        const double moved = shaken[x.operand].elements[x.offset];
        return moved == x.got || (std::isnan(moved) && std::isnan(x.got)) ||
               (std::isfinite(x.error()) && x.error() <= x.allowed + 4 * std::abs(moved - x.wanted));
      });
    }
    if (!suspects.empty()) throw Error(report(twin, wide, suspects));
  }

 private:
  struct Suspect {
    size_t operand;
    int64_t offset;
    double got, wanted, allowed;

    double error() const { return std::isnan(got - wanted) ? INFINITY : std::abs(got - wanted); }
  };

  // What is not finite may be so in another kind, or also reach other results.
  enum class Leeway { none, kind, place };

  Leeway leeway_for(std::span<const Elements> given) const {
    if (length_ == 1 || policy_.keeps_kind) return Leeway::none;
    Magnitudes factors;
    for (int64_t i : policy_.padded_factors) factors.add(extents_[i], given[i]);
    return factors.all_finite ? Leeway::kind : Leeway::place;
  }

  double rounding(DType dtype) const {
    return epsilon_of(dtype == DType::f64 ? dtype : DType::f32) * (16 + 16 * std::sqrt(length_));
  }

  void run_on(const Kernel& twin, std::span<const Copy> operands) const {
    std::vector<void*> addresses;
    for (const Copy& operand : operands) addresses.push_back(operand.elements.first);
    const Memory scratch(twin.scratch_bytes), packed(twin.packed_bytes);
    const KernelArgs args{std::span(addresses).first(inputs_), std::span(addresses).subspan(inputs_),
                          scratch.data(), twin.packed_bytes ? packed.data() : nullptr};
    if (twin.packed_bytes) twin.pack(args);
    twin.run(args);
  }

  void compare(size_t operand, Elements got, Elements wanted, Magnitudes scale, Leeway leeway,
               std::vector<Suspect>& suspects) const {
    const Extent& extent = extents_[operand];
    if (!policy_.approximates) scale = {};
    scale.add(extent, wanted);
    const DType dtype = got.dtype;
    const double smallest = dtype == DType::f64 ? DBL_MIN : dtype == DType::f16 ? 0x1p-24 : FLT_MIN * length_;
    const double base = is_floating(dtype) ? rounding(dtype) * scale.largest + smallest : policy_.requantizes;
    const double last_bit = epsilon_of(dtype);
    extent.each([&](int64_t i) {
      const double a = got[i], b = wanted[i], allowed = base + last_bit * std::abs(b);
      if (dtype == DType::i64 && got.at<int64_t>(i) != wanted.at<int64_t>(i)) {
        return suspects.push_back({operand, i, a, a == b ? std::nextafter(b, 0) : b, 0});
      }
      if (a == b || (std::isfinite(b) && std::abs(a - b) <= allowed) || (std::isnan(a) && std::isnan(b)))
        return;
      if (leeway >= Leeway::kind && !std::isfinite(a) && !std::isfinite(b)) return;
      if (leeway == Leeway::place && (!std::isfinite(a) || std::isnan(b))) return;
      suspects.push_back({operand, i, a, b, std::isfinite(b) ? allowed : base});
    });
  }

  // Rounds come in opposite pairs, so that a value on the edge of a branch is seen on both sides.
  std::vector<Copy> shake(std::span<const Copy> operands, int round) const {
    std::mt19937 bits(round / 2);
    std::vector<Copy> shaken;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Elements x =
          shaken.emplace_back(extents_[i], operands[i].elements, operands[i].elements.dtype).elements;
      const DType dtype = operands_[i].dtype;
      if (i >= inputs_ || !is_floating(dtype) || (size_of(dtype) == 2 && !policy_.shakes_halves)) continue;
      const double size = (round % 2 ? -1 : 1) * (rounding(dtype) + epsilon_of(dtype));
      extents_[i].each([&](int64_t at) { x.set(at, x[at] * (1 + size * (bits() * 0x1p-31 - 1))); });
    }
    return shaken;
  }

  // Lets users and tests see that the check is at work: one result is off by a hundredth of the largest.
  static void spoil(const Extent& extent, Elements y) {
    Magnitudes results;
    results.add(extent, y);
    if (extent.count == 0) return;
    if (is_floating(y.dtype)) return y.set(0, y[0] + (results.largest > 0 ? results.largest / 100 : 1));
    y.at<uint8_t>(0) ^= y.dtype == DType::boolean ? 1 : 16;
  }

  std::string report(const Kernel& twin, bool wide, std::span<const Suspect> suspects) const {
    const Suspect& worst = *std::ranges::max_element(suspects, {}, &Suspect::error);
    std::ostringstream text;
    text.precision(7);
    text << "the kernel " << name_ << " (" << implementation << ") differs from the plain one ("
         << twin.implementation << (wide ? ", in float64" : "") << ") in " << suspects.size()
         << (suspects.size() == 1 ? " element" : " elements") << ". The largest error is " << worst.error()
         << ", in output " << worst.operand - inputs_ << ": got " << worst.got << ", expected "
         << worst.wanted << " within " << worst.allowed << ". Inputs:";
    for (size_t i = 0; i < operands_.size(); ++i) {
      text << (i == inputs_ ? "; outputs: " : i ? ", " : " ") << name_of(operands_[i].dtype) << " (";
      for (int64_t axis = 0; axis < operands_[i].rank(); ++axis)
        text << (axis ? ", " : "") << operands_[i].shape[axis];
      text << ")";
    }
    return text.str() + ". (MXNET_ONEDNN_DEBUG)";
  }

  KernelPtr kernel_, twin_, wide_twin_;
  CheckPolicy policy_;
  std::string name_;
  std::vector<TensorDesc> operands_;  // the inputs, and then the outputs
  std::vector<Extent> extents_;
  size_t inputs_;
  double length_;
  bool faulty_;
};

}  // namespace

bool checks_kernels() { return is_switched_on("MXNET_ONEDNN_DEBUG") || is_switched_on("MXNET_MKLDNN_DEBUG"); }

KernelPtr make_checked(const KernelSpec& spec, const KernelRow& row) {
  KernelPtr kernel = row.make(spec);
  if (is_switched_on("MXGLUON_GUARD_PAGES")) kernel = make_guarded(spec, std::move(kernel));
  return checks_kernels() ? std::make_unique<Checked>(spec, std::move(kernel), row) : std::move(kernel);
}

}  // namespace mxgluon::cpu
