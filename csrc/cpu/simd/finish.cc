// A loop is compiled for each storage of the result and of the addend, and each width of a tile. It keeps the
// numbers of the channels in registers, and applies a clamp on the way. A smooth activation takes three
// passes over the tile's buffer.
#include "cpu/simd/activation.h"
#include "cpu/simd/storage.h"

namespace mxgluon::cpu::MXGLUON_ISA {

namespace {

// NaN fails the comparison, and so becomes zero.
[[gnu::always_inline]] inline Vec nearest_code(Vec x) {
  const Vec clamped = at_most(x > 0.0f ? x : Vec{}, splat(255.0f));
#if defined(__AVX512F__)
  return _mm512_maskz_roundscale_ps(0xffff, clamped, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__AVX2__)
  return _mm256_round_ps(clamped, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
  return (clamped + detail::kRounder) - detail::kRounder;
#endif
}

// Stores numbers of at most 255 as codes of at least `lowest`, which NaN becomes too. x86 packs whole vectors
// with saturation, within each 16 bytes.
[[gnu::always_inline]] inline void store_panel(uint8_t* to, const Vec (&x)[kMostVectors<float>],
                                               float lowest) {
#if defined(__AVX512F__)
  const auto whole = [&](int v) { return _mm512_maskz_cvtps_epi32(0xffff, x[v]); };
  const __m512i bytes =
      _mm512_packus_epi16(_mm512_packs_epi32(whole(0), whole(1)), _mm512_packs_epi32(whole(2), whole(3)));
  const auto words = VecInt(_mm512_max_epu8(bytes, _mm512_set1_epi8(static_cast<int>(lowest))));
  write(to, __builtin_shufflevector(words, words, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
#elif defined(__AVX2__)
  const __m256i shorts = _mm256_packs_epi32(_mm256_cvtps_epi32(x[0]), _mm256_cvtps_epi32(x[1]));
  const __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
  write(to, _mm_shuffle_epi32(_mm_max_epu8(bytes, _mm_set1_epi8(static_cast<int>(lowest))), 0xd8));
#else
  for (const Vec y : x) store_clamped(to, y > lowest ? y : splat(lowest)), to += kLanes;
#endif
}

}  // namespace

// Only float32 is tuned.
template <class T>
struct FinishLoops {
  static void plainly(const Finisher<T>& finisher, T* sums, int64_t stride, int64_t column) {
    using Scalar = VectorOf<T>::Scalar;
    const Product<T>& product = finisher.product_;
    const int64_t rest = product.columns - column, count = rest < kPanel<T> ? rest : kPanel<T>;
    const auto [shift, scale, bias] = product.channelwise.from(column);
    for (int64_t row = finisher.first_; row < finisher.first_ + finisher.rows_; ++row, sums += stride) {
      T* const out = static_cast<T*>(product.out) + product.row_offsets[row] + column;
      const T* const addend = product.addend
                                  ? static_cast<const T*>(product.addend) + product.row_offsets[row] + column
                                  : nullptr;
      for (int64_t i = 0; i < count; ++i) {
        Scalar y = sums[i];
        if (shift) y += shift[i];
        if (scale) y *= scale[i];
        if (bias) y += bias[i];
        out[i] = addend ? y + addend[i] : y;
      }
      activate(out, count, product.activation);
    }
  }

  static Finisher<T>::Loop find(const Product<T>&, int64_t, bool) { return plainly; }
};

template <>
struct FinishLoops<float> {
  using Loop = Finisher<float>::Loop;
  static constexpr int kMost = kMostVectors<float>;

  // `Addend` is void for none. Unless the tile `IsWhole`, its last vector may be a part of one.
  template <bool SumsIntegers, class Out, class Addend, int Vectors, bool IsWhole>
  static void finish(const Finisher<float>& finisher, float* sums, int64_t stride, int64_t column) {
    constexpr bool kGivesCodes = std::is_same_v<Out, uint8_t>, kAdds = !std::is_void_v<Addend>;
    const Product<float>& product = finisher.product_;
    const int64_t last = IsWhole ? kLanes : product.columns - column - (Vectors - 1) * kLanes;
    const auto count = [=](int v) { return v + 1 < Vectors ? kLanes : last; };
    const Activation activation = product.activation;
    const bool is_later = is_smooth(activation);
    const Coding coding = kGivesCodes && !is_later ? product.coding : Coding{product.coding.addend_scale};

    Vec shift[Vectors], scale[Vectors], bias[Vectors];
    const auto of_channels = [&](const float* from, float absent, Vec(&to)[Vectors]) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) to[v] = splat(absent);
      if (!from) return;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) to[v] = load_as(from + column + v * kLanes, count(v));
    };
    of_channels(product.channelwise.shift, 0, shift);
    of_channels(product.channelwise.scale, 1, scale);
    of_channels(product.channelwise.bias, 0, bias);
    float low = is_clamp(activation) ? 0 : -kInfinity, high = has_ceiling(activation) ? kCeiling : kInfinity;
    const bool rounds = (SumsIntegers || kGivesCodes) && product.coding.inner_scale != 0;
    const Vec inner_scale = splat(product.coding.inner_scale * coding.scale),
              inner_offset = splat(product.coding.inner_offset * coding.scale + coding.zero);
    const Rowwise rowwise = SumsIntegers && !kGivesCodes ? product.rowwise.from(finisher.first_) : Rowwise{};
    Vec row_scale = {}, row_zero = {};
    if constexpr (kGivesCodes) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        if (!rounds) scale[v] *= coding.scale, bias[v] = bias[v] * coding.scale + coding.zero;
      }
      low = is_clamp(activation) ? coding.zero : 0, high = high * coding.scale + coding.zero;
      high = high < 255 ? high : 255;
    }
    const Vec lowest = splat(low), highest = splat(high),
              of_addend = splat(coding.addend_scale * coding.scale);

