// Convolutions that feed one another, taken through in slices so that what passes between them stays in the
// cache. Each link is run by the ordinary kernels, made for the shape of a slice; all share its packed
// weights.
//
// A large batch is cut into a few images at a time. Depthwise and pointwise links on large images are cut
// finer: a thread takes a band of the last output, and works down it in strips. For each strip every link
// computes the rows that the next still lacks, and those that it needs again move to the front of its buffer.
#include <cstring>
#include <map>
#include <ranges>

#include "cpu/convolution/convolution.h"

namespace mxgluon::cpu {
namespace {

// A link has the attributes of a convolution, and the shape of its result. The first input is the data, and
// the rest are the further inputs of each link in turn.
constexpr Key<Records> kLinks{"links"};
constexpr Key<Ints> kShape{"shape"};
constexpr Key<bool> kInPlace{"in_place", kOptional};  // whether the result may overwrite the data

// In elements: between the links of one image, and at the ends of a whole batch.
constexpr int64_t kLargeImage = 1 << 17, kLargeBatch = 1 << 22;

struct Link {
  Convolution problem;
  int64_t first_weight, weights;  // among the chain's inputs: the filters, and then the epilogue's vectors
  int64_t input_row_bytes, output_row_bytes;
  int64_t packed_offset = 0, buffer_bytes = 0;
  const Kernel* packer = nullptr;

  const WindowAxis& high() const { return problem.axes[1]; }
  int64_t results() const { return problem.pixels() * problem.groups * problem.out_channels; }
  Range input_rows(Range rows) const {
    const int64_t top = rows.begin * high().stride - high().pad;
    const int64_t end = top + (rows.size() - 1) * high().stride + high().span();
    return {std::max<int64_t>(top, 0), std::min(end, high().input)};
  }
};

std::vector<Link> read_links(const KernelSpec& spec) {
  std::vector<Link> links;
  TensorDesc data = spec.inputs.at(0);
  int64_t next = 1;
  for (const Attributes& attrs : spec[kLinks]) {
    const Ints& shape = attrs[kShape];
    const int64_t row = shape.at(3) * shape[1], item = size_of(data.dtype), first = next;
    KernelSpec own{spec.name, {data}, {{data.dtype, shape, {shape[2] * row, 1, row, shape[1]}}}, attrs};
    while (own.inputs.size() < 2 + attrs[kEpilogue].size()) own.inputs.push_back(spec.inputs.at(next++));
    const Convolution problem = read_convolution(own, ProductKind::convolution);
    const int64_t weights = next - first - (problem.epilogue.residual >= 0);
    links.push_back({problem, first, weights, data.shape[3] * data.shape[1] * item, row * item});
    data = own.outputs[0];
  }
  return links;
}

struct Slicing {
  int64_t images;                // in a slice
  int64_t bands = 1, strip = 0;  // of one image, and the rows of a strip; or 0, for no strips
  int workers = 1;               // that take whole slices; if one, the threads share each kernel
};

// Every row that a link gives is read, and every window reaches the data.
bool suits_strips(const Link& link) {
  const WindowAxis& high = link.high();
  const int64_t span = high.span();
  return (link.problem.is_depthwise() || link.problem.taps() == 1) && high.stride <= span &&
         high.pad < span && (high.output - 1) * high.stride - high.pad < high.input;
}

// Into how many bands to cut each image, so that the threads finish soonest.
int64_t count_bands(int64_t batch, int64_t rows, int64_t threads) {
  // Neighbouring bands both compute the rows on their border. And threads never run quite evenly, so a part
  // of one more band is counted.
  const auto time = [&](int64_t bands) {
    return (divide_up(batch * bands, threads) + 0.2 * (threads > 1)) * (divide_up(rows, bands) + 1);
  };
  return std::ranges::min(std::views::iota(int64_t{1}, std::min(rows, 2 * threads) + 1), {}, time);
}

Slicing choose_slicing(const std::vector<Link>& links) {
  const Link& last = links.back();
  const int64_t batch = last.problem.batch, rows = last.high().output, threads = num_threads();
  int64_t between = 0, weight_bytes = 0;
  for (const Link& link : links) {
    const Convolution& problem = link.problem;
    if (plain_only() || !problem.constant_weights || link.high().input == 0) return {batch};
    if (&link != &last) between += link.output_row_bytes * link.high().output;
    weight_bytes +=
        problem.groups * problem.out_channels * problem.in_channels * problem.taps() * size_of(problem.dtype);
  }
  // What a strip keeps between links shares the second cache with the weights.
  const int64_t strip_bytes = machine().second_cache * 3 / 8, slice_bytes = machine().last_cache;
  if (between > 3 * strip_bytes && weight_bytes <= machine().second_cache / 4 &&
      std::ranges::all_of(links, suits_strips)) {
    const int64_t bands = count_bands(batch, rows, threads);
    return {1, bands, std::max<int64_t>(strip_bytes * rows / between / 2, 1),
            static_cast<int>(std::min(threads, batch * bands))};
  }
  // Each slice reads all the weights, so it must outweigh them.
  const int64_t image =
      between + last.output_row_bytes * rows + links[0].input_row_bytes * links[0].high().input;
  const auto largest_slice = [&](int64_t bytes) {
    int64_t images = std::clamp<int64_t>(bytes / image, 1, batch);
    while (batch % images != 0) --images;
    return images * image >= 4 * weight_bytes ? images : batch;
  };
  if (const int64_t own = largest_slice(slice_bytes); batch / own >= 4 * threads) {
    return {own, 1, 0, static_cast<int>(threads)};
  }
  return {largest_slice(threads * slice_bytes)};
}

class ConvolutionChain final : public Kernel {
 public:
  explicit ConvolutionChain(const KernelSpec& spec)
      : links_(read_links(spec)), slicing_(choose_slicing(links_)) {
    const PlanningForOneThread alone(slicing_.workers > 1);
    for (int64_t band = 0; band < slicing_.bands; ++band) {
      bands_.push_back(schedule(share(links_.back().high().output, slicing_.bands, band)));
    }
    for (Link& link : links_) {
      link.packed_offset = packed_bytes;
      packed_bytes += link.packer->packed_bytes;
      packed_format += link.packer->packed_format + ";";
      implementation += (implementation.empty() ? "" : " > ") + link.packer->implementation;
      // Whole slices are dead once they are read, so two buffers take turns.
      const size_t index = &link - links_.data(), buffer = slicing_.strip ? index : index % 2;
      if (&link != &links_.back())
        buffer_bytes_[buffer] = std::max(buffer_bytes_[buffer], round_up(link.buffer_bytes, kCacheLine));
    }
    for (const auto& [shape, kernel] : kernels_) {
      worker_bytes_ = std::max(worker_bytes_, round_up(kernel->scratch_bytes, kCacheLine));
    }
    for (size_t i = 0; i < links_.size(); ++i)
      buffer_offsets_.push_back(worker_bytes_), worker_bytes_ += buffer_bytes_[i];
    scratch_bytes = slicing_.workers * worker_bytes_;
    if (slicing_.strip) {
      implementation += ", in strips";
    } else if (slices() > 1) {
      implementation += ", in slices of " + std::to_string(slicing_.images);
    }
  }

