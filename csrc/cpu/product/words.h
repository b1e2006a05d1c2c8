// Copying the operands of a product into words, which for narrow numbers hold several steps of the depth.
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "cpu/product/loops.h"
#include "cpu/product/range.h"

namespace mxgluon::cpu {

template <class T>
const GemmLoops<T>& gemm_loops() {
  if constexpr (std::is_same_v<T, float>) return linear_loops().f32;
  if constexpr (std::is_same_v<T, double>) return linear_loops().f64;
  if constexpr (std::is_same_v<T, int32_t>) return linear_loops().i32;
  if constexpr (std::is_same_v<T, int64_t>) return linear_loops().i64;
}

// Narrow numbers are given as their bits: `uint16_t` for bfloat16, and `uint8_t` for codes and their weights.
template <class Number>
using WordOf = std::conditional_t<sizeof(Number) < sizeof(float), float, Number>;
template <class Number>
inline constexpr int64_t kInWord = sizeof(WordOf<Number>) / sizeof(Number);

template <class Number>
constexpr int64_t words_in(int64_t numbers) {
  return divide_up(numbers, kInWord<Number>);
}

template <class Number>
const WordOf<Number>* as_words(const Number* numbers) {
  return reinterpret_cast<const WordOf<Number>*>(numbers);
}

// Some rows of A or columns of B, here called lines, over a stretch of the depth.
template <class Number>
struct Lines {
  const Number* data;
  int64_t line_stride, depth_stride, count, depth;

  // Whether all the words that are full already lie in memory as words.
  bool has_words() const {
    return kInWord<Number> == 1 || (depth_stride == 1 && line_stride % kInWord<Number> == 0);
  }

  // Writes word `k` of line `i` to `to[i * line_step + k * word_step]`, and one of those steps is one. The
  // last word is filled up with zeros.
  void copy(WordOf<Number>* to, int64_t line_step, int64_t word_step) const {
    constexpr int64_t kGroup = kInWord<Number>;
    const auto copy_words = [&](const auto* from, int64_t by_line, int64_t by_word, int64_t lines,
                                int64_t words, auto* place) {
      const auto copy_matrix = gemm_loops<WordOf<Number>>().copy_matrix;
      word_step == 1 ? copy_matrix(from, by_line, by_word, lines, words, place, line_step)
                     : copy_matrix(from, by_word, by_line, words, lines, place, word_step);
    };
    int64_t done = 0;
    if (has_words()) {
      done = depth / kGroup;
      copy_words(as_words(data), line_stride / kGroup, depth_stride, count, done, to);
    } else if constexpr (kGroup == 2) {
      const auto pair_rows = linear_loops().pair_rows;
      if (line_stride == 1 && line_step == 1)
        return pair_rows(data, depth_stride, depth, count, to, word_step);
      constexpr int64_t kWords = 16, kLines = 256;
      for (; line_stride == 1 && 2 * done < depth; done += kWords) {
        for (int64_t line = 0; line < count; line += kLines) {
          const int64_t numbers = std::min(2 * kWords, depth - 2 * done),
                        lines = std::min(kLines, count - line);
          alignas(kCacheLine) float pairs[kWords * kLines];
          pair_rows(data + 2 * done * depth_stride + line, depth_stride, numbers, lines, pairs, kLines);
          copy_words(pairs, 1, kLines, lines, divide_up(numbers, 2), to + line * line_step + done);
        }
      }
    }
    if constexpr (kGroup > 1) {
      for (int64_t line = 0; line < count && done * kGroup < depth; ++line) {
        for (int64_t k = done * kGroup; k < depth; k += kGroup) {
          Number word[kGroup];
          for (int i = 0; i < kGroup; ++i)
            word[i] = k + i < depth ? data[line * line_stride + (k + i) * depth_stride] : 0;
          std::memcpy(to + line * line_step + k / kGroup * word_step, word, sizeof word);
        }
      }
    }
  }

  // As the columns of one panel, which it pads with zeros up to `width`.
  void copy_to_panel(WordOf<Number>* to, int64_t width) const {
    if (count < width) std::fill_n(to, words_in<Number>(depth) * width, WordOf<Number>{});
    copy(to, 1, width);
  }
};

// Writes the first `count` numbers of some words, `stride` apart.
template <class Number>
void scatter_words(const WordOf<Number>* words, int64_t count, Number* to, int64_t stride) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * stride, reinterpret_cast<const char*>(words) + i * sizeof(Number), sizeof(Number));
}

}  // namespace mxgluon::cpu
