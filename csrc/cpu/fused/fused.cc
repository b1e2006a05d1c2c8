// Elementwise and reduction chains over strided operands, interpreted one tile at a time.
//
// A tile is small enough for a chain's intermediate values to stay in the first-level cache, and large enough
// to repay one indirect call per operation, so memory is crossed once however long the chain is. Threads take
// runs of consecutive tiles. A reduction with few results is also split along its reduced axes, and the parts
// are merged in order, so that the sum does not depend on which thread ran which.
#include <algorithm>
#include <bit>
#include <string>
#include <utility>

#include "cpu/extent.h"
#include "cpu/fused/tile_program.h"
#include "cpu/fused/tiling.h"
#include "cpu/kernels.h"
#include "cpu/work_split.h"

namespace mxgluon::cpu {
namespace {

// A tile of each operand and register is in the cache at once. Beyond this many operands, tiles are halved.
constexpr size_t kFewOperands = 4;
constexpr int64_t kTotalBytes = 8;
constexpr int64_t kStackFrameBytes = 4096;

int64_t aligned(int64_t bytes) { return (bytes + 63) / 64 * 64; }

// In elements, such that this many tiles of float32 fit in the first-level cache.
int64_t tile_size(int64_t tiles) {
  return std::bit_floor<uint64_t>(machine().first_cache) / sizeof(float) / tiles;
}

class Copy final : public Kernel {
 public:
  explicit Copy(const KernelSpec& spec)
      : tiling_(spec, 0, tile_size(2), true),
        move_(find_move(spec.outputs[0].dtype)),
        from_(tiling_.strides(spec.inputs[0])),
        to_(tiling_.strides(spec.outputs[0])),
        split_(tiling_.groups, spec.outputs[0].size() * (std::abs(from_.column) > 1 ? 6 : 2)) {
    implementation = "copy " + std::string(instruction_set());
    const TensorDesc &from = spec.inputs[0], &to = spec.outputs[0];
    for (int64_t axis = 0; axis < to.rank(); ++axis) {
      same_layout_ &= to.shape[axis] == 1 || from.strides[axis] == to.strides[axis];
    }
  }

  void run(const KernelArgs& args) const override {
    if (same_layout_ && args.inputs[0] == args.outputs[0]) return;
    split_.run([&](int64_t begin, int64_t end, int) {
      char* at[2];
      for (Tiling::Cursor cursor(tiling_, args, at, begin);; cursor.advance()) {
        move_(at[1], to_, at[0], from_, cursor.rows(), cursor.columns());
        if (++begin == end) break;
      }
    });
  }

 private:
  Tiling tiling_;
  MoveLoop move_;
  TileStrides from_, to_;
  WorkSplit split_;
  bool same_layout_ = true;
};

class Fused final : public Kernel {
 public:
  Fused(const KernelSpec& spec, uint64_t reduced);
  void run(const KernelArgs& args) const override;

 private:
  // A worker's memory: the address of each slot, the registers, and the totals of the current group.
  struct Frame {
    char** at;
    char* totals;
  };

  Frame open_frame(char* memory) const;
  void run_tiles(const KernelArgs& args, const Frame& frame, int64_t begin, int64_t end) const;
  void fold_tile(const Frame& frame, int64_t rows, int64_t columns) const;
  void write_totals(const Frame& frame, int64_t rows, int64_t columns) const;
  void merge_parts(const KernelArgs& args, Frame frame) const;
  char* totals_of_part(const KernelArgs& args, int64_t part) const {
    return static_cast<char*>(args.scratch) + parts_offset_ + part * totals_bytes_;
  }

