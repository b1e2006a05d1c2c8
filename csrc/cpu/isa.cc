#include "cpu/isa.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <cstdlib>

#include "cpu/kernels.h"

namespace mxgluon::cpu {
namespace {

constexpr std::array<std::string_view, 3> kIsaNames = {"baseline", "avx2", "avx512"};

std::atomic<bool> keep_to_plain{false};

// The features are those that CMakeLists.txt enables for each set.
Isa best_of_processor() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::baseline;
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return wide ? Isa::avx512 : Isa::avx2;
#else
  return Isa::baseline;
#endif
}

Isa best_allowed() {
  const char* setting = std::getenv("MXGLUON_MAX_ISA");
  if (!setting || !*setting) return Isa::avx512;
  std::string name = setting;
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (name == "neon") return Isa::baseline;
  const auto found = std::ranges::find(kIsaNames, name);
  if (found == kIsaNames.end()) {
    throw Error("MXGLUON_MAX_ISA must be baseline, avx2, avx512 or neon, but it is '" + std::string(setting) +
                "'");
  }
  return static_cast<Isa>(found - kIsaNames.begin());
}

}  // namespace

Isa active_isa() {
  static const Isa isa = std::min(best_of_processor(), best_allowed());
  return isa;
}

std::string_view instruction_set() {
  const std::string_view name = kIsaNames[static_cast<size_t>(active_isa())];
#if defined(__aarch64__)
  if (name == "baseline") return "neon";
#endif
  return name;
}

bool plain_only() { return keep_to_plain.load(std::memory_order_relaxed); }

void set_plain_only(bool plain) { keep_to_plain.store(plain, std::memory_order_relaxed); }

}  // namespace mxgluon::cpu