  void pack(const KernelArgs& args) const override {
    for (const Link& link : links_) call(*link.packer, &Kernel::pack, link, args, {});
  }

  void run(const KernelArgs& args) const override {
    parallel_for(slices() * slicing_.bands, slicing_.workers, [&](int64_t chunk, int worker) {
      char* const scratch = static_cast<char*>(args.scratch) + worker * worker_bytes_;
      const auto buffer = [&](size_t link) {
        return scratch + buffer_offsets_[slicing_.strip ? link : link % 2];
      };
      const int64_t image = chunk / slicing_.bands * slicing_.images;
      for (const Task& task : bands_[chunk % slicing_.bands]) {
        const Link& link = links_[task.link];
        const int64_t row_bytes = link.output_row_bytes;
        Places at = {.scratch = scratch};
        at.input = task.link > 0 ? buffer(task.link - 1)
                                 : static_cast<char*>(args.inputs[0]) +
                                       image * link.high().input * link.input_row_bytes;
        at.input += task.input_row * link.input_row_bytes;
        if (&link == &links_.back()) {
          const int64_t offset = (image * link.high().output + task.output_row) * row_bytes;
          at.output = static_cast<char*>(args.outputs[0]) + offset;
          if (link.problem.epilogue.residual >= 0)
            at.residual = static_cast<char*>(args.inputs.back()) + offset;
        } else {
          std::memmove(buffer(task.link), buffer(task.link) + task.dropped_rows * row_bytes,
                       task.output_row * row_bytes);
          at.output = buffer(task.link) + task.output_row * row_bytes;
        }
        if (task.kernel) call(*task.kernel, &Kernel::run, link, args, at);
      }
    });
  }

 private:
  // Rows count from the start of a buffer, or at either end of the chain from that of the image.
  struct Task {
    size_t link;
    const Kernel* kernel;
    int64_t input_row, output_row, dropped_rows;
  };
  struct Places {
    char *input = nullptr, *residual = nullptr, *output = nullptr, *scratch = nullptr;
  };

  int64_t slices() const { return links_[0].problem.batch / slicing_.images; }

  static void call(const Kernel& kernel, void (Kernel::*step)(const KernelArgs&) const, const Link& link,
                   const KernelArgs& args, const Places& at) {
    std::array<void*, 6> inputs = {at.input};
    *std::copy_n(args.inputs.begin() + link.first_weight, link.weights, inputs.begin() + 1) = at.residual;
    void* const output = at.output;
    (kernel.*step)({inputs, {&output, 1}, at.scratch, static_cast<char*>(args.packed) + link.packed_offset});
  }

