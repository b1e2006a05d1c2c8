// The code of a fused kernel, translated into the steps that compute one tile.
//
// Steps name their operands by slot. The first slots are the tiles of the kernel's inputs and outputs, and
// the rest are registers: dense tiles in a worker's own memory. A dense operand is read or written in place.
// A value that is the same all over a tile is computed on one element, and one that is the same for
// consecutive tiles is computed once for them. A comparison is put off until something reads it, since a
// `where` can make it as it chooses.
#pragma once

#include <array>
#include <vector>

#include "cpu/fused/selections.h"
#include "cpu/fused/tile_loops.h"
#include "cpu/fused/tiling.h"

namespace mxgluon::cpu {

// The inputs are numbered first, and then the instructions. Each output has a result: the number of a value,
// which is stored unless it has a reducer. All reductions are over `axes`.
inline constexpr Key<Records> kCode{"code", kOptional}, kResults{"results", kOptional};
inline constexpr Key<Ints> kAxes{"axes", kOptional};
inline constexpr Key<std::string> kOperation{"op"}, kReducer{"reducer", kOptional};
inline constexpr Key<int64_t> kDType{"dtype"}, kValue{"value"};
inline constexpr Key<Ints> kArguments{"args"};

struct TileStep {
  enum class Kind : uint8_t {
    map,      // out = map(in...), over the tile
    map_one,  // the same on one element
    select,   // out = select(in...), over the tile
    repeat,   // out = the copies of in[0] that a `MapLoop` takes for a repeated operand
    load,     // out = the strided tile at in[0]
    store,    // the strided tile at `out` = in[0], unless they are the same memory
  };
  Kind kind;
  uint8_t repeated = 0;
  int out = 0;
  std::array<int, 4> in = {};
  MapLoop map = nullptr;
  SelectLoop select = nullptr;
  MoveLoop move = nullptr;
  TileStrides strides = {};
};

// A value that is computed straight into an output's tile, unless that is the memory of an unread input.
struct TileAim {
  int value, output, spare_register;  // slots
  std::vector<int> unread;
};

struct TileReduction {
  int value, output;  // slots
  FoldLoop fold;
  FoldLoop merge;  // folds the totals of one chunk into another's
  uint64_t identity;
  MapLoop narrow;  // from totals to the output's dtype
  MoveLoop move;
  TileStrides strides;
};

struct TileProgram {
  TileProgram(const KernelSpec& spec, const Tiling& tiling);

  // A tile runs `steady` unless its predecessor's still hold, then `varying`, the reductions, and `stores`.
  // Nothing but `stores` overwrites an input that is still to be read.
  std::vector<TileStep> steady, varying, stores;
  std::vector<TileAim> aims;
  std::vector<TileReduction> reductions;
  Ints register_offsets;  // in bytes, of each slot after the operands
  int64_t register_bytes = 0;
  int64_t cost = 0;  // per element, in float32 additions
};

}  // namespace mxgluon::cpu
