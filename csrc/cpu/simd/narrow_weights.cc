// The tiles for narrow weights, whose panels are laid out in product/narrow_weights.h.
//
// A is prepared as [tile][group][row], in items that each hold one group of one row. A tile is some rows by
// one panel. All tiles of a pair of panels run before those of the next pair, so weights come from memory in
// one pass, evenly prefetched, however few the rows are.
#include "cpu/product/narrow_weights.h"

#include "cpu/simd/storage.h"
#include "cpu/simd/word_steps.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

constexpr int kVectors = 2, kColumns = kVectors * kLanes;
// So few rows make one tile even if it is short of registers, since they wait on memory.
constexpr int kMostRows = kVectorRegisters == 32 ? 8 : 6;
constexpr int kGroupVectors = kWeightGroup / kLanes;
// How many bytes ahead of a single tile its weights are prefetched.
constexpr int64_t kLead = 8192;

// The weights to prefetch. An integer, since it may run past their end.
struct Stream {
  uintptr_t next, step;

  // A tile calls this for each `Vectors` that it reads.
  template <int Vectors>
  void advance() {
    for (size_t at = 0; at < Vectors * sizeof(Vec); at += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const void*>(next + at), 0, 2);
    next += Vectors * step;
    asm("" : "+r"(next));
  }
};

VecBits broadcast(const float* word) { return read<uint32_t>(word) - VecBits{}; }

// Of a tile's sums, which are counted along its rows.
float* place_of(int sum, float* out) {
  return out + sum / kVectors * kPanel<float> + sum % kVectors * kLanes;
}

// A format has, for each group, `kBytes` in a column and `kItem` words in a row. `encode` makes up to
// `kLanes` items. `sum` computes a tile, which is best with `kRows`.

// A word of weights takes one step with a word of rounded activations or, widened, two with float32 ones.
template <class Step, bool Rounds>
struct Halves {
  static constexpr int kWords = kWeightGroup / 2, kBytes = 4 * kWords, kItem = kWords * Step::kPhases;
  static constexpr int kRows = kMostRows;

  static void encode(const float* const* groups, int count, float* to) {
    for (int i = 0; i < count; ++i, to += kItem) {
      uint16_t widening[kWeightGroup];
      uint16_t* const halves = Step::kPhases == 1 ? reinterpret_cast<uint16_t*>(to) : widening;
      for (int k = 0; k < kWeightGroup; k += kLanes) {
        if (Rounds) store_as(halves + k, load(groups[i] + k));
        if (Step::kPhases == 2) store(to + k, Rounds ? load_as(halves + k) : load(groups[i] + k));
      }
    }
  }

