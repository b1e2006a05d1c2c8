#include "runtime/tape/tape.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "runtime/memory/views.h"
#include "runtime/tape/blocked.h"

namespace mxgluon {
namespace {

std::atomic<uint64_t> next_serial;

// Whether nothing else can see a change to this gradient.
bool is_own(const ArrayPtr& gradient) {
  return gradient.use_count() == 1 && gradient->storage.use_count() == 1 && !gradient->storage->shared &&
         !gradient->edge && !is_blocked(gradient);
}

// One pass backwards over the nodes that the heads depend on.
class Sweep {
 public:
  Sweep(std::span<const ArrayPtr> heads, const BackwardOptions& options, Host& host)
      : options_(options), host_(host) {
    for (const ArrayPtr& head : heads) {
      if (head->edge && head->edge.node->released) fail_released();
      refresh_history(*head);
      if (!head->edge) {
        throw Error(
            "cannot differentiate an array that was not computed under autograd.record() from arrays that "
            "have a gradient (attach_grad)");
      }
      visit(head->edge);
    }
    for (size_t i = 0; i < order_.size(); ++i) {
      for (const Edge& edge : order_[i]->node->inputs) visit(edge);
    }
    std::ranges::sort(order_, std::greater{}, [](const State* state) { return state->node->serial; });
  }

  // Runs only the nodes that lie between the heads and `wanted`.
  void aim_at(std::span<const ArrayPtr> wanted) {
    for (State* state : order_) state->runs = false;
    for (const ArrayPtr& array : wanted) {
      if (State* state = find(array->edge)) {
        state->wanted = true;
        check_whole(*state, array->edge.index);
      }
    }
    for (auto it = order_.rbegin(); it != order_.rend(); ++it) {
      (*it)->runs = std::ranges::any_of((*it)->node->inputs, [&](const Edge& edge) {
        return edge && (find(edge)->runs || find(edge)->wanted);
      });
    }
  }

  void run(std::span<const ArrayPtr> heads, std::span<const ArrayPtr> head_gradients) {
    // Everything is checked first, so that a failure leaves every gradient as it was.
    for (const State* state : order_) {
      if (state->node->released) fail_released();
      if (state->runs) state->node->check(options_);
    }
    if (std::ranges::any_of(head_gradients, [](const ArrayPtr& given) { return given != nullptr; }))
      find_buffers();
    for (size_t i = 0; i < heads.size(); ++i)
      deliver(heads[i]->edge, first_gradient(heads[i], head_gradients[i]));
    // Variables come last: a node may still have to read a gradient buffer that one will overwrite.
    std::ranges::stable_partition(order_, [](const State* state) { return !state->variable; });
    for (State* state : order_) {
      if (state->runs) step(*state);
    }
  }

  ArrayPtr gradient(const Edge& edge, const Array& array) {
    State* state = find(edge);
    if (!state) return nullptr;
    ArrayPtr& found = state->gradients[edge.index];
    // A variable that was recorded but spared is no mistake of the caller's.
    if (!found && state->variable) found = make_zeros(array.device(), array.type);
    make_dense(found);
    return found;
  }

 private:
  struct State {
    std::shared_ptr<TapeNode> node;
    Variable* variable = nullptr;
    std::vector<ArrayPtr> gradients;
    std::vector<bool> is_used;  // for each output of a node that has several
    int arrivals = 0;
    bool runs = true, wanted = false;
  };

  [[noreturn]] static void fail_released() {
    throw Error("an earlier backward has freed this graph; give that one retain_graph=True");
  }

  static void check_whole(const State& state, int output) {
    std::vector<int> others;
    for (int i = 0; i < std::ssize(state.is_used); ++i) {
      if (state.is_used[i] && i != output) others.push_back(i);
    }
    if (!others.empty() && state.node->lies_behind(output, others)) {
      throw Error(
          "cannot give the gradient of an array that a hybridized call went on to use, since that call is "
          "differentiated as a whole; call hybridize(False), or hybridize the parts before and after it");
    }
  }

  State* find(const Edge& edge) {
    const auto found = states_.find(edge.node.get());
    return found == states_.end() ? nullptr : &found->second;
  }

  void visit(const Edge& edge) {
    if (!edge) return;
    State& state = states_[edge.node.get()];
    if (edge.node->outputs > 1) {
      state.is_used.resize(edge.node->outputs);
      state.is_used[edge.index] = true;
    }
    if (state.arrivals++ > 0) return;
    state.node = edge.node;
    state.variable = as_variable(edge);
    state.gradients.resize(edge.node->outputs);
    order_.push_back(&state);
  }

