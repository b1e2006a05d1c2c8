// The number and the places of the true elements of a dense array of bools.
//
// Flags are read 64 at a time into the bits of a word, so the only branch that depends on them ends that
// word's loop. Each thread counts its part first, which tells where the next one's results begin.
#include <array>
#include <bit>
#include <cstring>
#include <numeric>

#include "cpu/fused/tiling.h"
#include "cpu/kernels.h"
#include "cpu/work_split.h"

namespace mxgluon::cpu {
namespace {

int64_t count_true(const uint8_t* flags, int64_t begin, int64_t end) {
  constexpr int64_t kRun = 240;  // so that a byte holds its count
  int64_t total = 0;
  for (; begin + kRun <= end; begin += kRun) {
    uint8_t count = 0;
    for (int64_t i = 0; i < kRun; ++i) count += flags[begin + i] != 0;
    total += count;
  }
  return total + std::count_if(flags + begin, flags + end, [](uint8_t flag) { return flag != 0; });
}

template <class Visit>
void each_true(const uint8_t* flags, int64_t begin, int64_t end, Visit visit) {
  static_assert(std::endian::native == std::endian::little);
  constexpr uint64_t kLow = 0x7f7f7f7f7f7f7f7f;
  for (; begin + 64 <= end; begin += 64) {
    uint64_t bits = 0;
    for (int i = 0; i < 64; i += 8) {
      uint64_t bytes;
      std::memcpy(&bytes, flags + begin + i, 8);
      // The top bit of each byte that is not zero. The product lines those eight up in the top byte.
      bits |= ((((bytes & kLow) + kLow) | bytes) & ~kLow) * 0x0002040810204081 >> 56 << i;
    }
    for (; bits; bits &= bits - 1) visit(begin + std::countr_zero(bits));
  }
  for (; begin < end; ++begin) {
    if (flags[begin]) visit(begin);
  }
}

// The flags in parts, and for each part the number of true ones before it.
struct Census {
  static constexpr int64_t kMostParts = 64;

  Census(int64_t size, int64_t work) : size(size), split(std::min(size, kMostParts), work) {}

  template <class Body>
  void each_part(Body body) const {
    parallel_for(split.chunks, split.workers, [&](int64_t part, int) {
      body(part, size * part / split.chunks, size * (part + 1) / split.chunks);
    });
  }

  std::array<int64_t, kMostParts + 1> starts(const uint8_t* flags) const {
    std::array<int64_t, kMostParts + 1> counts{};
    each_part(
        [&](int64_t part, int64_t begin, int64_t end) { counts[part + 1] = count_true(flags, begin, end); });
    std::partial_sum(counts.begin(), counts.end(), counts.begin());
    return counts;
  }

  int64_t size;
  WorkSplit split;
};

KernelPtr make_count_true(const KernelSpec& spec) {
  return make_kernel(
      [census = Census(spec.inputs.at(0).size(), spec.inputs[0].size() / 2)](const KernelArgs& args) {
        *args.output<int64_t>(0) = census.starts(args.input<uint8_t>(0)).back();
      });
}

// Writes the coordinates of the true elements in a range, with one row of `pitch` for each axis.
void write_coordinates(int64_t* out, int64_t pitch, const uint8_t* flags, int64_t begin, int64_t end,
                       const Ints& shape) {
  const size_t last = shape.size() - 1;
  if (last == 0) return each_true(flags, begin, end, [&](int64_t i) { *out++ = i; });
  const int64_t width = shape[last];
  std::array<int64_t, kMaxRank> leading;
  int64_t row_begin = -width;
  each_true(flags, begin, end, [&](int64_t i) {
    if (i >= row_begin + width) {
      int64_t row = i / width;
      row_begin = row * width;
      for (size_t axis = last; --axis > 0; row /= shape[axis]) leading[axis] = row % shape[axis];
      leading[0] = row;
    }
    out[0] = leading[0];
    for (size_t axis = 1; axis < last; ++axis) out[axis * pitch] = leading[axis];
    out++ [last * pitch] = i - row_begin;
  });
}

KernelPtr make_nonzero(const KernelSpec& spec) {
  const TensorDesc& x = spec.inputs.at(0);
  const int64_t count = spec.outputs.at(0).shape.back();
  if (x.rank() < 1 || x.rank() > kMaxRank || spec.outputs[0].size() != count * x.rank())
    throw Error("nonzero gives one row for each axis of its flags");
  const Census census(x.size(), x.size() + 8 * spec.outputs[0].size());
  return make_kernel([=, shape = x.shape](const KernelArgs& args) {
    const uint8_t* flags = args.input<uint8_t>(0);
    int64_t* out = args.output<int64_t>(0);
    // The count came from a probe. Flags that were computed again may have rounded otherwise.
    const auto starts = census.starts(flags);
    if (starts.back() < count) std::fill_n(out, count * std::ssize(shape), 0);
    census.each_part([&](int64_t part, int64_t begin, int64_t end) {
      if (starts[part] >= count) return;
      for (int64_t extra = starts[part + 1] - count; extra > 0;) extra -= flags[--end] != 0;
      write_coordinates(out + starts[part], count, flags, begin, end, shape);
    });
  });
}

const Registration kRows{{.name = "count_true", .make = make_count_true},
                         {.name = "nonzero", .make = make_nonzero}};

}  // namespace
}  // namespace mxgluon::cpu