  std::vector<Task> schedule(Range band) {
    const size_t count = links_.size();
    std::vector<Task> tasks;
    std::vector<Range> held(count), wanted(count), fresh(count);
    const int64_t strips = slicing_.strip ? divide_up(band.size(), slicing_.strip) : 1;
    for (int64_t strip = 0; strip < strips; ++strip) {
      const Range part = share(band.size(), strips, strip);
      Range rows = {band.begin + part.begin, band.begin + part.end};
      for (size_t i = count; i-- > 0;) {
        if (!slicing_.strip) rows = {0, links_[i].high().output};
        wanted[i] = rows;
        fresh[i] = {std::max(rows.begin, held[i].end), rows.end};
        if (i > 0) rows = fresh[i].size() > 0 ? links_[i].input_rows(fresh[i]) : held[i - 1];
      }
      for (size_t i = 0; i < count; ++i) {
        Link& link = links_[i];
        const Range read = slicing_.strip ? link.input_rows(fresh[i]) : Range{0, link.high().input};
        const int64_t kept = fresh[i].begin - wanted[i].begin;
        tasks.push_back(
            {.link = i,
             .kernel = slicing_.strip && fresh[i].size() == 0 ? nullptr : kernel_for(i, read, fresh[i]),
             .input_row = i > 0 ? 0 : read.begin,
             .output_row = i + 1 < count ? kept : fresh[i].begin,
             .dropped_rows = kept > 0 ? wanted[i].begin - held[i].begin : 0});
        held[i] = wanted[i];
        link.buffer_bytes =
            std::max(link.buffer_bytes, slicing_.images * held[i].size() * link.output_row_bytes);
      }
    }
    return tasks;
  }

  const Kernel* kernel_for(size_t index, Range read, Range written) {
    Link& link = links_[index];
    Convolution problem = link.problem;
    WindowAxis& high = problem.axes[1];
    problem.batch = slicing_.images;
    high.pad += read.begin - written.begin * high.stride;
    high.input = read.size(), high.output = written.size();
    KernelPtr& kernel = kernels_[{index, high.input, high.output, high.pad}];
    if (!kernel) kernel = make_own_convolution(problem);
    return link.packer = kernel.get();
  }

  std::vector<Link> links_;
  Slicing slicing_;
  std::map<std::tuple<size_t, int64_t, int64_t, int64_t>, KernelPtr> kernels_;
  std::vector<std::vector<Task>> bands_;
  Ints buffer_bytes_ = Ints(links_.size()), buffer_offsets_;
  int64_t worker_bytes_ = 0;
};

// Convolutions that our own kernels run well, with weights that they can pack.
bool takes(const KernelSpec& spec) {
  if (spec.inputs.at(0).rank() != 4 || spec.inputs[0].dtype != DType::f32) return false;
  const std::vector<Link> links = read_links(spec);
  return links.size() <= 4 && std::ranges::all_of(links, [&](const Link& link) {
           const Convolution& problem = link.problem;
           const int64_t later = &links.back() - &link;
           const auto weights = std::span(spec.inputs).subspan(link.first_weight, link.weights);
           if (!std::ranges::all_of(weights, &TensorDesc::constant)) return false;
           if (problem.epilogue.residual >= 0 && later > 0) return false;
           // Around a grouped link, threads read rows of the data that their neighbours write in the result.
           if (problem.groups > 1 && spec[kInPlace]) return false;
           // The depthwise kernel is fast on whole vectors, of which the widest has 16 lanes. Ending after it
           // and a pointwise link keeps a chain to one block, with few weights.
           if (problem.is_depthwise()) return problem.groups % 16 == 0 && later <= 1;
           return std::min(problem.in_channels, problem.out_channels) >= 16;
         });
}

// Where the values between the links are large: around a depthwise convolution, or in a large batch.
bool gains(const KernelSpec& spec) {
  const std::vector<Link> links = read_links(spec);
  const int64_t batch = links[0].problem.batch, ends = spec.inputs[0].size() + links.back().results();
  int64_t between = -links.back().results();
  for (const Link& link : links) between += link.results();
  const bool has_depthwise = std::ranges::any_of(links, &Convolution::is_depthwise, &Link::problem);
  if (has_depthwise && batch > 0 && between >= batch * kLargeImage) return true;
  return links.size() > 1 && batch > 1 && between + ends >= kLargeBatch;
}

CheckPolicy check(const KernelSpec& spec) {
  CheckPolicy policy{.in_float64 = true};
  for (const Link& link : read_links(spec)) {
    policy.terms += link.problem.patch();
    policy.padded_factors.push_back(link.first_weight);
  }
  return policy;
}

int64_t flops(const KernelSpec& spec) {
  int64_t count = 0;
  for (const Link& link : read_links(spec)) count += 2 * link.results() * link.problem.patch();
  return count;
}

const Registration kRow{{.name = "chained_convs",
                         .attributes = {kLinks, kInPlace},
                         .make = make_only<ConvolutionChain>,
                         .check = check,
                         .flops = flops,
                         .takes = takes,
                         .gains = gains}};

}  // namespace
}  // namespace mxgluon::cpu