  template <int Rows>
  static void sum(const float* a, const float* b, int64_t groups, Stream& shared, float* out) {
    Stream stream = shared;
    Vec sums[Rows * kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < Rows * kVectors; ++i) sums[i] = Vec{};
    for (; groups > 0; --groups, a += Rows * kItem, b += kWords * kColumns) {
#pragma GCC unroll 32
      for (int step = 0; step < kItem; ++step) {
        if (step % Step::kPhases == 0) stream.advance<kVectors>();
        const float* const words = b + step / Step::kPhases * kColumns;
        const Vec left = Step::of_b(load(words), step % Step::kPhases),
                  right = Step::of_b(load(words + kLanes), step % Step::kPhases);
#pragma GCC unroll 8
        for (int row = 0; row < Rows; ++row) {
          const Vec x = splat(a[row * kItem + step]);
          Step::add(sums[2 * row], x, left), Step::add(sums[2 * row + 1], x, right);
        }
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < Rows * kVectors; ++i) store(place_of(i, out), sums[i]);
    shared = stream;
  }
};

// The steps on integers. `add` takes unsigned weights, less `kLoses`, and signed activations, each a
// `Number`. A group's sum begins as `start(offset)` and is worth `end(sum, offset)`.
template <class Base, class Element>
struct WholeSums : Base {
  using Number = Element;
  static constexpr int kLoses = 0;
  static VecBits start(VecBits offset) { return offset; }
  static VecBits end(VecBits sum, VecBits) { return sum; }
};

using ShortSums = WholeSums<Shorts, int16_t>;

#if defined(__AVX512F__)
using ByteSums = WholeSums<Bytes, int8_t>;
#elif defined(__aarch64__)
struct ByteSums : WholeSums<Bytes, int8_t> {
  static constexpr int kLoses = 128;
};
#endif

#if defined(__AVX2__)
// A group's products with four-bit weights add up within 16 bits.
struct NibbleSums : WholeSums<IntegerStep, int8_t> {
  static VecBits start(VecBits) { return VecBits{}; }
  static void add(VecBits& sum, VecBits weights, VecBits a) {
    sum = VecBits(VecShort(sum) + VecShort(SmallBytes::pairs(weights, a)));
    asm("" : "+v"(sum));
  }
  static VecBits end(VecBits sum, VecBits offset) { return SmallBytes::add_pairs(offset, sum), offset; }
};
#else
using NibbleSums = ShortSums;
#endif

// Lane `i` of the result combines all the lanes of `x[i]`. It overwrites `x`.
template <int Count = kLanes>
[[gnu::always_inline]] inline VecInt fold_each(VecInt* x, auto combine) {
  if constexpr (Count == 1) {
    return x[0];
  } else {
    [&]<int... I>(std::integer_sequence<int, I...>) {
#pragma GCC unroll 8
      for (int i = 0; i < Count / 2; ++i) {
        const VecInt a = x[2 * i], b = x[2 * i + 1];
        x[i] = combine(__builtin_shufflevector(a, b, 2 * I...), __builtin_shufflevector(a, b, 2 * I + 1 ...));
      }
    }(std::make_integer_sequence<int, kLanes>{});
    return fold_each<Count / 2>(x, combine);
  }
}

template <class Scale>
Vec scales_at(const float* words, int vector) {
  return load_as(reinterpret_cast<const Scale*>(words) + vector * kLanes);
}

// An item is a group's codes, its scale, and what its sums must add to undo the weights' offset. Each phase
// masks one field out of every number in a word of weights, and activations are ordered to match.
template <class Step, int Bits, class Scale>
struct Codes {
  using Number = Step::Number;
  static constexpr int kInWord = 4 / sizeof(Number), kPhases = 8 * sizeof(Number) / Bits;
  static constexpr int kWords = kWeightGroup * Bits / 32, kBytes = 4 * kWords + sizeof(Scale);
  static constexpr int kScale = kWords * kPhases, kOffset = kScale + 1, kItem = kScale + 2;
  static constexpr int kRows = kVectorRegisters == 32 ? 6 : 4;  // Each sum is both an integer and a float.

  static void store_in_order(const VecBits (&codes)[kGroupVectors], float* to) {
    std::make_unsigned_t<Number> numbers[kWeightGroup];
    for (int v = 0; v < kGroupVectors; ++v) store_narrowed(numbers + v * kLanes, codes[v]);
    typedef Number Piece __attribute__((vector_size(16)));
    constexpr int kInPiece = 4 * kInWord, kSpan = kInWord * kPhases;
    for (int k = 0; k < kWeightGroup; k += kInPiece) {
      [&]<int... I>(std::integer_sequence<int, I...>) {
        const auto x = read<Piece>(numbers + k);
        write(to + k / kInWord,
              __builtin_shufflevector(x, x,
                                      (I / kSpan * kSpan + I % kInWord * kPhases + I % kSpan / kInWord)...));
      }(std::make_integer_sequence<int, kInPiece>{});
    }
  }