  Tiling tiling_;
  TileProgram program_;
  size_t operands_;
  bool empty_;
  WorkSplit split_;
  int64_t parts_per_group_ = 1;
  int64_t totals_per_reduction_, totals_bytes_, table_bytes_, frame_bytes_, parts_offset_;
};

// Channels-last images come from convolutions, whose threads each hold some rows in their own cache. Sharing
// the work in the same way pays at a smaller size than usual, since it spares moving those rows.
int64_t work_of(const KernelSpec& spec, const TileProgram& program) {
  const auto is_image = [](const TensorDesc& x) {
    return x.rank() == 4 && x.strides[1] == 1 && x.strides[3] > 1;
  };
  return spec.outputs[0].size() * (program.cost + 4 * std::ranges::any_of(spec.inputs, is_image));
}

Fused::Fused(const KernelSpec& spec, uint64_t reduced)
    : tiling_(spec, reduced, tile_size(spec.inputs.size() + spec.outputs.size() > kFewOperands ? 16 : 8)),
      program_(spec, tiling_),
      operands_(spec.inputs.size() + spec.outputs.size()),
      empty_(spec.outputs[0].size() == 0),
      split_(tiling_.groups * tiling_.tiles_per_group, work_of(spec, program_)) {
  implementation = plain_only() ? "fused plain" : "fused " + std::string(instruction_set());
  if (tiling_.tiles_per_group > 1) {
    parts_per_group_ = std::clamp<int64_t>(split_.chunks / tiling_.groups, 1, tiling_.tiles_per_group);
    split_ = WorkSplit(tiling_.groups * parts_per_group_, work_of(spec, program_));
  }
  totals_per_reduction_ =
      (tiling_.rows.reduced ? 1 : tiling_.rows.block) * (tiling_.columns.reduced ? 1 : tiling_.columns.block);
  totals_bytes_ = aligned(std::ssize(program_.reductions) * totals_per_reduction_ * kTotalBytes);
  table_bytes_ =
      aligned(static_cast<int64_t>((operands_ + program_.register_offsets.size()) * sizeof(char*)));
  // The totals are followed by as much room again, in which they are narrowed to the output's dtype.
  frame_bytes_ = table_bytes_ + program_.register_bytes + 2 * totals_bytes_;
  parts_offset_ = frame_bytes_ > kStackFrameBytes ? frame_bytes_ * split_.workers : 0;
  scratch_bytes =
      parts_offset_ + (parts_per_group_ > 1 ? tiling_.groups * parts_per_group_ * totals_bytes_ : 0);
}

Fused::Frame Fused::open_frame(char* memory) const {
  const Frame frame{reinterpret_cast<char**>(memory), memory + table_bytes_ + program_.register_bytes};
  char** slot = frame.at + operands_;
  for (int64_t offset : program_.register_offsets) *slot++ = memory + table_bytes_ + offset;
  return frame;
}

void Fused::run(const KernelArgs& args) const {
  const auto with_frame = [&](int worker, auto&& body) {
    // Small kernels ask for no scratch, so that an eager call needs no arena.
    alignas(64) char stack[kStackFrameBytes];
    body(open_frame(parts_offset_ ? static_cast<char*>(args.scratch) + worker * frame_bytes_ : stack));
  };
  const int64_t tiles = tiling_.tiles_per_group;
  split_.run([&](int64_t begin, int64_t end, int worker) {
    with_frame(worker, [&](Frame frame) {
      if (parts_per_group_ == 1) return run_tiles(args, frame, begin * tiles, end * tiles);
      for (int64_t part = begin; part < end; ++part) {
        frame.totals = totals_of_part(args, part);
        run_tiles(args, frame, part * tiles / parts_per_group_, (part + 1) * tiles / parts_per_group_);
      }
    });
  });
  if (parts_per_group_ > 1) with_frame(0, [&](const Frame& frame) { merge_parts(args, frame); });
}

inline void run_steps(const std::vector<TileStep>& steps, char* const* at, int64_t rows, int64_t columns) {
  using Kind = TileStep::Kind;
  const int64_t count = rows * columns;
  for (const TileStep& step : steps) {
    char *out = at[step.out], *first = at[step.in[0]];
    if (step.kind <= Kind::map_one) {
      step.map(out, first, at[step.in[1]], at[step.in[2]], step.kind == Kind::map ? count : 1, step.repeated);
    } else if (step.kind == Kind::select) {
      step.select(out, first, at[step.in[1]], at[step.in[2]], at[step.in[3]], count, step.repeated);
    } else if (step.kind == Kind::repeat) {
      step.move(out, {0, 1}, first, {0, 0}, 1, kRepeats);
    } else if (step.kind == Kind::load) {
      step.move(out, {columns, 1}, first, step.strides, rows, columns);
    } else if (out != first) {
      step.move(out, step.strides, first, {columns, 1}, rows, columns);
    }
  }
}

void Fused::run_tiles(const KernelArgs& args, const Frame& frame, int64_t begin, int64_t end) const {
  char** at = frame.at;
  Tiling::Cursor cursor(tiling_, args, at, begin);
  const bool reduces = !program_.reductions.empty();
  int64_t steady_columns = 0, folded = 0;
  for (int64_t tile = begin;;) {
    const int64_t rows = cursor.rows(), columns = cursor.columns();
    for (size_t i = 0; folded == 0 && i < program_.reductions.size(); ++i) {
      std::fill_n(reinterpret_cast<uint64_t*>(frame.totals) + i * totals_per_reduction_,
                  totals_per_reduction_, program_.reductions[i].identity);
    }
    if (!empty_) {
      for (const TileAim& aim : program_.aims) {
        bool safe = true;
        for (int input : aim.unread) safe &= at[input] != at[aim.output];
        at[aim.value] = at[safe ? aim.output : aim.spare_register];
      }
      if (columns != steady_columns) run_steps(program_.steady, at, rows, columns);
      run_steps(program_.varying, at, rows, columns);
      if (reduces) fold_tile(frame, rows, columns);
      run_steps(program_.stores, at, rows, columns);
    }
    if (reduces && ++folded == tiling_.tiles_per_group) {
      write_totals(frame, rows, columns);
      folded = 0;
    }
    if (++tile == end) return;
    steady_columns = cursor.advance() ? columns : 0;
  }
}

void Fused::fold_tile(const Frame& frame, int64_t rows, int64_t columns) const {
  // With both sides reduced, or neither, the tile is as good as one long row.
  if (tiling_.rows.reduced == tiling_.columns.reduced) columns *= std::exchange(rows, 1);
  char* totals = frame.totals;
  for (const TileReduction& reduction : program_.reductions) {
    reduction.fold(totals, frame.at[reduction.value], rows, columns);
    totals += totals_per_reduction_ * kTotalBytes;
  }
}

void Fused::write_totals(const Frame& frame, int64_t rows, int64_t columns) const {
  if (tiling_.rows.reduced) rows = 1;
  if (tiling_.columns.reduced) columns = 1;
  char *totals = frame.totals, *narrowed = frame.totals + totals_bytes_;
  for (const TileReduction& reduction : program_.reductions) {
    reduction.narrow(narrowed, totals, nullptr, nullptr, rows * columns, 0);
    reduction.move(frame.at[reduction.output], reduction.strides, narrowed, {columns, 1}, rows, columns);
    totals += totals_per_reduction_ * kTotalBytes;
  }
}

void Fused::merge_parts(const KernelArgs& args, Frame frame) const {
  for (int64_t group = 0; group < tiling_.groups; ++group) {
    const int64_t first = group * parts_per_group_;
    std::copy_n(totals_of_part(args, first), totals_bytes_, frame.totals);
    for (int64_t part = first + 1; part < first + parts_per_group_; ++part) {
      int64_t offset = 0;
      for (const TileReduction& reduction : program_.reductions) {
        reduction.merge(frame.totals + offset, totals_of_part(args, part) + offset, 1, totals_per_reduction_);
        offset += totals_per_reduction_ * kTotalBytes;
      }
    }
    const Tiling::Cursor cursor(tiling_, args, frame.at, group * tiling_.tiles_per_group);
    write_totals(frame, cursor.rows(), cursor.columns());
  }
}

void check_operands(const KernelSpec& spec) {
  if (spec.outputs.empty() || spec[kResults].size() != spec.outputs.size()) {
    throw Error("the fused kernel needs outputs, and one result for each");
  }
  const Ints& shape = spec.outputs[0].shape;
  if (shape.size() > kMaxRank) {
    throw Error("arrays may have at most " + std::to_string(kMaxRank) + " axes, but one has " +
                std::to_string(shape.size()));
  }
  const auto fits = [&](const TensorDesc& x) { return x.shape == shape && x.strides.size() == shape.size(); };
  if (!std::ranges::all_of(spec.inputs, fits) || !std::ranges::all_of(spec.outputs, fits)) {
    throw Error("the operands of the fused kernel must all have one shape");
  }
}

int64_t count_reductions(const KernelSpec& spec) {
  return std::ranges::count_if(spec[kResults], [](const Attributes& x) { return !x[kReducer].empty(); });
}

// The instructions that do one of `operations`.
int64_t count_of(const KernelSpec& spec, std::initializer_list<std::string_view> operations) {
  return std::ranges::count_if(
      spec[kCode], [&](const Attributes& x) { return std::ranges::count(operations, x[kOperation]) > 0; });
}

KernelPtr make_fused(const KernelSpec& spec) {
  check_operands(spec);
  if (count_reductions(spec) == 0) {
    const bool copies = spec[kCode].empty() && spec.inputs.size() == 1 && spec.outputs.size() == 1 &&
                        spec[kResults][0][kValue] == 0 && spec.inputs[0].dtype == spec.outputs[0].dtype;
    if (copies) return std::make_unique<Copy>(spec);
    return std::make_unique<Fused>(spec, 0);
  }
  uint64_t reduced = 0;
  for (int64_t axis : spec[kAxes]) {
    if (axis < 0 || axis >= spec.outputs[0].rank()) {
      throw Error("the fused kernel cannot reduce axis " + std::to_string(axis) + " of " +
                  std::to_string(spec.outputs[0].rank()));
    }
    reduced |= uint64_t{1} << axis;
  }
  return std::make_unique<Fused>(spec, reduced);
}

CheckPolicy check(const KernelSpec& spec) {
  int64_t terms = 1;
  for (const TensorDesc& y : spec.outputs)
    terms = std::max(terms, y.size() / std::max<int64_t>(Extent(y, true).count, 1));
  // Their SIMD forms round otherwise than the C library's, and what follows may subtract the rest away.
  const bool approximates =
      count_of(spec, {"exp",    "expm1",  "log",     "log2", "log10", "log1p", "pow",  "sigmoid", "erf",
                      "erfinv", "lgamma", "digamma", "sin",  "cos",   "tan",   "asin", "acos",    "atan",
                      "atan2",  "sinh",   "cosh",    "tanh", "asinh", "acosh", "atanh"});
  return {.terms = terms, .approximates = approximates, .keeps_kind = true};
}

int64_t flops(const KernelSpec& spec) {
  const int64_t arithmetic = std::ssize(spec[kCode]) - count_of(spec, {"cast", "where"});
  return spec.outputs[0].size() * (arithmetic + count_reductions(spec));
}

const Registration kRow{{.name = "fused",
                         .attributes = {kCode, kResults, kAxes},
                         .make = make_fused,
                         .check = check,
                         .flops = flops}};

}  // namespace
}  // namespace mxgluon::cpu
