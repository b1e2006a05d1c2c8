// The table that picks a product's microkernel from its operands and the machine.
//
// A kind of tile is the default only on processors where it was measured to be faster than what it replaces:
// the direct tile for "paired", and oneDNN for "bfloat16" and "int8". MXGLUON_TILES names the kinds to use
// instead, on any processor.
#pragma once

#include "cpu/product/words.h"

namespace mxgluon::cpu {

enum class Tile { paired, bfloat16, int8 };
bool prefers(Tile);

// Whether layers may use Winograd's convolution and his paired product, which are not exact on exact inputs.
// MXGLUON_WINOGRAD=0 and `plain_only` turn both off.
bool allows_winograd();

struct ProductTraits {
  int64_t rows, columns, depth;
  bool constant_b;
  bool of_layer = false;       // so that it need not be exact
  bool small_weights = false;  // int8 within ±64
};

// The format of a constant B never depends on the rows, so all plans can share it.
const Microkernel<float>& choose_for_float32(const ProductTraits&);
const Microkernel<float>& choose_for_bfloat16();
const Microkernel<float>& choose_for_bytes(bool small_weights);

template <class Number>
const Microkernel<WordOf<Number>>& choose_microkernel(const ProductTraits& traits) {
  if constexpr (std::is_same_v<Number, float>) {
    return choose_for_float32(traits);
  } else if constexpr (std::is_same_v<Number, uint16_t>) {
    return choose_for_bfloat16();
  } else if constexpr (std::is_same_v<Number, uint8_t>) {
    return choose_for_bytes(traits.small_weights);
  } else {
    return gemm_loops<Number>();
  }
}

}  // namespace mxgluon::cpu
