#include "cpu/product/choice.h"

#include <cstdlib>
#include <sstream>

#include "cpu/kernels.h"

namespace mxgluon::cpu {
namespace {

constexpr std::string_view kTileNames[] = {"paired", "bfloat16", "int8", "none"};

// What pairing saves, as a share of the direct product's cycles.
double saving_of_pairs(double rows, double columns, int64_t depth, bool seals) {
  const Microkernel<float>& paired = paired_microkernels().paired;
  const double vectors = columns / paired.lanes, steps = std::min<int64_t>(depth, 512);
  // A tile is checked, each row of A is scaled, and so is each vector of a B that is not constant. A tile of
  // few rows also waits for B.
  const double cycles =
      steps * std::max(paired.cycles, 5 / rows) + 4 + (25 + steps / 10) / vectors + seals * 6 * steps / rows;
  return 1 - cycles / (steps * gemm_loops<float>().cycles);
}

}  // namespace

bool prefers(Tile tile) {
  const char* setting = std::getenv("MXGLUON_TILES");
  if (!setting || !*setting) return machine().is_zen5 && (tile == Tile::int8 || machine().registers == 32);
  bool is_named = false;
  std::istringstream names(setting);
  for (std::string name; std::getline(names >> std::ws, name, ',');) {
    if (std::ranges::count(kTileNames, name) == 0) {
      throw Error(
          "MXGLUON_TILES must be none, or any of paired, bfloat16 and int8 with commas between, but it is '" +
          std::string(setting) + "'");
    }
    is_named |= name == kTileNames[static_cast<int>(tile)];
  }
  return is_named;
}

bool allows_winograd() {
  const char* setting = std::getenv("MXGLUON_WINOGRAD");
  return !plain_only() && !(setting && std::string_view(setting) == "0");
}

const Microkernel<float>& choose_for_float32(const ProductTraits& traits) {
  constexpr double kLeastSaving = 0.04, kManyRows = 100;
  const auto pays = [&](double rows) {
    return saving_of_pairs(rows, traits.columns, traits.depth, !traits.constant_b) > kLeastSaving;
  };
  if (!traits.of_layer || !allows_winograd() || !prefers(Tile::paired)) return gemm_loops<float>();
  if (pays(traits.rows) && (!traits.constant_b || pays(kManyRows))) return paired_microkernels().paired;
  return traits.constant_b && pays(kManyRows) ? paired_microkernels().direct : gemm_loops<float>();
}

const Microkernel<float>& choose_for_bfloat16() {
  return machine().sums_bfloat16 ? narrow_microkernels().bfloat16 : narrow_microkernels().widened_bfloat16;
}

const Microkernel<float>& choose_for_bytes(bool small_weights) {
  if (plain_only()) return baseline::narrow_microkernels.widened_bytes;
  const NarrowMicrokernels& all = narrow_microkernels();
  return machine().sums_bytes                        ? all.bytes
         : small_weights && all.small_bytes.multiply ? all.small_bytes
                                                     : all.widened_bytes;
}

}  // namespace mxgluon::cpu
