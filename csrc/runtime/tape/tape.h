// The record of calls that gradients flow back through.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/host.h"

namespace mxgluon {

// A gradient that is zero but for some rows: the sum of its parts, in which a row may repeat. It has the type
// of the whole, and is the only array without storage. A node may give one, but is always given dense ones.
struct RowGradient : Array {
  struct Part {
    ArrayPtr indices, rows;
  };
  RowGradient(TypePtr whole, Part part) : Array(std::move(whole), nullptr), parts{std::move(part)} {}
  std::vector<Part> parts;
};

inline RowGradient* as_rows(const ArrayPtr& gradient) {
  return gradient && !gradient->storage ? static_cast<RowGradient*>(gradient.get()) : nullptr;
}

struct BackwardOptions {
  bool retain_graph = false;
  bool create_graph = false;  // the gradients get a history of their own
  // Operator calls that change `total` in place.
  void (*add_rows)(const ArrayPtr& total, const RowGradient::Part& part) = nullptr;
  void (*add_to)(const ArrayPtr& total, const ArrayPtr& part) = nullptr;
};

class TapeNode : public std::enable_shared_from_this<TapeNode> {
 public:
  TapeNode(std::vector<Edge> inputs, size_t outputs);
  virtual ~TapeNode();

  // Throws if `backward` could not give the right gradients.
  virtual void check(const BackwardOptions& /*options*/) const {}
  // Whether any of the `others` was computed from the `output`. `backward` cannot tell it that gradient.
  virtual bool lies_behind(int /*output*/, const std::vector<int>& /*others*/) const { return false; }
  // Whether all its gradients are zero if the heads are.
  virtual bool is_linear() const { return false; }
  // Whether its one gradient is its head, in another shape.
  virtual bool only_reshapes() const { return false; }
  // The gradient of a small read or write is a small change to a large array, its seed. That is `kTotal`,
  // the input's gradient so far, for a read. For a write it is the head, whose position this gives.
  static constexpr int kNoSeed = -1, kTotal = -2;
  virtual int seed(size_t /*input*/) const { return kNoSeed; }
  // `heads` has a gradient, or null, for each output. `gradients` has an entry for each input: null, or
  // memory that the node may write that gradient to. If the input has a seed, that memory holds it, in any
  // shape; without memory a total counts as zeros. It leaves the gradients there, or null where there is
  // none.
  virtual void backward(std::span<const ArrayPtr> heads, std::span<ArrayPtr> gradients,
                        const BackwardOptions& options, Host& host) = 0;
  // Frees what only `backward` needs. The outputs count as constants from then on.
  virtual void release();

  std::vector<Edge> inputs;
  const size_t outputs;
  const uint64_t serial;  // larger than those of its inputs
  bool released = false;
};

// Where gradients end.
class Variable final : public TapeNode {
 public:
  Variable(ArrayPtr grad, bool accumulates)
      : TapeNode({}, 1), grad(std::move(grad)), accumulates(accumulates) {}
  void backward(std::span<const ArrayPtr> heads, std::span<ArrayPtr>, const BackwardOptions&, Host&) override;
  void release() override {}

  const ArrayPtr grad;  // null if it is sparse
  // Stores a sparse variable's gradient, which may be a `RowGradient`.
  std::function<void(const ArrayPtr&)> receive;
  const bool accumulates;
  bool fresh = false;
  bool spared = false;  // a backward has come by with no gradient for it
};

Variable* as_variable(const Edge& edge);

// A null head gradient stands for ones.
void backward(std::span<const ArrayPtr> heads, std::span<const ArrayPtr> head_gradients,
              const BackwardOptions& options, Host& host);
// Gives the gradients of `wanted`, null where there is none, and leaves every variable's buffer alone.
std::vector<ArrayPtr> gradients(std::span<const ArrayPtr> heads, std::span<const ArrayPtr> head_gradients,
                                std::span<const ArrayPtr> wanted, const BackwardOptions& options, Host& host);

}  // namespace mxgluon