  // Magnitudes are compared as integers, among which NaN is the largest.
  static void encode(const float* const* groups, int count, float* to) {
    const auto larger = [](VecInt x, VecInt y) { return x > y ? x : y; };
    VecInt parts[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      parts[i] = VecInt(abs(load(groups[i])));
      for (int k = kLanes; k < kWeightGroup; k += kLanes)
        parts[i] = larger(parts[i], VecInt(abs(load(groups[i] + k))));
    }
    const auto largest = Vec(fold_each(parts, larger));
    const Vec range = at_least(largest, splat(0x1p-119f)), inverse = 127 / range;
    const Vec scale = largest < kInfinity ? (largest > 0 ? range / 127 : Vec{}) : splat(kNaN);
    for (int i = 0; i < count; ++i) {
      VecBits codes[kGroupVectors], total{};
      for (int v = 0; v < kGroupVectors; ++v) {
        // The bound keeps the compiler from fusing two roundings, so all instruction sets give the same
        // codes.
        const Vec x = at_most(load(groups[i] + v * kLanes) * inverse[i], splat(127));
        total += codes[v] = bits_of(x + detail::kRounder) - bits_of(splat(detail::kRounder));
      }
      store_in_order(codes, to + i * kItem);
      parts[i] = VecInt(total);
    }
    const VecBits offset =
        VecBits(fold_each(parts, [](VecInt x, VecInt y) { return VecInt(VecBits(x) + VecBits(y)); })) *
        static_cast<uint32_t>(Step::kLoses - (1 << (Bits - 1)));
    for (int i = 0; i < count; ++i)
      to[i * kItem + kScale] = scale[i], write(to + i * kItem + kOffset, offset[i]);
  }

  static VecBits field(const float* words, int phase) {
    constexpr uint32_t kMask = ((1 << Bits) - 1) * (kInWord == 4 ? 0x01010101u : 0x00010001u);
    return Step::of_a(read<VecBits>(words) >> (phase * Bits) & kMask, 0);
  }

  template <int Rows>
  static void sum(const float* a, const float* b, int64_t groups, Stream& shared, float* out) {
    Stream stream = shared;
    Vec totals[Rows * kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < Rows * kVectors; ++i) totals[i] = Vec{};
    for (; groups > 0; --groups, a += Rows * kItem, b += kBytes * kColumns / 4) {
      VecBits sums[Rows * kVectors];
#pragma GCC unroll 16
      for (int i = 0; i < Rows * kVectors; ++i)
        sums[i] = Step::start(broadcast(a + i / kVectors * kItem + kOffset));
#pragma GCC unroll 16
      for (int step = 0; step < kWords * kPhases; ++step) {
        if (step % kPhases == 0) stream.advance<kVectors>();
        const float* const words = b + step / kPhases * kColumns;
        const VecBits left = field(words, step % kPhases), right = field(words + kLanes, step % kPhases);
#pragma GCC unroll 8
        for (int row = 0; row < Rows; ++row) {
          const VecBits x = broadcast(a + row * kItem + step);
          Step::add(sums[2 * row], left, x), Step::add(sums[2 * row + 1], right, x);
        }
      }
      stream.advance<kVectors * sizeof(Scale) / 4>();
      const Vec scales[] = {scales_at<Scale>(b + kWords * kColumns, 0),
                            scales_at<Scale>(b + kWords * kColumns, 1)};
#pragma GCC unroll 16
      for (int i = 0; i < Rows * kVectors; ++i) {
        const float* const item = a + i / kVectors * kItem;
        const Vec sum = to_float(VecInt(Step::end(sums[i], broadcast(item + kOffset))));
        totals[i] += sum * (scales[i % kVectors] * item[kScale]);
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < Rows * kVectors; ++i) store(place_of(i, out), totals[i]);
    shared = stream;
  }
};

// Integer codes with float32 scales, times activations that are not rounded. A field is converted where it
// lies in its word, and the activation is divided by that power of two. Only the last field must be shifted,
// since it holds the sign bit. An item is those activations, and what their sums must add to undo the
// weights' offset.
template <int Bits>
struct WidenedCodes {
  static constexpr int kPhases = 32 / Bits, kWords = kWeightGroup / kPhases, kBytes = 4 * kWords + 4;
  static constexpr int kItem = kWeightGroup + 1, kRows = kVectorRegisters == 32 ? 8 : 6;

  static void encode(const float* const* groups, int count, float* to) {
    float factors[kWeightGroup];
    for (int k = 0; k < kWeightGroup; ++k) factors[k] = 1.0f / (1 << (k % kPhases % (kPhases - 1) * Bits));
    for (int i = 0; i < count; ++i, to += kItem) {
      Vec total{};
      for (int k = 0; k < kWeightGroup; k += kLanes)
        total += load(groups[i] + k), store(to + k, load(groups[i] + k) * load(factors + k));
      to[kWeightGroup] = sum_lanes(total) * -(1 << (Bits - 1));
    }
  }

