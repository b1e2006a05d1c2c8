#include "cuda/launch.h"

#include <algorithm>
#include <bit>

namespace mxgluon::cuda {
namespace {

// The words of `Schedule` in threads.cuh.
enum Word { kTeamBits, kPass, kPasses, kPartials, kArrivals, kFault, kScheduleWords };
constexpr size_t kMaxWords = 4096 / sizeof(uint64_t);

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t power_above(int64_t n) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n))); }

// Granlund and Montgomery's round-up method. The multiplier's 65th bit is implied.
void append_divisor(std::vector<uint64_t>& words, int64_t value) {
  const auto d = static_cast<uint64_t>(std::max<int64_t>(value, 1));
  const uint64_t shift = std::bit_width(d - 1);
  const auto excess = static_cast<__uint128_t>((uint64_t{1} << shift) - d);
  words.insert(words.end(), {d, static_cast<uint64_t>((excess << 64) / d) + 1, shift});
}

// As many threads as the line has work for, but fewer, which combine sooner, once the GPU is full anyway.
int64_t row_team(int64_t lines, int64_t steps, int64_t resident_threads) {
  int64_t team = std::min<int64_t>(kThreads, power_above(steps));
  while (team > 4 && lines * team >= 2 * resident_threads && (team > 32 || steps < 4 * team)) team /= 2;
  return team;
}

// Lines side by side keep accesses coalesced, and the rest of the block goes along them. With few lines the
// blocks are narrower, so that each line has fewer splits and more threads to add them up.
int64_t column_team(int64_t lines, int64_t steps, int64_t resident_threads) {
  const int64_t side_by_side = std::min<int64_t>(lines >= 256  ? 32
                                                 : lines >= 64 ? 16
                                                               : 8,
                                                 power_above(lines));
  int64_t team = std::min(kThreads / side_by_side, power_above(steps));
  while (team > 1 && lines * team >= 2 * resident_threads && steps < 16 * team) team /= 2;
  return team;
}

}  // namespace

Launch::Launch(Gpu& gpu, const KernelSpec& spec, int64_t splits) : gpu_(gpu) {
  const auto optional = [&](const char* key) { return spec.has(key) ? spec.integer(key) : 0; };
  const std::string &schedule = spec.text("schedule"), &entry = spec.text("entry");
  const Ints& extents = spec.ints("extents");
  const int64_t partial_bytes = optional("partial_bytes"), width = optional("width");

  const auto plan = [&](const std::string& name, int64_t lanes) {
    const auto [function, resident] = gpu.function(spec.text("module"), name);
    Grid grid{function};
    if (schedule == "flat") {
      grid.blocks = divide_up(extents[0] / lanes, kThreads);
      return grid;
    }
    int64_t rounds = extents[1];
    grid.blocks = extents[0];
    if (schedule != "tiles") {
      const bool rows = schedule == "rows";
      const int64_t lines = extents[0] / (rows ? 1 : lanes), steps = extents[1] / (rows ? lanes : 1);
      const int64_t team = (rows ? row_team : column_team)(lines, steps, resident * kThreads);
      grid.team_bits = std::countr_zero(static_cast<uint64_t>(team));
      grid.blocks = divide_up(lines, kThreads / team);
      // A split costs a round trip through memory, which a short line does not repay.
      rounds = steps / team > 8 ? steps / team : 0;
    }
    if (partial_bytes && grid.blocks > 0) {
      const int64_t enough = std::min<int64_t>(resident, 4 * gpu.multiprocessors);
      grid.splits = splits ? splits : std::max<int64_t>(1, std::min(enough / grid.blocks, rounds / 4));
    }
    return grid;
  };
  for (const Attributes& attrs : spec[Key<Records>{"first", kOptional}]) {
    first_ = std::make_unique<Launch>(gpu, KernelSpec{spec.name, spec.inputs, spec.outputs, attrs});
  }
  narrow_ = plan(entry, 1);
  if (width && std::ranges::all_of(spec.ints("multiples"), [&](int64_t n) { return n % width == 0; })) {
    wide_ = plan(entry + "_wide", width);
    for (size_t i : spec.ints("aligned")) {
      const TensorDesc& operand =
          i < spec.inputs.size() ? spec.inputs[i] : spec.outputs[i - spec.inputs.size()];
      alignments_.emplace_back(i, std::min<int64_t>(16, width * size_of(operand.dtype)));
    }
  }
  if (narrow_.blocks > INT32_MAX) throw Error("the array is too large for one launch");

  const int64_t most_splits = std::max(narrow_.splits, wide_.splits);
  if (most_splits > 1) {
    scratch_bytes = most_splits * extents[0] * partial_bytes;
    const int64_t bytes = std::max(narrow_.blocks, wide_.blocks) * sizeof(uint32_t);
    gpu.fill_zero(arrivals_.emplace(gpu, bytes).data(), bytes);
  }
  for (int64_t sorted = 32; sorted < optional("doubling_to"); sorted *= 2) ++passes_;
  numbers_.assign(spec.ints("sizes").begin(), spec.ints("sizes").end());
  for (int64_t divisor : spec.ints("divisors")) append_divisor(numbers_, divisor);
  if (kScheduleWords + spec.inputs.size() + spec.outputs.size() + numbers_.size() > kMaxWords) {
    throw Error("the kernel " + entry + " has too many arguments");
  }
  implementation = wide_.function ? "generated, " + std::to_string(width) + " wide" : "generated";
  if (const int64_t count = (wide_.function ? wide_ : narrow_).splits; count > 1) {
    implementation += ", " + std::to_string(count) + " splits";
  }
}

void Launch::enqueue(const KernelArgs& args, Stream stream) const {
  enqueue_first(args, stream);
  const auto word = [](const volatile void* address) { return reinterpret_cast<uint64_t>(address); };
  std::array<uint64_t, kMaxWords> words;
  uint64_t* const operands = words.data() + kScheduleWords;
  uint64_t* const outputs = std::ranges::transform(args.inputs, operands, word).out;
  std::ranges::copy(numbers_, std::ranges::transform(args.outputs, outputs, word).out);

  const auto is_aligned = [&](const auto& need) { return (operands[need.first] & (need.second - 1)) == 0; };
  const Grid& grid = wide_.function && std::ranges::all_of(alignments_, is_aligned) ? wide_ : narrow_;
  if (grid.blocks == 0) return;
  words[kTeamBits] = grid.team_bits;
  words[kPasses] = passes_;
  words[kPartials] = word(args.scratch);
  words[kArrivals] = arrivals_ ? word(arrivals_->data()) : 0;
  words[kFault] = word(gpu_.fault);

  // See `await_inputs` in machine.cuh.
  CUlaunchAttribute early{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
  const auto blocks = static_cast<unsigned>(grid.blocks), splits = static_cast<unsigned>(grid.splits);
  const CUlaunchConfig config{blocks, splits, 1, kThreads, 1, 1, 0, stream, &early, gpu_.architecture >= 90};
  void* parameters[] = {words.data()};
  for (int64_t pass = 0; pass < passes_; ++pass) {
    words[kPass] = pass;
    driver().cuLaunchKernelEx(&config, grid.function, parameters, nullptr);
  }
}

}  // namespace mxgluon::cuda
