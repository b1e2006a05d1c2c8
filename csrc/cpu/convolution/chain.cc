// Convolutions that feed one another, taken through in slices so that what passes between them stays in the
// cache of one core. Each link is run by its ordinary kernel, made for the shape of a slice; all share its
// packed weights. `links.h` says what else can be a link.
//
// A large batch is cut into a few images at a time. Links with small windows are cut finer: a thread takes a
// band of the last output, and works down it in strips. For each strip every link computes the rows that the
// next still lacks, and those that it needs again move to the front of its buffer.
#include <cstring>
#include <map>
#include <ranges>

#include "cpu/convolution/links.h"
#include "cpu/debug/checked.h"
#include "runtime/threads.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<bool> kInPlace{"in_place", kOptional};  // whether the result may overwrite the data

constexpr size_t kMostLinks = 6, kMostInputs = 9;  // of one link: two factors and a whole epilogue
constexpr int64_t kLargeBatch = 1 << 22;           // in elements, between the links and at the ends

struct Slicing {
  int64_t images;                // in a slice
  int64_t bands = 1, strip = 0;  // of one image, and the rows of a strip; or 0, for no strips
  int workers = 1;               // that take whole slices; if one, the threads share each kernel
};

// Every row that a link gives is read, and every window reaches the data.
bool suits_strips(const Link& link) {
  const WindowAxis& high = link.high;
  const int64_t span = high.span();
  return !link.has_dense_window() && high.stride <= span && high.pad < span &&
         (high.output - 1) * high.stride - high.pad < high.input;
}

// Of the middle one of so many bands of an image. Its neighbours compute the rows on its borders too.
double cycles_of_band(std::span<const Link> links, int64_t bands) {
  const int64_t all = links.back().high.output, height = divide_up(all, bands);
  const int64_t top = bands > 2 ? (all - height) / 2 : 0;
  Range rows = {top, top + height};
  double cycles = 0;
  for (const Link& link : links | std::views::reverse)
    cycles += rows.size() * link.cycles_of_row(), rows = link.input_rows(rows);
  return cycles;
}

// Into how many bands to cut each image, so that the threads finish soonest.
int64_t count_bands(std::span<const Link> links, int64_t batch, int64_t threads) {
  // Threads never run quite evenly, so a part of one more band is counted.
  const auto time = [&](int64_t bands) {
    return (divide_up(batch * bands, threads) + 0.1 * (threads > 1)) * cycles_of_band(links, bands);
  };
  return std::ranges::min(std::views::iota(int64_t{1}, std::min(links.back().high.output, 2 * threads) + 1),
                          {}, time);
}

// Whether bands beat sharing out each link, which computes nothing twice but moves data between the cores.
bool bands_save_moves(std::span<const Link> links, int64_t batch, int64_t bands, int64_t threads) {
  // In cycles, between those of cores that share their last cache and of cores that do not.
  constexpr double kPerMovedByte = 0.15, kPerWeightByte = 0.03, kPerLoop = 2500;
  const double whole = batch * cycles_of_band(links, 1);
  if (workers_for(whole) == 1) return false;
  double banded = divide_up(batch * bands, threads) * cycles_of_band(links, bands), shared = whole / threads;
  for (const Link& link : links) {
    const bool is_last = &link == &links.back();
    // Threads would share a grouped product by its groups, and so write parts of the same pixels.
    const int moves = !is_last + 2 * (link.groups() > 1 && !link.is_depthwise());
    shared +=
        kPerMovedByte * moves * batch * link.high.output * link.row_bytes() / threads + kPerLoop * !is_last;
    banded += kPerWeightByte * link.weight_bytes();
  }
  return banded < shared;
}

int64_t bytes_between(std::span<const Link> links) {
  int64_t bytes = 0;
  for (const Link& link : links.first(links.size() - 1)) bytes += link.row_bytes() * link.high.output;
  return bytes;
}

