#include "runtime/machine.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <limits>
#include <set>
#include <string>

#include "runtime/errors.h"
#include "runtime/openmp.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace mxgluon {
namespace {

constexpr std::array<const char*, 3> kIsaNames = {"baseline", "avx2", "avx512"};
constexpr int kUnlimited = std::numeric_limits<int>::max();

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

// The cores' worth of time that one control group may use, rounded up. Version 2 keeps both numbers in one
// file, and version 1 in two.
int quota_of_group(const std::string& folder) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kUnlimited;
  return static_cast<int>(std::min<int64_t>((quota + period - 1) / period, kUnlimited));
}

// The tightest quota of this process's groups and their ancestors.
int cgroup_quota() {
  int cores = kUnlimited;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string root = controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    for (;; path.erase(path.rfind('/'))) {
      cores = std::min(cores, quota_of_group(root + path));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return cores;
}

// One word of what Linux says of a logical processor, or nothing.
std::string describe(int processor, const std::string& file) {
  std::string word;
  std::ifstream("/sys/devices/system/cpu/cpu" + std::to_string(processor) + "/" + file) >> word;
  return word;
}

int count_cores() {
  std::set<std::string> cores;
#if defined(__linux__)
  cpu_set_t allowed;
  for (int i = 0; i < CPU_SETSIZE && (i > 0 || sched_getaffinity(0, sizeof allowed, &allowed) == 0); ++i) {
    if (CPU_ISSET(i, &allowed)) cores.insert(describe(i, "topology/thread_siblings_list"));
  }
#endif
  // OpenMP's count is of logical processors. Once it binds its threads, ours has a mask of one.
  const bool is_known = !cores.empty() && !cores.contains("") && omp_get_proc_bind() == omp_proc_bind_false;
  return std::min(is_known ? static_cast<int>(cores.size()) : omp_get_num_procs(), cgroup_quota());
}

// In KiB.
std::array<long, 3> find_caches(int cores) {
  std::array<long, 3> sizes = {32, 512, 4096};
  if (const char* setting = std::getenv("MXGLUON_CACHES"); setting && *setting) {
    char rest;
    if (std::sscanf(setting, "%9ld,%9ld,%9ld%c", &sizes[0], &sizes[1], &sizes[2], &rest) != 3 ||
        sizes[0] < 16 || !std::ranges::is_sorted(sizes)) {
      throw Error(
          "MXGLUON_CACHES must be three rising sizes in KiB, from 16, as in 32,512,4096, but it is '" +
          std::string(setting) + "'");
    }
    return sizes;
  }
  for (int index = 0; index < 4; ++index) {
    const std::string folder = "cache/index" + std::to_string(index) + "/";
    const long level = std::atol(describe(0, folder + "level").c_str()),
               size = std::atol(describe(0, folder + "size").c_str());
    if (level < 1 || level > 3 || size < 16 || describe(0, folder + "type") == "Instruction") continue;
    // A virtual machine sees all of the last cache, but few of the cores that share it.
    sizes[level - 1] = level < 3 ? size : std::min(size / std::clamp(cores, 8, 16), sizes[2]);
  }
  // Where the second is larger than this, it is shared.
  sizes[1] = std::clamp<long>(sizes[1], sizes[0], std::max<long>(sizes[0], 2048));
  sizes[2] = std::max(sizes[2], sizes[1]);
  return sizes;
}

Machine examine() {
  const Isa isa = std::min(best_of_processor(), best_allowed());
  const int cores = count_cores();
  const auto [first, second, last] = find_caches(cores);
  Machine found{.isa = isa,
                .isa_name = kIsaNames[static_cast<size_t>(isa)],
                .lanes = 4 << static_cast<int>(isa),
                .registers = isa == Isa::avx512 ? 32 : 16,
                .first_cache = first << 10,
                .second_cache = second << 10,
                .last_cache = last << 10,
                .cores = cores};
#if defined(__x86_64__)
  found.sums_bytes = isa == Isa::avx512 && __builtin_cpu_supports("avx512vnni");
  found.sums_bfloat16 = isa == Isa::avx512 && __builtin_cpu_supports("avx512bf16");
  unsigned version = 0, unused;
  __get_cpuid(1, &version, &unused, &unused, &unused);
  found.is_zen5 = __builtin_cpu_is("amd") && (version >> 8 & 0xf) + (version >> 20 & 0xff) == 0x1a;
#elif defined(__aarch64__)
  found.isa_name = "neon", found.registers = 32;
#if defined(__linux__)
  found.sums_bytes = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#endif
#endif
  return found;
}

}  // namespace

const Machine& machine() {
  static const Machine found = examine();
  return found;
}

}  // namespace mxgluon
