// Takes any channels of some images, in any order, to make others: a shuffle, with the concatenation before
// it and the split after it. All are channels-last, and a source may have gaps between its pixels.
#include <cstring>

#include "cpu/kernels.h"
#include "cpu/layers/channel_loops.h"
#include "cpu/product/gemm.h"
#include "runtime/threads.h"

namespace mxgluon::cpu {
namespace {

// For each channel of each result in turn, its place among the channels of all the sources.
constexpr Key<Ints> kPicks{"picks"};

int64_t pixel_stride(const TensorDesc& x) {
  for (int64_t axis = x.rank() - 1; axis > 1; --axis) {
    if (x.shape[axis] > 1) return x.strides[axis];
  }
  return x.strides[0];
}

class PickChannels final : public Kernel {
 public:
  explicit PickChannels(const KernelSpec& spec)
      : is_plain_(plain_only() || spec.outputs.at(0).dtype != DType::f32),
        item_(size_of(spec.outputs[0].dtype)) {
    implementation = is_plain_ ? "plain" : "permutations " + std::string(instruction_set());
    std::vector<Channel> all;
    for (int64_t source = 0; source < std::ssize(spec.inputs); ++source) {
      for (int64_t c = 0; c < spec.inputs[source].shape.at(1); ++c)
        all.push_back({source, c, pixel_stride(spec.inputs[source])});
    }
    for (int64_t pick : spec[kPicks]) picks_.push_back(all.at(pick));
    int64_t first = 0;
    for (const TensorDesc& y : spec.outputs) {
      require_dense(spec, y, true);
      const int64_t channels = y.shape[1], lanes = machine().lanes, first_vector = std::ssize(vectors_);
      if (first + channels > std::ssize(picks_)) throw Error("pick_channels needs a pick for each channel");
      // The last vector moves back, since a part of one is slow to store.
      for (int64_t c = 0, count = std::min(lanes, channels); c < channels; c += lanes) {
        const int64_t start = std::min(c, channels - count);
        plan_vector(spec, start, std::span(picks_).subspan(first + start, count));
      }
      results_.push_back({channels, first, {first_vector, std::ssize(vectors_)}});
      if (channels > 0) pixels_ = y.size() / channels;
      first += channels;
    }
    // By what it costs to fetch the data from another core, so that each thread keeps its rows.
    workers_ = workers_for(2.0 * pixels_ * first);
  }

  void run(const KernelArgs& args) const override {
    parallel_for(workers_, workers_, [&](int64_t chunk, int) {
      const Range pixels = share(pixels_, workers_, chunk);
      for (size_t i = 0; i < results_.size(); ++i) {
        const Result& y = results_[i];
        if (is_plain_) {
          pick_plainly(args, y, pixels, args.output<char>(i));
        } else {
          channel_loops().pick({args.inputs.data(), moves_.data(), vectors_.data() + y.vectors.begin,
                                vectors_.data() + y.vectors.end, args.output<float>(i), y.channels,
                                pixels.begin, pixels.end});
        }
      }
    });
  }

 private:
  struct Channel {
    int64_t source, place, pixel_stride;
  };
  struct Result {
    int64_t channels, first_pick;
    Range vectors;
  };

  void plan_vector(const KernelSpec& spec, int64_t first, std::span<const Channel> wanted) {
    const int64_t first_move = std::ssize(moves_);
    for (size_t lane = 0; lane < wanted.size(); ++lane) {
      const auto [source, place, stride] = wanted[lane];
      auto move = std::find_if(moves_.begin() + first_move, moves_.end(), [&](const ChannelMove& known) {
        return known.source == source && place >= known.first && place < known.first + known.count;
      });
      if (move == moves_.end()) {
        const int64_t channels = spec.inputs[source].shape[1], count = std::min(machine().lanes, channels);
        move = moves_.insert(move, {source, stride, std::min(place, channels - count), count, {}});
        std::ranges::fill(move->lanes, -1);
      }
      move->lanes[lane] = static_cast<int32_t>(place - move->first);
    }
    vectors_.push_back({first, std::ssize(wanted), first_move, std::ssize(moves_)});
  }

  void pick_plainly(const KernelArgs& args, const Result& y, Range pixels, char* out) const {
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      for (int64_t c = 0; c < y.channels; ++c) {
        const Channel& from = picks_[y.first_pick + c];
        std::memcpy(out + (pixel * y.channels + c) * item_,
                    args.input<char>(from.source) + (pixel * from.pixel_stride + from.place) * item_, item_);
      }
    }
  }

  const bool is_plain_;
  const int64_t item_;
  std::vector<Channel> picks_;
  std::vector<ChannelMove> moves_;
  std::vector<PickedVector> vectors_;
  std::vector<Result> results_;
  int64_t pixels_ = 0;
  int workers_;
};

CheckPolicy check(const KernelSpec&) { return {.terms = 1, .keeps_kind = true}; }

const Registration kRow{
    {.name = "pick_channels", .attributes = {kPicks}, .make = make_only<PickChannels>, .check = check}};

}  // namespace
}  // namespace mxgluon::cpu
