// A compiled trace: kernel calls over buffers, with every size still a register of a formula.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "runtime/memory/array.h"
#include "runtime/programs/formula.h"

namespace mxgluon {

struct Program {
  using Registers = std::vector<int>;
  using Source = std::array<std::string, 3>;  // an operator, the path of its block, and that block's type

  enum class Space : uint8_t { arena, prepared, scalars, external };
  struct Buffer {
    Space space;
    int slot;  // which scalar, external array or prepared value
    int size;  // a register, in elements
    DType dtype;
    bool constant;
    int first, last;  // the steps between which it is alive
  };
  struct Operand {
    int buffer, offset;
    Registers shape, strides;
  };
  // The kernel "jump" goes to the step `target`: always, or if its one input, a bool, is false.
  struct Step {
    std::string kernel;
    std::vector<Operand> inputs, outputs;
    Attributes attrs;  // in which each integer is a register
    Phase phase;
    std::string origin;
    // Makes the kernel of a step that calls back into the host language, in place of the device.
    std::function<KernelPtr(const KernelSpec&, Device&)> callback;
    std::vector<Source> sources = {};  // that of `origin`, and then those of what was fused into the step
    bool copies = false;               // whether it only moves its input to its output
    int twin = -1;  // an earlier step whose kernel serves this one too, as in a model's repeated layers
  };
  struct Scalar {
    enum class Source : uint8_t { size, real, seed, stream, given } source;
    int index;  // a register, the stream's distance from the call's first, or one of `head_sets`
    DType dtype;
  };
  struct External {
    Registers shape;
    DType dtype;
  };

  Device* device = nullptr;
  bool eager = false;  // a single operator's
  Formula sizes, reals;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;  // in order of phase
  std::vector<Scalar> scalars;

  // Numbered in this order: inputs, results, head gradients, gradients, and then `tables`.
  std::vector<External> externals;
  std::vector<ArrayPtr> tables;
  int inputs = 0, results = 0;
  std::vector<int> written;   // the inputs that the forward phase changes
  std::vector<int> recorded;  // those of them that a recorded call gives a new history
  std::vector<int> heads;     // the result or written input that each head gradient is for
  std::vector<int> reached;   // the input that each gradient is for
  std::vector<int> seeds;     // for each gradient, its `TapeNode::seed`; empty if none has one
  std::vector<int> blocked;   // the gradients that are always zero
  bool is_linear = true;      // whether all are, if the head gradients are
  std::vector<int> retained;  // the externals that a differentiable backward is computed from
  // Positions in `heads`. A `given` scalar tells whether backward has a gradient for any of a set.
  std::vector<std::vector<int>> head_sets;
  std::vector<int> feeds;  // the set that each gradient comes from; empty if there is just one head
  int streams = 0;         // of random numbers, at most
  int spare_streams = -1;  // the result, if any, that tells how many of them the call did not draw

  int prepared_values = 0;

  int first_head() const { return inputs + results; }
  int first_gradient() const { return first_head() + static_cast<int>(heads.size()); }
  // Places in `Frame::bases`.
  size_t first_prepared() const { return Frame::kExternals + externals.size() + tables.size(); }
  size_t first_packed() const { return first_prepared() + prepared_values; }
};

}  // namespace mxgluon