    const int64_t rows = finisher.rows_, *const offsets = product.row_offsets + finisher.first_;
    const int64_t* const addend_offsets =
        product.addend_offsets ? product.addend_offsets + finisher.first_ : offsets;
    Out* const out = static_cast<Out*>(product.out) + column;
    using Added = std::conditional_t<kAdds, Addend, Out>;
    const Added* const addend = static_cast<const Added*>(kAdds ? product.addend : product.out) + column;
    // From a row to the one that the next row of tiles will touch in its place.
    const int64_t ahead = finisher.looks_ahead_ ? addend_offsets[rows] - addend_offsets[0] : 0;

    const auto each_row = [&](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 1
      for (int64_t row = 0; row < rows; ++row) {
        if (rowwise.scale) row_scale = splat(rowwise.scale[row]);
        if (rowwise.zero) row_zero = splat(rowwise.zero[row]);
        body(sums + row * stride, addend + addend_offsets[row], out + offsets[row]);
      }
    };
    const auto each_vector = [&](auto body) __attribute__((always_inline)) {
      each_row([&](float* line, const Added* added, Out* to) __attribute__((always_inline)) {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) body(line + v * kLanes, added + v * kLanes, to + v * kLanes, v);
      });
    };
    const auto linear = [&](const float* from, const Added* added, int v) __attribute__((always_inline)) {
      if (v * kLanes * sizeof(Added) % kCacheLine == 0) __builtin_prefetch(added + ahead);
      Vec sum = SumsIntegers ? to_float(read<VecInt>(from)) : load(from) + shift[v];
      if (rowwise.scale) sum = (sum + row_zero * shift[v]) * row_scale;
      Vec y = sum * scale[v] + bias[v];
      if (rounds) {
        y = nearest_code(y) * inner_scale + inner_offset;
      }
      if constexpr (!kAdds) return y;
      if constexpr (kGivesCodes || std::is_same_v<Addend, uint8_t>)
        return y + load_as(added, count(v)) * of_addend;
      return y + load_as(added, count(v));
    };
#if defined(__AVX512F__)
    // AVX512-BF16 rounds two vectors at once. Like its products, it gives zero for a subnormal number.
    if constexpr (std::is_same_v<Out, uint16_t>) {
      if (!is_later && machine().sums_bfloat16) {
        return each_row([&](float* line, const Added* added, Out* to) __attribute__((always_inline)) {
          const auto at = [&](int v) __attribute__((always_inline)) {
            return at_most(at_least(linear(line + v * kLanes, added + v * kLanes, v), lowest), highest);
          };
#pragma GCC unroll 2
          for (int v = 0; v < Vectors; v += 2) {
            const bool is_pair = v + 1 < Vectors;
            const Vec first = at(v), second = is_pair ? at(v + 1) : first;
            __m512i both;
            asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(first), "v"(second));
            const int64_t lanes = count(v) + (is_pair ? count(v + 1) : 0);
            _mm512_mask_storeu_epi16(to + v * kLanes, (uint64_t{1} << lanes) - 1, both);
          }
        });
      }
    }
