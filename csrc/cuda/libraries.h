// What all uses of cuBLASLt and cuDNN share. Each such step also has a generated kernel, which takes over,
// with a message, if the library cannot start, has no algorithm, fails to run or gives other results.
#pragma once

#include <functional>
#include <list>
#include <optional>
#include <set>

#include "cuda/device.h"

namespace mxgluon::cuda {

inline constexpr int64_t kWorkspaceAlignment = 256;

// A launch on the step's operands that completes what a library leaves, such as an epilogue that it lacks.
inline constexpr Key<Records> kFinish{"finish"};

// One algorithm of a library. It holds no state between runs, so steps may share it.
struct Method {
  std::string name;
  int64_t workspace_bytes;
  std::function<void(const KernelArgs&, Stream)> enqueue;
};

// What won for a problem: a library's method, or else the generated kernel with this many splits.
struct Choice {
  std::optional<Method> method;
  bool finishes = false;  // `kFinish` follows the method
  int64_t splits = 0;
};

// The kernel for a choice. `alignments` has what the method expects of each operand, in bytes.
std::unique_ptr<GpuKernel> build(Gpu& gpu, const KernelSpec& spec, const Choice& choice,
                                 const Ints& alignments);

// A GPU's library handles, made on first use. A handle serves one thread at a time.
class Libraries {
 public:
  // What `choose` gave for this problem, which it is asked only once. `details` tell problems apart.
  const Choice& choice_for(const KernelSpec& spec, const Ints& details,
                           const std::function<Choice()>& choose);
  // What `find` gives, or nothing if it throws.
  std::vector<Method> ask(const std::string& library, const std::function<std::vector<Method>()>& find);
  // Prints, once for each reason, that a generated kernel takes over.
  void report(const std::string& reason);

  std::mutex mutex;
  std::optional<BlasLt> lt;
  std::optional<Dnn> dnn;
  void *lt_handle = nullptr, *dnn_handle = nullptr;
  int attentions_compiled = 0;

 private:
  std::list<std::pair<std::string, Choice>> choices_;  // the most recently used first
  std::set<std::string> reported_;
};

}  // namespace mxgluon::cuda
