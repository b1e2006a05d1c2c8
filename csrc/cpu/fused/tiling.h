// Cuts the loop nest of a fused kernel into tiles, and walks them.
//
// Axes are sorted by stride and merged where every operand allows it. A tile spans two of them. Its columns
// run along the innermost. Its rows run along the next, so that short rows still fill a tile, or along the
// axis that is innermost for a transposed operand, so that both sides use whole cache lines. The loops over
// tiles have the reduced axes innermost: the tiles that feed the same results, a group, are consecutive.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "cpu/fused/tile_loops.h"
#include "runtime/programs/kernel.h"

namespace mxgluon::cpu {

inline constexpr int kMaxRank = 32;

class Tiling {
 public:
  struct Side {
    int64_t extent = 1, block = 1;
    bool reduced = false;
    int axis = -1;  // whose strides step along it, or -1 for a side of length one
    int loop = -1;  // that counts its blocks, or -1 when one block covers it
  };

  // Bit i of `reduced` marks axis i. A reduced axis of length zero is walked as if its length were one.
  Tiling(const KernelSpec& spec, uint64_t reduced, int64_t tile_size, bool copies = false);

  Side rows, columns;
  int64_t groups = 1, tiles_per_group = 1;

  int64_t tile_size() const { return rows.block * columns.block; }
  TileStrides strides(const TensorDesc& operand) const;
  // Whether each tile of the operand is one run of memory, in row-major order.
  bool is_dense(const TensorDesc& operand) const;
  // Whether the operand's tile stays the same while only the innermost loop advances.
  bool is_steady(const TensorDesc& operand) const;

  // A position among the tiles. It keeps the address of each operand's tile, inputs first, in `addresses`.
  class Cursor {
   public:
    Cursor(const Tiling& tiling, const KernelArgs& args, char** addresses, int64_t tile);

    int64_t rows() const { return length(tiling_.rows); }
    int64_t columns() const { return length(tiling_.columns); }

    // Moves to the next tile, which must exist, and tells whether only the innermost loop advanced.
    bool advance() {
      size_t loop = 0;
      while (++counters_[loop] == tiling_.counts_[loop]) counters_[loop++] = 0;
      const int64_t* jumps = &tiling_.jumps_[loop * tiling_.operands_];
      for (size_t i = 0; i < tiling_.operands_; ++i) addresses_[i] += jumps[i];
      return loop == 0;
    }

   private:
    int64_t length(const Side& side) const {
      return side.loop < 0 ? side.block
                           : std::min(side.block, side.extent - counters_[side.loop] * side.block);
    }

    const Tiling& tiling_;
    char** addresses_;
    std::array<int64_t, kMaxRank> counters_;
  };

 private:
  void add_loop(const KernelSpec& spec, Side& side);

  size_t operands_;
  int innermost_axis_ = -1;
  Ints counts_;  // of each loop over tiles, innermost first
  // In bytes, for each loop and operand: one step, and one step while the loops inside it start again.
  Ints steps_, jumps_;
};

inline Tiling::Cursor::Cursor(const Tiling& tiling, const KernelArgs& args, char** addresses, int64_t tile)
    : tiling_(tiling), addresses_(addresses) {
  for (void* input : args.inputs) *addresses++ = static_cast<char*>(input);
  for (void* output : args.outputs) *addresses++ = static_cast<char*>(output);
  for (size_t loop = 0; loop < tiling.counts_.size(); ++loop) {
    counters_[loop] = tile % tiling.counts_[loop];
    tile /= tiling.counts_[loop];
    for (size_t i = 0; i < tiling.operands_; ++i) {
      addresses_[i] += counters_[loop] * tiling.steps_[loop * tiling.operands_ + i];
    }
  }
}

}  // namespace mxgluon::cpu