  void find_buffers() {
    for (const State* state : order_) {
      if (!state->variable || !state->variable->grad) continue;
      buffers_.insert(state->variable->grad->storage.get());
      has_shared_buffer_ |= state->variable->grad->storage->shared;
    }
  }

  ArrayPtr first_gradient(const ArrayPtr& head, const ArrayPtr& given) {
    if (!given) return host_.ones_like(detach(*head));
    if (given->type->shape != head->type->shape || given->type->dtype != head->type->dtype ||
        &given->device() != &head->device()) {
      throw Error("a head gradient must have the shape, dtype and device of its head");
    }
    // A gradient buffer given as a head gradient must outlast the writes to it.
    const bool may_overlap =
        buffers_.contains(given->storage.get()) || (has_shared_buffer_ && given->storage->shared);
    return may_overlap ? move_to(given->device(), given, options_.create_graph) : given;
  }

  void deliver(const Edge& edge, ArrayPtr gradient) {
    if (!edge || !gradient) return;
    ArrayPtr& total = find(edge)->gradients[edge.index];
    if (!total) {
      total = std::move(gradient);
      return;
    }
    if (total->storage && is_blocked(gradient)) return;
    if (as_rows(total) && !as_rows(gradient)) std::swap(total, gradient);
    if (RowGradient* rows = as_rows(total)) {
      std::ranges::move(as_rows(gradient)->parts, std::back_inserter(rows->parts));
    } else if (as_rows(gradient)) {
      total = with_rows(std::move(total), *as_rows(gradient));
    } else {
      total = host_.add(total, gradient);
    }
  }

  ArrayPtr with_rows(ArrayPtr total, const RowGradient& rows) const {
    if (!is_own(total)) total = move_to(total->device(), total, options_.create_graph);
    for (const RowGradient::Part& part : rows.parts) options_.add_rows(total, part);
    return total;
  }

  void make_dense(ArrayPtr& gradient) const {
    if (const RowGradient* rows = as_rows(gradient))
      gradient = with_rows(make_zeros(rows->parts[0].rows->device(), rows->type), *rows);
  }

  // A variable's only gradient is computed straight into its buffer, unless a node has saved that or may
  // read the same memory as another library's.
  ArrayPtr destination(const Edge& edge) {
    const State* state = find(edge);
    const bool direct = state && state->variable && state->runs && state->arrivals == 1 &&
                        !state->variable->accumulates && !options_.create_graph && state->variable->grad &&
                        state->variable->grad->storage.use_count() == 1 &&
                        !state->variable->grad->storage->shared;
    return direct ? state->variable->grad : nullptr;
  }

  // A total that a node has been given to add to, and where it was.
  struct Loan {
    size_t input;
    Edge edge;
    ArrayPtr total;
  };

  // Takes the total at `edge`, or that of the array which it is only a reshape of.
  ArrayPtr borrow_total(size_t input, Edge edge, std::vector<Loan>& loans) {
    for (State* state = find(edge); state; state = find(edge)) {
      ArrayPtr& total = state->gradients[edge.index];
      if (is_own(total)) return loans.emplace_back(input, edge, std::move(total)).total;
      if (total || state->wanted || !state->runs || !state->node->only_reshapes() || state->node->released)
        break;
      edge = state->node->inputs[0];
    }
    return nullptr;
  }

  // The memory that the node is offered for a gradient.
  ArrayPtr offer(State& state, size_t input, const Edge& edge, std::vector<Loan>& loans) {
    const int seed = state.node->seed(input);
    if (seed == TapeNode::kNoSeed) return destination(edge);
    if (options_.create_graph || are_blocked(state.gradients)) return nullptr;
    if (seed != TapeNode::kTotal)
      return !state.wanted && is_own(state.gradients[seed]) ? state.gradients[seed] : nullptr;
    if (ArrayPtr total = borrow_total(input, edge, loans)) return total;
    // With several heads the node may find that it has no gradient to give.
    ArrayPtr buffer = state.node->outputs == 1 ? destination(edge) : nullptr;
    if (buffer) buffer->device().fill_zero(buffer->data(), buffer->type->bytes);
    return buffer;
  }

