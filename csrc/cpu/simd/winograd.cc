// The transforms of Winograd's F(2x2, 3x3) and F(4x4, 3x3). Vectors run along the channels, so nothing is
// shuffled: a transform is one short formula, applied down the columns of a square and then along its rows.
#include "cpu/convolution/winograd_loops.h"
#include "cpu/simd/storage.h"

namespace mxgluon::cpu::MXGLUON_ISA {
namespace {

template <int Size>
struct Line {
  Vec at[Size];
};

// Interpolates at 0, 1, -1 and infinity.
struct TileOfTwo {
  static Line<4> input(const Vec (&d)[4]) { return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]}; }
  static Line<4> weights(const Vec (&g)[3]) {
    const Vec even = 0.5f * (g[0] + g[2]), odd = 0.5f * g[1];
    return {g[0], even + odd, even - odd, g[2]};
  }
  static Line<2> output(const Vec (&m)[4]) { return {m[0] + m[1] + m[2], m[1] - m[2] + m[3]}; }
  static Line<4> output_gradient(const Vec (&y)[2]) { return {y[0], y[0] + y[1], y[0] - y[1], y[1]}; }
  static Line<3> weight_gradient(const Vec (&u)[4]) {
    const Vec even = 0.5f * (u[1] + u[2]);
    return {u[0] + even, 0.5f * (u[1] - u[2]), even + u[3]};
  }
};

// Interpolates at 0, a, -a, b, -b and infinity. Points that lie either side of one round less than the usual
// 1 and 2, and the powers of these are exact in binary.
struct TileOfFour {
  static constexpr float a = 0.625f, b = 1.5f, aa = a * a, bb = b * b;
  // Lagrange's denominators.
  static constexpr float at_zero = 1 / (aa * bb), at_a = 1 / (2 * aa * (aa - bb)),
                         at_b = 1 / (2 * bb * (bb - aa));

  static Line<6> input(const Vec (&d)[6]) {
    const Vec even_a = d[4] - bb * d[2], odd_a = d[3] - bb * d[1];
    const Vec even_b = d[4] - aa * d[2], odd_b = d[3] - aa * d[1];
    return {aa * bb * d[0] + (d[4] - (aa + bb) * d[2]),
            even_a + a * odd_a,
            even_a - a * odd_a,
            even_b + b * odd_b,
            even_b - b * odd_b,
            aa * bb * d[1] + (d[5] - (aa + bb) * d[3])};
  }
  static Line<6> weights(const Vec (&g)[3]) {
    const Vec even_a = at_a * (g[0] + aa * g[2]), even_b = at_b * (g[0] + bb * g[2]);
    return {at_zero * g[0],           even_a + at_a * a * g[1], even_a - at_a * a * g[1],
            even_b + at_b * b * g[1], even_b - at_b * b * g[1], g[2]};
  }
  static Line<4> output(const Vec (&m)[6]) {
    const Vec even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, a * odd_a + b * odd_b, aa * even_a + bb * even_b,
            m[5] + aa * a * odd_a + bb * b * odd_b};
  }
  static Line<6> output_gradient(const Vec (&y)[4]) {
    const Vec even_a = y[0] + aa * y[2], odd_a = y[1] + aa * y[3];
    const Vec even_b = y[0] + bb * y[2], odd_b = y[1] + bb * y[3];
    return {y[0], even_a + a * odd_a, even_a - a * odd_a, even_b + b * odd_b, even_b - b * odd_b, y[3]};
  }
  static Line<3> weight_gradient(const Vec (&u)[6]) {
    const Vec even_a = at_a * (u[1] + u[2]), even_b = at_b * (u[3] + u[4]);
    return {at_zero * u[0] + even_a + even_b, at_a * a * (u[1] - u[2]) + at_b * b * (u[3] - u[4]),
            u[5] + aa * even_a + bb * even_b};
  }
};

template <class Formula>
struct Lengths;
template <int In, int Out>
struct Lengths<Line<Out> (*)(const Vec (&)[In])> {
  static constexpr int in = In, out = Out;
};

// Which side is an image, and so has edges.
enum class Edges { none, from, to };