  static Vec field(const float* words, int phase) {
    constexpr uint32_t kMask = (1 << Bits) - 1;
    const auto bits = read<VecBits>(words);
    return to_float(VecInt(phase == kPhases - 1 ? bits >> (32 - Bits) : bits & kMask << (phase * Bits)));
  }

  template <int Rows>
  static void sum(const float* a, const float* b, int64_t groups, Stream& shared, float* out) {
    constexpr int kSums = Rows * kVectors, kChains = Rows == 1 ? 4 : Rows == 2 ? 2 : 1;  // against latency
    Stream stream = shared;
#pragma GCC unroll 16
    for (int i = 0; i < kSums; ++i) store(place_of(i, out), Vec{});
    for (; groups > 0; --groups, a += Rows * kItem, b += kBytes * kColumns / 4) {
      Vec sums[kChains * kSums];
#pragma GCC unroll 16
      for (int i = 0; i < kChains * kSums; ++i)
        sums[i] = i < kSums ? splat(a[i / kVectors * kItem + kWeightGroup]) : Vec{};
#pragma GCC unroll 1
      for (int word = 0; word < kWords; ++word) {
        stream.advance<kVectors>();
#pragma GCC unroll 8
        for (int phase = 0; phase < kPhases; ++phase) {
          const Vec left = field(b + word * kColumns, phase),
                    right = field(b + word * kColumns + kLanes, phase);
#pragma GCC unroll 8
          for (int row = 0; row < Rows; ++row) {
            const Vec x = splat(a[row * kItem + word * kPhases + phase]);
            const int at = phase % kChains * kSums + 2 * row;
            sums[at] += x * left, sums[at + 1] += x * right;
          }
        }
      }
      stream.advance<kVectors>();
#pragma GCC unroll 16
      for (int i = kChains * kSums - 1; i >= kSums; --i) sums[i - kSums] += sums[i];
#pragma GCC unroll 16
      for (int i = 0; i < kSums; ++i) {
        const Vec scale = scales_at<float>(b + kWords * kColumns, i % kVectors);
        store(place_of(i, out), load(place_of(i, out)) + sums[i] * scale);
      }
    }
    shared = stream;
  }
};

// Rows are shared evenly among the tiles, because a tile of one or two waits on the latency of its few sums.
struct RowTiles {
  RowTiles(int64_t rows, int64_t best)
      : count(rows <= kMostRows ? 1 : pieces(rows, best)), fewest(rows / count), taller(rows % count) {}
  int64_t rows_of(int64_t tile) const { return fewest + (tile < taller); }

