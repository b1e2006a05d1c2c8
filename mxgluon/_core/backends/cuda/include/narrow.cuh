// Weights in int8 or int4, as mxgluon/_core/primitives/narrow_weights.py lays them out. They are widened as
// they are loaded, so a product reads only the codes and scales from memory.

constexpr int kWeightGroup = 32;

// Stands for the address of a weight. A code of `u8` holds two.
template <class Code>
struct Coded {
  const Code* row;
  const BFloat* scales;
  i64 at;

  __device__ explicit operator bool() const { return true; }
};

template <int V, class Code>
__device__ Pack<float, V> load(Coded<Code> from) {
  constexpr int kEach = is<Code, u8> ? 2 : 1;
  const auto codes =
      *reinterpret_cast<const Pack<Code, (V + kEach - 1) / kEach>*>(from.row + u64(from.at) / kEach);
  const float scale = widen(from.scales[u64(from.at) / kWeightGroup]);
  Pack<float, V> x;
  EACH(v, V) {
    const int code = codes[v / kEach], half = V > 1 ? v % 2 : from.at & 1;
    x[v] = float(kEach == 1 ? code : (code >> 4 * half & 15) - 8) * scale;
  }
  return x;
}
