// Cutting counts into pieces.
#pragma once

#include <algorithm>
#include <cstdint>

namespace mxgluon::cpu {

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// The part of `range` that is inside `bounds`, or an empty range that is.
constexpr Range within(Range range, Range bounds) {
  const int64_t begin = std::clamp(range.begin, bounds.begin, bounds.end);
  return {begin, std::clamp(range.end, begin, bounds.end)};
}

// One of `parts` nearly equal pieces of [0, total).
constexpr Range share(int64_t total, int64_t parts, int64_t index) {
  const int64_t least = total / parts, extra = total % parts;
  return {index * least + std::min(index, extra), (index + 1) * least + std::min(index + 1, extra)};
}

}  // namespace mxgluon::cpu