  int64_t count, fewest, taller;
};

template <class Format>
void prepare(const float* a, int64_t stride, int64_t rows, int64_t depth, float* to) {
  const float* groups[kLanes];
  float padded[kLanes][kWeightGroup];
  int count = 0;
  const RowTiles tiles(rows, Format::kRows);
  for (int64_t tile = 0; tile < tiles.count; a += tiles.rows_of(tile++) * stride) {
    for (int64_t k = 0; k < depth; k += kWeightGroup) {
      for (int64_t row = 0; row < tiles.rows_of(tile); ++row) {
        groups[count] = a + row * stride + k;
        if (depth - k < kWeightGroup) [[unlikely]] {
          memset(padded[count], 0, sizeof padded[count]);
          groups[count] =
              static_cast<float*>(memcpy(padded[count], groups[count], (depth - k) * sizeof(float)));
        }
        if (++count == kLanes) Format::encode(groups, kLanes, to), to += kLanes * Format::kItem, count = 0;
      }
    }
  }
  if (count == 0) return;
  for (int i = count; i < kLanes; ++i) groups[i] = groups[0];
  Format::encode(groups, count, to);
}

template <class Format>
int64_t prepared_size(int64_t rows, int64_t depth) {
  return rows * pieces(depth, kWeightGroup) * Format::kItem;
}

template <class Format, int Rows = kMostRows>
auto find_sum(int64_t rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return find_sum<Format, Rows - 1>(rows);
  }
  return Format::template sum<Rows>;
}

// B's panels must follow one another with no gaps.
template <class Format>
void multiply(const Product<float>& product) {
  constexpr int kPanels = kPanel<float> / kColumns;  // that are finished together
  const int64_t groups = pieces(product.depth, kWeightGroup);
  const RowTiles tiles(product.rows, Format::kRows);
  const decltype(find_sum<Format>(0)) sum[] = {find_sum<Format>(tiles.fewest),
                                               find_sum<Format>(tiles.fewest + 1)};
  Finisher<float> finisher(product, false);
  alignas(64) float sums[kMostRows * kPanel<float>];
  Stream stream{0, static_cast<uintptr_t>(pieces(sizeof(Vec), tiles.count))};
  const float* b = product.b;
  for (int64_t column = 0; column < product.columns;
       column += kPanel<float>, b += kPanels * product.panel_stride) {
    const int64_t rest = product.columns - column,
                  panels = rest > kPanel<float> ? kPanels : pieces(rest, kColumns);
    const void* const next =
        rest > kPanel<float> ? b + kPanels * product.panel_stride : product.upcoming[0].data;
    stream.next = tiles.count == 1 ? reinterpret_cast<uintptr_t>(b) + kLead
                                   : reinterpret_cast<uintptr_t>(next ? next : b);
    for (int64_t tile = 0, first = 0; tile < tiles.count; first += tiles.rows_of(tile++)) {
      const float* const a = product.prepared_a + first * groups * Format::kItem;
      for (int64_t i = 0; i < panels; ++i)
        sum[tile < tiles.taller](a, b + i * product.panel_stride, groups, stream, sums + i * kColumns);
      finisher.take_rows(first, tiles.rows_of(tile));
      finisher.finish(sums, column);
    }
  }
}

// `cycles` is for one vector.
template <class Format>
constexpr Microkernel<float> describe(const char* name, const char* format, double cycles) {
  return {.name = name,
          .format = format,
          .lanes = kColumns,
          .panel = kColumns,
          .rows = Format::kRows,
          .cycles = kVectors * cycles,
          .multiply = multiply<Format>,
          .prepare = prepare<Format>,
          .prepared_size = prepared_size<Format>,
          .group = kWeightGroup,
          .group_bytes = Format::kBytes};
}

template <class Portable, int Bits>
constexpr WeightMicrokernels::Integers describe_integers(double portable_cycles) {
  const auto either = [](const char* of_int8, const char* of_int4) { return Bits == 8 ? of_int8 : of_int4; };
  const char *const format = either("int8", "int4"), *const wide_format = either("int8 f32", "int4 f32");
  const char* name = either("int8 weights in shorts", "int4 weights in shorts");
  WeightMicrokernels::Integers all{};
  all.bfloat16_scales[0] = describe<Codes<Portable, Bits, uint16_t>>(name, format, portable_cycles);
  all.float32_scales[0] = describe<Codes<Portable, Bits, float>>(name, wide_format, portable_cycles);
#if defined(__AVX512F__) || defined(__aarch64__)
  name = either("int8 weights", "int4 weights");
  all.bfloat16_scales[1] = describe<Codes<ByteSums, Bits, uint16_t>>(name, format, 0.16);
  all.float32_scales[1] = describe<Codes<ByteSums, Bits, float>>(name, wide_format, 0.16);
#endif
  name = either("int8 weights widened", "int4 weights widened");
  all.widened = describe<WidenedCodes<Bits>>(name, wide_format, 0.6);
  return all;
}

}  // namespace

extern constinit const WeightMicrokernels weight_microkernels = {
    .widened = describe<Halves<WidenedBfloat16, false>>("bfloat16 weights widened", "bfloat16", 0.55),
    .rounded = describe<Halves<WidenedBfloat16, true>>("bfloat16 weights rounded", "bfloat16", 0.55),
#if defined(__AVX512F__)
    .bfloat16 = describe<Halves<Bfloat16, true>>("bfloat16 weights", "bfloat16", 0.25),
#else
    .bfloat16 = {},
#endif
    .int8 = describe_integers<ShortSums, 8>(0.35),
    .int4 = describe_integers<NibbleSums, 4>(0.2)};

}  // namespace mxgluon::cpu::MXGLUON_ISA