Slicing choose_slicing(std::span<const Link> links) {
  const Link &first = links[0], &last = links.back();
  const int64_t batch = last.result().shape[0], rows = last.high.output, threads = num_threads();
  const int64_t between = bytes_between(links);
  int64_t weight_bytes = 0;
  for (const Link& link : links) {
    const bool packs = !link.has_weights() || link.spec.inputs[1].constant;
    if (plain_only() || !packs || link.data().size() == 0 || link.result().size() == 0) return {batch};
    weight_bytes += link.weight_bytes();
  }
  // What a strip keeps between links shares the second cache with the weights.
  const int64_t cache = machine().second_cache, slice_bytes = machine().last_cache;
  if (weight_bytes <= cache * 5 / 8 && std::ranges::all_of(links, suits_strips)) {
    const int64_t bands = count_bands(links, batch, threads);
    if ((between > cache && weight_bytes <= cache / 4) || bands_save_moves(links, batch, bands, threads)) {
      constexpr int64_t kFewestPixels = 96;  // since each strip passes over the weights
      const int64_t strip = std::max<int64_t>(cache / 4 * rows / (between + 1),
                                              divide_up(kFewestPixels, last.result().shape[3]));
      return {1, bands, strip, static_cast<int>(std::min(threads, batch * bands))};
    }
  }
  // Each slice reads all the weights, so it must outweigh them.
  const int64_t image =
      between + last.row_bytes() * rows + first.data().size() / batch * size_of(first.data().dtype);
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

// The arena's scratch is elsewhere for each kernel, and often in another core's cache, from which each line
// would have to be taken before it is written. So strips use memory that stays with their thread.
char* memory_of_thread(int64_t bytes) {
  struct alignas(kCacheLine) Line {
    char bytes[kCacheLine];
  };
  thread_local std::vector<Line> lines;
  if (std::ssize(lines) * kCacheLine < bytes) lines = std::vector<Line>(divide_up(bytes, kCacheLine));
  return reinterpret_cast<char*>(lines.data());
}

class ConvolutionChain final : public Kernel {
 public:
  explicit ConvolutionChain(const KernelSpec& spec)
      : links_(read_links(spec)), slicing_(choose_slicing(links_)) {
    const PlanningForOneThread alone(slicing_.workers > 1);
    for (int64_t band = 0; band < slicing_.bands; ++band) {
      bands_.push_back(schedule(share(links_.back().high.output, slicing_.bands, band)));
    }
    for (const auto& [shape, kernel] : kernels_) {
      worker_bytes_ = std::max(worker_bytes_, round_up(kernel->scratch_bytes, kCacheLine));
    }
    Ints buffer_bytes(links_.size());
    for (size_t i = 0; i < links_.size(); ++i) {
      Stage& stage = stages_[i];
      stage.packed_offset = packed_bytes;
      packed_bytes += round_up(stage.packer->packed_bytes, kCacheLine);
      packed_format += stage.packer->packed_format + ";";
      if (stage.packer->packed_bytes > 0) {
        const auto& own = stage.packer->packed_inputs;
        packed_inputs.push_back(
            {static_cast<size_t>(links_[i].first_input), own.empty() ? PackedInput::beside : own[0].use});
      }
      implementation += (i == 0 ? "" : " > ") + stage.packer->implementation;
      if (i + 1 < links_.size())
        buffer_bytes[buffer_of(i)] = std::max(buffer_bytes[buffer_of(i)], stage.buffer_bytes);
    }
    for (int64_t bytes : buffer_bytes)
      buffer_offsets_.push_back(worker_bytes_), worker_bytes_ += round_up(bytes, kCacheLine);
    uses_own_memory_ = slicing_.strip && slicing_.workers > 1 && worker_bytes_ <= machine().second_cache;
    scratch_bytes = uses_own_memory_ ? 0 : slicing_.workers * worker_bytes_;
    if (slicing_.strip) {
      implementation += ", in strips";
    } else if (slices() > 1) {
      implementation += ", in slices of " + std::to_string(slicing_.images);
    }
  }

  void pack(const KernelArgs& args) const override {
    for (size_t i = 0; i < links_.size(); ++i) call(*stages_[i].packer, &Kernel::pack, i, args, {});
  }

  void unpack(const void* packed, size_t input, void* to) const override {
    for (size_t i = 0; i < links_.size(); ++i) {
      if (links_[i].has_weights() && links_[i].first_input == static_cast<int64_t>(input))
        stages_[i].packer->unpack(static_cast<const char*>(packed) + stages_[i].packed_offset, 1, to);
    }
  }

  void run(const KernelArgs& args) const override {
    parallel_for(slices() * slicing_.bands, slicing_.workers, [&](int64_t chunk, int worker) {
      char* const scratch = uses_own_memory_ ? memory_of_thread(worker_bytes_)
                                             : static_cast<char*>(args.scratch) + worker * worker_bytes_;
      const auto buffer = [&](size_t link) { return scratch + buffer_offsets_[buffer_of(link)]; };
      const int64_t image = chunk / slicing_.bands * slicing_.images;
      for (const Task& task : bands_[chunk % slicing_.bands]) {
        const Link& link = links_[task.link];
        const auto place = [&](void* data, const TensorDesc& x, int64_t row) {
          return static_cast<char*>(data) + (image * x.strides[0] + row * x.strides[2]) * size_of(x.dtype);
        };
        Places at = {.scratch = scratch};
        at.input = task.link > 0 ? buffer(task.link - 1) : place(args.inputs[0], link.data(), task.input_row);
        if (&link == &links_.back()) {
          at.output = place(args.outputs[0], link.result(), task.output_row);
          if (link.residual >= 0)
            at.residual = place(args.inputs[link.first_input + link.residual - 1],
                                link.spec.inputs[link.residual], task.output_row);
        } else {
          const int64_t row_bytes = link.row_bytes();
          std::memmove(buffer(task.link), buffer(task.link) + task.dropped_rows * row_bytes,
                       task.output_row * row_bytes);
          at.output = buffer(task.link) + task.output_row * row_bytes;
        }
        if (task.kernel) call(*task.kernel, &Kernel::run, task.link, args, at);
      }
    });
  }

 private:
  struct Stage {
    const Kernel* packer = nullptr;
    int64_t packed_offset = 0, buffer_bytes = 0;
  };
  // Rows count from the start of a buffer, or at either end of the chain from that of the image.
  struct Task {
    size_t link;
    const Kernel* kernel;
    int64_t input_row, output_row, dropped_rows;
  };
  struct Places {
    char *input = nullptr, *residual = nullptr, *output = nullptr, *scratch = nullptr;
  };

  int64_t slices() const { return links_[0].data().shape[0] / slicing_.images; }
  // Whole slices are dead once they are read, so two buffers take turns.
  size_t buffer_of(size_t link) const { return slicing_.strip ? link : link % 2; }

  void call(const Kernel& kernel, void (Kernel::*step)(const KernelArgs&) const, size_t index,
            const KernelArgs& args, const Places& at) const {
    const Link& link = links_[index];
    const size_t count = link.spec.inputs.size();
    std::array<void*, kMostInputs> inputs = {at.input};
    std::copy_n(args.inputs.begin() + link.first_input, count - 1, inputs.begin() + 1);
    if (link.residual >= 0) inputs[link.residual] = at.residual;
    void* const output = at.output;
    (kernel.*step)({{inputs.data(), count},
                    {&output, 1},
                    at.scratch,
                    static_cast<char*>(args.packed) + stages_[index].packed_offset});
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
        if (!slicing_.strip) rows = {0, links_[i].high.output};
        wanted[i] = rows;
        fresh[i] = {std::max(rows.begin, held[i].end), rows.end};
        if (i > 0) rows = fresh[i].size() > 0 ? links_[i].input_rows(fresh[i]) : held[i - 1];
      }
      for (size_t i = 0; i < count; ++i) {
        const Link& link = links_[i];
        const Range read = slicing_.strip ? link.input_rows(fresh[i]) : Range{0, link.high.input};
        const int64_t kept = fresh[i].begin - wanted[i].begin;
        tasks.push_back(
            {.link = i,
             .kernel = slicing_.strip && fresh[i].size() == 0 ? nullptr : kernel_for(i, read, fresh[i]),
             .input_row = i > 0 ? 0 : read.begin,
             .output_row = i + 1 < count ? kept : fresh[i].begin,
             .dropped_rows = kept > 0 ? wanted[i].begin - held[i].begin : 0});
        held[i] = wanted[i];
        stages_[i].buffer_bytes =
            std::max(stages_[i].buffer_bytes, slicing_.images * held[i].size() * link.row_bytes());
      }
    }
    return tasks;
  }

  const Kernel* kernel_for(size_t index, Range read, Range written) {
    const Link& link = links_[index];
    KernelPtr& kernel =
        kernels_[{index, read.size(), written.size(), read.begin - written.begin * link.high.stride}];
    if (!kernel) kernel = make_link(link.sliced(slicing_.images, read, written));
    return stages_[index].packer = kernel.get();
  }

  const std::vector<Link> links_;
  const Slicing slicing_;
  std::vector<Stage> stages_ = std::vector<Stage>(links_.size());
  std::map<std::tuple<size_t, int64_t, int64_t, int64_t>, KernelPtr> kernels_;
  std::vector<std::vector<Task>> bands_;
  Ints buffer_offsets_;
  int64_t worker_bytes_ = 0;
  bool uses_own_memory_;
};