#endif
    if constexpr (kGivesCodes && IsWhole) {
      if (!is_later) {
        return each_row([&](float* line, const Added* added, Out* to) __attribute__((always_inline)) {
          Vec ys[Vectors];
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; ++v)
            ys[v] = at_most(linear(line + v * kLanes, added + v * kLanes, v), highest);
          store_panel(to, ys, low);
        });
      }
    } else if (!is_later) {
      return each_vector([&](float* from, const Added* added, Out* to, int v) __attribute__((always_inline)) {
        const Vec y = linear(from, added, v);
        if constexpr (kGivesCodes) {
          store_clamped(to, at_most(y > lowest ? y : lowest, highest), count(v));
        } else {
          store_as(to, at_most(at_least(y, lowest), highest), count(v));
        }
      });
    }
    each_vector([&](float* from, const Added* added, Out*, int v)
                    __attribute__((always_inline)) { store(from, linear(from, added, v)); });
    store_smooth<Out>(finisher, sums, stride, column, (Vectors - 1) * kLanes + last);
  }

  template <class Out>
  [[gnu::noinline]] static void store_smooth(const Finisher<float>& finisher, float* sums, int64_t stride,
                                             int64_t column, int64_t count) {
    const Product<float>& product = finisher.product_;
    const int64_t rows = finisher.rows_;
    if (count == stride) activate(sums, rows * count, product.activation);
    for (int64_t row = 0; row < rows; ++row, sums += stride) {
      if (count != stride) activate(sums, pieces(count, kLanes) * kLanes, product.activation);
      Out* const out = static_cast<Out*>(product.out) + product.row_offsets[finisher.first_ + row] + column;
      const auto at = [&, coding = product.coding](int64_t i) {
        return std::is_same_v<Out, uint8_t> ? load(sums + i) * coding.scale + coding.zero : load(sums + i);
      };
      int64_t i = 0;
      if constexpr (std::is_same_v<Out, uint8_t>) {
        if (count == kPanel<float>) {
          Vec ys[kMost];
#pragma GCC unroll 4
          for (int v = 0; v < kMost; ++v) ys[v] = at_most(at(v * kLanes), splat(255.0f));
          store_panel(out, ys, 0);
          continue;
        }
      }
      for (; i + kLanes <= count; i += kLanes) store_as(out + i, at(i));
      if (i < count) store_as(out + i, at(i), count - i);
    }
  }

  template <bool SumsIntegers, class Out, class Addend, int Vectors = kMost>
  static Loop of_width(int64_t columns) {
    if constexpr (Vectors > 1) {
      if (columns <= (Vectors - 1) * kLanes) return of_width<SumsIntegers, Out, Addend, Vectors - 1>(columns);
    }
    if constexpr (Vectors == kMost) {
      if (columns == kPanel<float>) return finish<SumsIntegers, Out, Addend, Vectors, true>;
    }
    return finish<SumsIntegers, Out, Addend, Vectors, false>;
  }

  // Codes and bfloat16 never meet.
  template <bool SumsIntegers, class Narrow>
  static Loop of_storage(const Product<float>& product, int64_t columns) {
    const auto of_addend = [&]<class Out>() {
      if (!product.addend) return of_width<SumsIntegers, Out, void>(columns);
      return product.addend_storage == Storage::plain ? of_width<SumsIntegers, Out, float>(columns)
                                                      : of_width<SumsIntegers, Out, Narrow>(columns);
    };
    return product.storage == Storage::plain ? of_addend.template operator()<float>()
                                             : of_addend.template operator()<Narrow>();
  }

  static Loop find(const Product<float>& product, int64_t columns, bool sums_integers) {
    if (sums_integers) return of_storage<true, uint8_t>(product, columns);
    const bool has_codes = product.storage == Storage::codes || product.addend_storage == Storage::codes;
    return has_codes ? of_storage<false, uint8_t>(product, columns)
                     : of_storage<false, uint16_t>(product, columns);
  }
};

template <class T>
Finisher<T>::Finisher(const Product<T>& product, bool sums_integers)
    : product_(product),
      whole_(FinishLoops<T>::find(product, kPanel<T>, sums_integers)),
      last_(FinishLoops<T>::find(product, product.columns % kPanel<T>, sums_integers)) {}

template class Finisher<float>;
template class Finisher<double>;
template class Finisher<int32_t>;
template class Finisher<int64_t>;

}  // namespace mxgluon::cpu::MXGLUON_ISA