  // Whether the node would only add zeros to gradients that exist.
  bool is_idle(const State& state) {
    const auto has_total = [&](const Edge& edge) {
      return !edge || (find(edge)->gradients[edge.index] && find(edge)->gradients[edge.index]->storage);
    };
    return !options_.create_graph && are_blocked(state.gradients) && state.node->is_linear() &&
           std::ranges::all_of(state.node->inputs, has_total);
  }

  void run_node(State& state) {
    if (!state.variable || state.variable->grad) {
      for (ArrayPtr& gradient : state.gradients) make_dense(gradient);
    }
    const std::vector<Edge> inputs = state.node->inputs;
    std::vector<ArrayPtr> gradients(inputs.size());
    std::vector<Loan> loans;
    for (size_t i = 0; i < inputs.size(); ++i) gradients[i] = offer(state, i, inputs[i], loans);
    state.node->backward(state.gradients, gradients, options_, host_);
    for (Loan& loan : loans) {
      if (!gradients[loan.input]) deliver(loan.edge, std::move(loan.total));
    }
    for (size_t i = 0; i < inputs.size(); ++i) deliver(inputs[i], std::move(gradients[i]));
  }

  void step(State& state) {
    TapeNode& node = *state.node;
    if (std::ranges::any_of(state.gradients, [](const ArrayPtr& g) { return g != nullptr; })) {
      if (node.released) fail_released();
      if (!is_idle(state)) run_node(state);
    } else if (state.variable) {
      state.variable->spared = true;
    }
    if (!state.wanted) state.gradients.clear();
    if (!options_.retain_graph) node.release();
  }

  const BackwardOptions& options_;
  Host& host_;
  std::unordered_map<const TapeNode*, State> states_;
  std::vector<State*> order_;
  std::unordered_set<const Storage*> buffers_;  // of the variables' gradients
  bool has_shared_buffer_ = false;
};

}  // namespace

TapeNode::TapeNode(std::vector<Edge> inputs, size_t outputs)
    : inputs(std::move(inputs)), outputs(outputs), serial(next_serial++) {}

TapeNode::~TapeNode() {
  // A long chain would overflow the stack if each node destroyed the next.
  std::vector<Edge> pending = std::move(inputs);
  while (!pending.empty()) {
    const Edge edge = std::move(pending.back());
    pending.pop_back();
    if (edge.node.use_count() != 1) continue;
    std::ranges::move(edge.node->inputs, std::back_inserter(pending));
    edge.node->inputs.clear();
  }
}

void TapeNode::release() {
  inputs.clear();
  released = true;
}

void Variable::backward(std::span<const ArrayPtr> heads, std::span<ArrayPtr>, const BackwardOptions&,
                        Host& host) {
  if (grad && accumulates) {
    // Other threads run during the sum. If one has added its own gradient meanwhile, this one starts again.
    ArrayPtr sum;
    uint64_t version = 0;
    do {
      version = grad->storage->version;
      sum = host.add(grad, heads[0]);
    } while (version != grad->storage->version);
    copy_contents(*grad, *sum);
  } else if (grad) {
    copy_contents(*grad, *heads[0]);
  } else {
    receive(heads[0]);
  }
  fresh = true;
}

Variable* as_variable(const Edge& edge) { return dynamic_cast<Variable*>(edge.node.get()); }

void backward(std::span<const ArrayPtr> heads, std::span<const ArrayPtr> head_gradients,
              const BackwardOptions& options, Host& host) {
  Sweep(heads, options, host).run(heads, head_gradients);
}

std::vector<ArrayPtr> gradients(std::span<const ArrayPtr> heads, std::span<const ArrayPtr> head_gradients,
                                std::span<const ArrayPtr> wanted, const BackwardOptions& options,
                                Host& host) {
  Sweep sweep(heads, options, host);
  for (const ArrayPtr& array : wanted) refresh_history(*array);
  sweep.aim_at(wanted);
  std::vector<Edge> edges;
  for (const ArrayPtr& array : wanted) edges.push_back(array->edge);
  sweep.run(heads, head_gradients);
  std::vector<ArrayPtr> found;
  for (size_t i = 0; i < edges.size(); ++i) {
    // A gradient that only passed through is still the caller's head gradient, or another result.
    ArrayPtr gradient = sweep.gradient(edges[i], *wanted[i]);
    const bool shared = gradient && (gradient.use_count() > 2 || gradient->storage.use_count() > 1);
    found.push_back(shared ? move_to(gradient->device(), gradient, options.create_graph) : gradient);
  }
  return found;
}

}  // namespace mxgluon