// A chain is one block of a network, so that it has few weights and ends where the values are thin. A block
// ends with a pooling, or with the pointwise link after a depthwise one and that link's ghost.
bool may_follow(std::span<const Link> before, const Link& link) {
  const auto is_depthwise = [](const Link& x) { return x.is_depthwise() && x.spec.name != "ghost_conv"; };
  if (link.spec.name == "stem_conv" || before.back().residual >= 0 || before.back().spec.name == "pool")
    return false;
  // A dense window would keep the thin links beside it out of strips.
  if (link.has_dense_window() ? std::ranges::any_of(before, &Link::is_thin)
                              : link.is_thin() && std::ranges::any_of(before, &Link::has_dense_window))
    return false;
  const auto since = before.end() - std::ranges::find_if(before, is_depthwise);
  return since <= 1 || (since == 2 && link.spec.name == "ghost_conv");
}

bool takes(const KernelSpec& spec) {
  if (spec.inputs.at(0).rank() != 4) return false;
  const std::vector<Link> links = read_links(spec);
  if (links.size() > kMostLinks || !std::ranges::all_of(links, suits_chains)) return false;
  for (size_t i = 0; i < links.size(); ++i) {
    const Link& link = links[i];
    if (i > 0 && !may_follow(std::span(links).first(i), link)) return false;
    // One narrow number that rounds the other way moves many after it, so each link is checked by itself.
    if (link.data().dtype != DType::f32 && checks_kernels()) return false;
    // In strips, threads read rows of the data that their neighbours write in the result.
    if (spec[kInPlace] && (link.spec.name != "conv" || link.groups() > 1 || link.data().dtype != DType::f32))
      return false;
  }
  return true;
}

// Thin layers are chained at any size, since the kernel slices each call by itself. Others gain only in a
// large batch.
bool gains(const KernelSpec& spec) {
  const std::vector<Link> links = read_links(spec);
  for (const Link& link : links) {
    if (link.is_pointwise() && link.groups() > 1) return true;
    if (links.size() > 1 && link.is_thin()) return true;
  }
  const int64_t batch = spec.inputs[0].shape[0], ends = spec.inputs[0].size() + links.back().result().size();
  const int64_t between = batch * bytes_between(links) / sizeof(float);
  return links.size() > 1 && batch > 1 && between + ends >= kLargeBatch;
}

CheckPolicy check(const KernelSpec& spec) {
  CheckPolicy policy{.in_float64 = true};
  for (const Link& link : read_links(spec)) {
    policy.terms += link.terms;
    if (link.has_weights()) policy.padded_factors.push_back(link.first_input);
  }
  return policy;
}

int64_t flops(const KernelSpec& spec) {
  int64_t count = 0;
  for (const Link& link : read_links(spec)) count += find_kernel(link.spec.name)->flops(link.spec);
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
