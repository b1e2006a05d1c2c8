// The inner loops of convolution and matrix products, built once per instruction set.
#pragma once

#include <cstdint>

#include "cpu/isa.h"
#include "cpu/product/activation.h"

namespace mxgluon::cpu {

// The rows of a usual tile of the output, on every instruction set.
inline constexpr int kTileRows = 6;
// And the most columns.
inline constexpr int kWidestPanel = 64;

inline constexpr int kCacheLine = 64;

// Rows of memory. The width and the stride are in bytes.
struct Region {
  const void* data = nullptr;
  int64_t rows = 0, width = 0, stride = 0;
};

// (sum + shift) * scale + bias, with one of each for every channel of a result. Any of them may be null. The
// shift comes first so that BatchNorm can subtract a large mean before anything is rounded.
template <class T>
struct Channelwise {
  const T *shift = nullptr, *scale = nullptr, *bias = nullptr;

  // Forced inline, since files that are built for wide instruction sets call it too.
  [[gnu::always_inline]] Channelwise from(int64_t channel) const {
    return {shift ? shift + channel : nullptr, scale ? scale + channel : nullptr,
            bias ? bias + channel : nullptr};
  }
};

// How a result or an addend lies in memory: as the product's own type, or narrower than float32. Codes are
// uint8, rounded half to even and saturated at 0 and 255.
enum class Storage : uint8_t { plain, bfloat16, codes };

// An addend of codes counts as `code * addend_scale`, and a result is stored as `y * scale + zero`.
struct Coding {
  float addend_scale = 1, scale = 1, zero = 0;
  // Unless this scale is zero, what `Channelwise` makes of an integer sum is first rounded to a code, and
  // counts as `code * inner_scale + inner_offset`. The depth must then be one block.
  float inner_scale = 0, inner_offset = 0;
};

// For codes with a scale and a zero point in each row of A, and a result of float32. An integer sum then
// becomes `(sum + zero * shift) * scale` before the channel's scale, where `shift` is the channel's.
struct Rowwise {
  const float* scale = nullptr;
  const uint8_t* zero = nullptr;  // or null

  [[gnu::always_inline]] Rowwise from(int64_t row) const {
    return {scale ? scale + row : nullptr, zero ? zero + row : nullptr};
  }
};

// out = activation(channelwise(a * b) + addend), for operands that fit the cache. Strides are in elements.
//
// Narrow operands travel as `float`, which then stands for a word of two or four numbers that are neighbours
// along the depth. Only a microkernel looks inside a word, so every driver serves every precision.
template <class T>
struct Product {
  int64_t rows, columns, depth = 0;
  // Row-major; or given the tables, its element (i, k) is at `a_rows[i] + a_columns[k]`.
  const T* a = nullptr;
  int64_t a_stride = 0;
  const int64_t *a_rows = nullptr, *a_columns = nullptr;
  bool a_is_far = false;  // not likely to be in the cache
  // In panels of `panel` columns, readable up to a whole number of vectors. A `b_stride` of zero says that
  // each panel is dense at its own width.
  const T* b = nullptr;
  int64_t b_stride = 0, panel_stride = 0;
  void* out = nullptr;
  const int64_t* row_offsets = nullptr;  // of each row of `out`
  Channelwise<T> channelwise = {};
  const void* addend = nullptr;  // or null, or `out` itself
  Activation activation = Activation::none;
  // Memory to bring into the cache meanwhile.
  Region upcoming[2] = {};
  const int64_t* addend_offsets = nullptr;  // if they are not `row_offsets`
  Storage storage = Storage::plain, addend_storage = Storage::plain;
  Coding coding = {};
  const T* prepared_a = nullptr;  // as `Microkernel::prepare` left it
  Rowwise rowwise = {};
};

// How the tiles of a product are computed. `product/choice.h` picks one.
template <class T>
struct Microkernel {
  const char* name;
  const char* format;  // of packed B, which microkernels of one format can share
  int64_t lanes;       // elements in a vector
  int64_t panel;       // columns of a panel of B
  int64_t rows;        // of a tile
  double cycles;       // for one element of the depth, one row and one vector
  void (*multiply)(const Product<T>&);

  // If B is more than a copy: each panel of a block is followed by so many rows, and `seal` turns it from
  // the copy into its final form. If `lossless`, `unseal` can give the copy's columns back bit for bit.
  int64_t extra_rows = 0;
  void (*seal)(T* panel, int64_t depth, int64_t width, bool lossless) = nullptr;
  void (*unseal)(const T* column, int64_t depth, int64_t width, T* to) = nullptr;

  // If A is not read as it is: this copies a row-major block of it, once for all the columns.
  void (*prepare)(const T* a, int64_t stride, int64_t rows, int64_t depth, T* to) = nullptr;
  int64_t (*prepared_size)(int64_t rows, int64_t depth) = nullptr;

  // If B is narrower than A: a column holds `group_bytes` for each `group` steps of the depth.
  int64_t group = 1, group_bytes = sizeof(T);

  // The rows of a packed panel.
  [[gnu::always_inline]] int64_t height(int64_t depth) const {
    constexpr int64_t kSize = sizeof(T);
    if (group == 1) return depth + extra_rows;
    return ((depth + group - 1) / group * group_bytes + kSize - 1) / kSize + extra_rows;
  }
};

// The direct microkernel of a type, and the loops that move its operands.
template <class T>
struct GemmLoops : Microkernel<T> {
  // From any strides to row-major.
  void (*copy_matrix)(const T* from, int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns,
                      T* to, int64_t to_stride);
  void (*clear_matrix)(int64_t rows, int64_t columns, T* to, int64_t to_stride);
  void (*activate)(T* data, int64_t count, Activation);
};

struct LinearLoops {
  GemmLoops<float> f32;
  GemmLoops<double> f64;
  GemmLoops<int32_t> i32;
  GemmLoops<int64_t> i64;
  // A clamp on the bits of bfloat16 numbers.
  void (*clamp_bfloat16)(int16_t* data, int64_t count, Activation);
  void (*widen)(const uint16_t* from, int64_t count, float* to);
  void (*narrow)(const float* from, int64_t count, uint16_t* to);
  // The epilogue alone, for rows of float32 sums that it may overwrite, readable up to whole vectors.
  void (*finish)(const Product<float>&, float* sums, int64_t stride);
  // Copies a matrix of bfloat16 numbers to row-major words, each of which holds two rows of one column.
  void (*pair_rows)(const uint16_t* from, int64_t stride, int64_t rows, int64_t columns, float* to,
                    int64_t to_stride);
};

MXGLUON_PER_ISA(LinearLoops, linear_loops)

// Float32 on columns that are scaled to a like size: see simd/paired.cc.
struct PairedMicrokernels {
  Microkernel<float> paired, direct;
};

MXGLUON_PER_ISA(PairedMicrokernels, paired_microkernels)

// See simd/narrow.cc. Those that need an instruction which the build lacks have no `multiply`.
struct NarrowMicrokernels {
  Microkernel<float> bfloat16, widened_bfloat16;
  Microkernel<float> bytes, small_bytes, widened_bytes;  // uint8 by int8, which for the second is within ±64
  Microkernel<float> shorts;
};

MXGLUON_PER_ISA(NarrowMicrokernels, narrow_microkernels)

}  // namespace mxgluon::cpu