template <auto Formula, Edges Bounded, bool OfCodes = false>
void transform(const SquareTransform& job) {
  constexpr int kIn = Lengths<decltype(Formula)>::in, kOut = Lengths<decltype(Formula)>::out;
  const Square in = job.from_cells, out = job.to_cells;
  const int rows = out.bottom < kOut ? out.bottom : kOut, columns = out.right < kOut ? out.right : kOut;
  const auto* const from = reinterpret_cast<const std::conditional_t<OfCodes, uint8_t, float>*>(job.from);
  float* const to = job.to;
  const bool reads_all = in.top == 0 && in.left == 0 && in.bottom >= kIn && in.right >= kIn;

  for (int64_t channel = 0; channel < job.channels; channel += kLanes) {
    Vec halfway[kOut][kIn];
    const auto down_columns = [&](auto is_inside) __attribute__((always_inline)) {
#pragma GCC unroll 1
      for (int column = 0; column < kIn; ++column) {
        const int64_t top = in.offset + column * in.column_stride + channel;
        Vec line[kIn];
#pragma GCC unroll 6
        for (int row = 0; row < kIn; ++row) {
          // Of the next tile along the row.
          if (Bounded == Edges::from && column >= 2 * (kIn == kOut))
            __builtin_prefetch(from + (top + row * in.row_stride + (kOut - 2) * in.column_stride));
          line[row] = is_inside(row, column) ? load_as(from + (top + row * in.row_stride)) : Vec{};
        }
        const Line<kOut> result = Formula(line);
#pragma GCC unroll 6
        for (int row = 0; row < kOut; ++row) halfway[row][column] = result.at[row];
      }
    };
    if (Bounded != Edges::from || reads_all) {
      down_columns([](int, int) { return true; });
    } else {
      down_columns([&](int row, int column) {
        return row >= in.top && row < in.bottom && column >= in.left && column < in.right;
      });
    }

#pragma GCC unroll 1
    for (int row = 0; row < rows; ++row) {
      const Line<kOut> result = Formula(halfway[row]);
#pragma GCC unroll 6
      for (int column = 0; column < kOut; ++column) {
        float* const cell = to + (out.offset + row * out.row_stride + column * out.column_stride);
        if constexpr (OfCodes) {
          store_narrowed(reinterpret_cast<uint16_t*>(cell) + channel,
                         bits_of(result.at[column] + detail::kRounder));
        } else if (Bounded != Edges::to || column < columns) {
          store(cell + channel, result.at[column]);
        }
      }
    }
  }
}

// Magnitudes are compared as integers, among which NaN is the largest.
inline VecInt magnitude(const float* from) { return reinterpret_cast<VecInt>(abs(load(from))); }
inline VecInt larger(VecInt a, VecInt b) { return a > b ? a : b; }
inline float largest(VecInt x) {
  return fold_lanes(reinterpret_cast<Vec>(x), [](Vec a, Vec b) {
    return reinterpret_cast<Vec>(larger(reinterpret_cast<VecInt>(a), reinterpret_cast<VecInt>(b)));
  });
}

float peak(const float* from, int64_t count) {
  VecInt top{};
  for (int64_t i = 0; i < count; i += kLanes) top = larger(top, magnitude(from + i));
  return largest(top);
}

// Every pixel is a term of one of the four transformed corners, with a factor of 0.77 or more. And every
// window holds one of the four pixels in the middle, or the nearest to it that is inside the image.
template <int Side>
bool is_even(const SquareTransform& job) {
  const Square &in = job.from_cells, &out = job.to_cells;
  if (in.top >= in.bottom || in.left >= in.right) return true;
  const auto inside = [](int at, int begin, int end) { return at < begin ? begin : at < end ? at : end - 1; };
  const float *middle[4], *corners[4];
  for (int i = 0; i < 4; ++i) {
    middle[i] = job.from + (in.offset + inside(Side / 2 - 1 + i / 2, in.top, in.bottom) * in.row_stride +
                            inside(Side / 2 - 1 + i % 2, in.left, in.right) * in.column_stride);
    corners[i] = job.to + out.offset + (Side - 1) * (i / 2 * out.row_stride + i % 2 * out.column_stride);
  }
  VecInt of_corners{}, of_middle[4] = {};
  for (int64_t channel = 0; channel < job.channels; channel += kLanes) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      of_corners = larger(of_corners, magnitude(corners[i] + channel));
      of_middle[i] = larger(of_middle[i], magnitude(middle[i] + channel));
    }
  }
  const float top = largest(of_corners), least = top * (1 / (0.75f * kMostUnevenness));
  bool even = top < kLargestPixel;
  for (const VecInt pixel : of_middle) even &= any(reinterpret_cast<Vec>(pixel) >= least);
  return even;
}

template <class Tile, int Size>
constexpr WinogradTransforms kTransforms = {transform<Tile::input, Edges::from>,
                                            transform<Tile::weights, Edges::none>,
                                            transform<Tile::output, Edges::to>,
                                            transform<Tile::output_gradient, Edges::from>,
                                            transform<Tile::weight_gradient, Edges::none>,
                                            is_even<Size + 2>};

}  // namespace

extern constinit const WinogradLoops winograd_loops = {kTransforms<TileOfTwo, 2>, kTransforms<TileOfFour, 4>,
                                                       transform<TileOfTwo::input, Edges::from, true>, peak};

}  // namespace mxgluon::cpu::MXGLUON_ISA
