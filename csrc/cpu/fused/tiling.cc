#include "cpu/fused/tiling.h"

#include <cstdlib>

namespace mxgluon::cpu {
namespace {

using Side = Tiling::Side;

// From this length on, a row by itself repays the cost of interpreting a tile.
constexpr int64_t kLongRow = 192;
// A copy has nothing to interpret, and gains more from writing in order.
constexpr int64_t kLongCopy = 32;
// The side of a transposing tile: two cache lines of float32.
constexpr int64_t kSquareSide = 32;

// The first operand for which `test` holds, outputs first, or null.
template <class Test>
const TensorDesc* find_operand(const KernelSpec& spec, Test test) {
  for (const auto* operands : {&spec.outputs, &spec.inputs}) {
    for (const TensorDesc& operand : *operands) {
      if (test(operand)) return &operand;
    }
  }
  return nullptr;
}

// Innermost first. The first operand that moves along both of two axes decides their order. In a reduction
// the inputs decide, as they are the larger.
void sort_by_stride(const KernelSpec& spec, bool reduces, std::span<Side> sides) {
  const auto verdict = [&](const Side& a, const Side& b) -> int64_t {
    for (const auto* operands :
         {reduces ? &spec.inputs : &spec.outputs, reduces ? &spec.outputs : &spec.inputs}) {
      for (const TensorDesc& operand : *operands) {
        const int64_t first = std::abs(operand.strides[a.axis]), second = std::abs(operand.strides[b.axis]);
        if (first && second && first != second) return first - second;
      }
    }
    return 0;
  };
  // Broadcasting leaves some pairs without an order, which rules out the library's sorts.
  for (size_t next = 1; next < sides.size(); ++next) {
    size_t place = next;
    for (size_t other = next; other-- > 0;) {
      const int64_t order = verdict(sides[next], sides[other]);
      if (order > 0) break;
      if (order < 0) place = other;
    }
    std::rotate(sides.begin() + place, sides.begin() + next, sides.begin() + next + 1);
  }
}

std::span<Side> merge_neighbours(const KernelSpec& spec, std::span<Side> sides) {
  size_t kept = 0;
  for (const Side& outer : sides) {
    Side& inner = sides[kept ? kept - 1 : 0];
    const auto has_gap = [&](const TensorDesc& x) {
      return x.strides[outer.axis] != x.strides[inner.axis] * inner.extent;
    };
    if (kept && inner.reduced == outer.reduced && !find_operand(spec, has_gap)) {
      inner.extent *= outer.extent;
    } else {
      sides[kept++] = outer;
    }
  }
  return sides.first(kept);
}

// Moves the side for the tile's rows to second place, and sets the blocks of the first two.
void shape_tile(const KernelSpec& spec, std::span<Side> sides, int64_t tile_size, bool copies) {
  Side& columns = sides[0];
  columns.block = std::min(columns.extent, tile_size);
  if (sides.size() == 1) return;
  const auto outer = sides.subspan(1);
  auto chosen = std::ranges::find_if(outer, [&](const Side& side) {
    return find_operand(spec, [&](const TensorDesc& x) {
      return std::abs(x.strides[side.axis]) == 1 && std::abs(x.strides[columns.axis]) > 1;
    });
  });
  const bool transposes = chosen != outer.end();
  if (!transposes) {
    const int64_t least = copies ? kLongCopy : kLongRow;
    chosen =
        std::ranges::find_if(outer, [&](const Side& side) { return side.extent * columns.extent >= least; });
    if (chosen == outer.end()) chosen = std::ranges::max_element(outer, {}, &Side::extent);
  }
  std::rotate(outer.begin(), chosen, chosen + 1);
  Side& rows = sides[1];
  if (transposes) {
    columns.block =
        std::min(columns.extent, std::max(kSquareSide, tile_size / std::min(rows.extent, kSquareSide)));
  } else if (rows.reduced && !columns.reduced && columns.extent > tile_size) {
    // Consecutive tiles lie a whole row apart, and the prefetcher needs longer runs than one tile's.
    columns.block = std::min(columns.extent, 4 * tile_size);
  } else if (columns.extent >= kLongRow && !copies) {
    // Several rows would have to be gathered, where one can be used in place.
    const auto has_gap = [&](const TensorDesc& x) {
      return x.strides[rows.axis] != 0 && x.strides[rows.axis] != columns.extent;
    };
    if (std::ranges::any_of(spec.inputs, has_gap)) return;
    if (!columns.reduced && std::ranges::any_of(spec.outputs, has_gap)) return;
  }
  rows.block = std::clamp<int64_t>(tile_size / columns.block, 1, rows.extent);
}

}  // namespace

Tiling::Tiling(const KernelSpec& spec, uint64_t reduced, int64_t tile_size, bool copies)
    : operands_(spec.inputs.size() + spec.outputs.size()) {
  const Ints& shape = spec.outputs[0].shape;
  std::array<Side, kMaxRank> storage;
  size_t count = 0;
  for (int axis = static_cast<int>(shape.size()); axis-- > 0;) {
    const Side side{.extent = shape[axis], .reduced = (reduced >> axis & 1) != 0, .axis = axis};
    if (side.extent > 1) storage[count++] = side;
    if (side.extent == 0 && !side.reduced) groups = 0;
  }
  if (count == 0 || groups == 0) return;
  sort_by_stride(spec, reduced != 0, {storage.data(), count});
  const std::span<Side> sides = merge_neighbours(spec, {storage.data(), count});
  shape_tile(spec, sides, tile_size, copies);
  for (bool wanted : {true, false}) {
    for (Side& side : sides) {
      if (side.reduced == wanted && side.extent > side.block) add_loop(spec, side);
    }
  }
  columns = sides[0];
  if (sides.size() > 1) rows = sides[1];
}

void Tiling::add_loop(const KernelSpec& spec, Side& side) {
  side.loop = static_cast<int>(counts_.size());
  if (side.loop == 0) innermost_axis_ = side.axis;
  for (const auto* operands : {&spec.inputs, &spec.outputs}) {
    for (const TensorDesc& operand : *operands) {
      const int64_t step = operand.strides[side.axis] * side.block * size_of(operand.dtype);
      int64_t rewind = 0;
      for (size_t loop = 0; loop < counts_.size(); ++loop) {
        rewind += (counts_[loop] - 1) * steps_[loop * operands_ + steps_.size() % operands_];
      }
      steps_.push_back(step);
      jumps_.push_back(step - rewind);
    }
  }
  counts_.push_back((side.extent + side.block - 1) / side.block);
  (side.reduced ? tiles_per_group : groups) *= counts_.back();
}

TileStrides Tiling::strides(const TensorDesc& operand) const {
  return {rows.block > 1 ? operand.strides[rows.axis] : 0,
          columns.block > 1 ? operand.strides[columns.axis] : 0};
}

bool Tiling::is_dense(const TensorDesc& operand) const {
  const auto [row, column] = strides(operand);
  return (columns.block == 1 || column == 1) &&
         (rows.block == 1 || (row == columns.extent && columns.loop < 0));
}

bool Tiling::is_steady(const TensorDesc& operand) const {
  return innermost_axis_ >= 0 && operand.strides[innermost_axis_] == 0;
}

}  // namespace mxgluon::cpu
