// softmax(q k' * scale + mask) v, for operands of any strides along their batch axes and rows.
//
// A thread packs one head's keys and values, and then takes its queries a few rows at a time through both
// products and the softmax between them. So the scores never leave the cache, and their memory does not grow
// with the square of the length.
#include "cpu/gemm.h"
#include "cpu/kernels.h"
#include "cpu/linear.h"
#include "cpu/network.h"

namespace mxgluon::cpu {
namespace {

constexpr int64_t kQueriesAtOnce = 4 * kTileRows;

template <class T>
class Attention final : public Kernel {
 public:
  explicit Attention(const KernelSpec& spec)
      : operands_(spec.inputs),
        out_(spec.outputs.at(0)),
        batch_(out_.shape.begin(), out_.shape.end() - 2),
        queries_(size(kQueries, 2)),
        depth_(size(kQueries, 1)),
        keys_(size(kKeys, 2)),
        width_(size(kValues, 1)),
        heads_(out_.size() / (queries_ * width_)),
        divides_(spec.integer("divides")),
        workers_(workers_for(static_cast<double>(heads_) * (queries_ + 8) * keys_ * (depth_ + width_ + 32) /
                             (2 * loops_.lanes))),
        // Each part packs its head again, so heads are split only when they are too few.
        parts_(workers_ == 1
                   ? 1
                   : std::min(divide_up(3 * workers_, heads_), divide_up(queries_, kQueriesAtOnce))),
        keys_size_(round_up(depth_ * round_up(keys_, loops_.lanes), kCacheLine)),
        values_size_(round_up(keys_ * round_up(width_, loops_.lanes), kCacheLine)),
        scores_stride_(Gemm<T>::buffer_stride(keys_)) {
    if ((depth_ > 1 && stride(kQueries, 1) != 1) || (width_ > 1 && out_.strides.back() != 1)) {
      throw Error("attention expects the rows of the queries and of the output to be contiguous");
    }
    implementation = "gemm " + std::string(instruction_set());
    scratch_bytes = workers_ * worker_size() * sizeof(T);
  }

  void run(const KernelArgs& args) const override {
    parallel_for(heads_ * parts_, workers_, [&](int64_t chunk, int worker) {
      attend(args, chunk / parts_, share(queries_, parts_, chunk % parts_),
             static_cast<T*>(args.scratch) + worker * worker_size());
    });
  }

 private:
  enum Input { kQueries, kKeys, kValues, kScale, kMask };

  int64_t size(Input input, int from_end) const { return *(operands_.at(input).shape.end() - from_end); }
  int64_t stride(Input input, int from_end) const { return *(operands_[input].strides.end() - from_end); }
  int64_t worker_size() const { return keys_size_ + values_size_ + kQueriesAtOnce * scores_stride_; }

  void attend(const KernelArgs& args, int64_t head, Range queries, T* scratch) const {
    const auto at = [&](Input input, int64_t row = 0, int64_t later = 0) {
      return args.input<T>(input) + offset_of(head + later, batch_, operands_[input].strides) +
             row * stride(input, 2);
    };
    const auto of_next_head = [&](Input input, Range rows) {
      if (parts_ > 1 || head + 1 == heads_) return Region{};
      return region_of(at(input, rows.begin, 1), stride(input, 2), stride(input, 1), rows.size(),
                       size(input, 1));
    };
    const auto keys = copy_panels(at(kKeys), stride(kKeys, 1), stride(kKeys, 2), depth_, keys_, scratch);
    const auto values =
        copy_panels(at(kValues), stride(kValues, 2), stride(kValues, 1), keys_, width_, scratch + keys_size_);
    const T scale = divides_ ? 1 / *args.input<T>(kScale) : *args.input<T>(kScale);
    for (int64_t i = 0, end = depth_ * round_up(keys_, loops_.lanes); i < end; ++i) scratch[i] *= scale;

    T* const scores = scratch + keys_size_ + values_size_;
    const bool masked = operands_.size() > kMask;
    const int64_t out_stride = *(out_.strides.end() - 2), blocks = divide_up(queries.size(), kQueriesAtOnce);
    std::array<int64_t, kQueriesAtOnce> score_rows, out_rows;
    for (int64_t i = 0; i < kQueriesAtOnce; ++i)
      score_rows[i] = i * scores_stride_, out_rows[i] = i * out_stride;
    for (int64_t block = 0; block < blocks; ++block) {
      const Range part = share(queries.size(), blocks, block);
      const int64_t first = queries.begin + part.begin, rows = part.size();
      if (masked) {
        loops_.copy_matrix(at(kMask, first), stride(kMask, 2), stride(kMask, 1), rows, keys_, scores,
                           scores_stride_);
      }
      loops_.multiply({.rows = rows,
                       .columns = keys_,
                       .depth = depth_,
                       .a = at(kQueries, first),
                       .a_stride = stride(kQueries, 2),
                       .b = keys.data,
                       .panel_stride = keys.panel_stride,
                       .out = scores,
                       .row_offsets = score_rows.data(),
                       .addend = masked ? scores : nullptr,
                       .upcoming = {of_next_head(kKeys, share(keys_, blocks, block))}});
      network_loops<T>().row_softmax(scores, {rows, keys_, scores_stride_}, false, scores);
      loops_.multiply(
          {.rows = rows,
           .columns = width_,
           .depth = keys_,
           .a = scores,
           .a_stride = scores_stride_,
           .b = values.data,
           .panel_stride = values.panel_stride,
           .out = args.output<T>(0) + offset_of(head, batch_, out_.strides) + first * out_stride,
           .row_offsets = out_rows.data(),
           .upcoming = {of_next_head(kValues, share(keys_, blocks, block)), of_next_head(kQueries, part)}});
    }
  }

  const GemmLoops<T>& loops_ = gemm_loops<T>();
  std::vector<TensorDesc> operands_;
  TensorDesc out_;
  Ints batch_;
  int64_t queries_, depth_, keys_, width_, heads_;
  bool divides_;
  int workers_;
  int64_t parts_, keys_size_, values_size_, scores_stride_;
};

}  // namespace

KernelPtr make_attention(const KernelSpec& spec) {
  return make_floating<Attention>(spec.outputs.at(0).dtype, spec);
}

}  // namespace mxgluon::cpu
