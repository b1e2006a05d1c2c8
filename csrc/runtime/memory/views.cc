#include "runtime/memory/views.h"

#include "runtime/tape/blocked.h"
#include "runtime/tape/tape.h"

namespace mxgluon {
namespace {

void write(const ArrayPtr& to, const ArrayPtr& from, bool recording) {
  copy_contents(*to, *from);
  if (recording) record_write(*to, from->edge);
}

class ViewNode final : public TapeNode {
 public:
  ViewNode(const Array& whole, const Array& part)
      : TapeNode({whole.edge}, 1),
        whole_(whole.type),
        offset_(part.offset - whole.offset),
        is_whole_(part.type->bytes == whole_->bytes) {}

  bool is_linear() const override { return true; }
  bool only_reshapes() const override { return is_whole_; }
  int seed(size_t) const override { return is_whole_ ? kNoSeed : kTotal; }

  void backward(std::span<const ArrayPtr> heads, std::span<ArrayPtr> gradients,
                const BackwardOptions& options, Host&) override {
    const ArrayPtr& head = heads[0];
    if (is_whole_) {
      gradients[0] = options.create_graph ? make_view(head, 0, whole_, true) : retyped(*head, whole_);
    } else if (gradients[0]) {
      gradients[0] = retyped(*gradients[0], whole_);
      options.add_to(make_view(gradients[0], offset_, head->type, false), head);
    } else {
      gradients[0] = make_zeros(head->device(), whole_);
      write(make_view(gradients[0], offset_, head->type, false), head, options.create_graph);
    }
    pass_on_blocked(heads, gradients);
  }

 private:
  TypePtr whole_;
  int64_t offset_;
  bool is_whole_;
};

// From the whole array before a write, and the part written, to the whole array after it.
class WriteNode final : public TapeNode {
 public:
  WriteNode(const Array& whole, const Array& part)
      : TapeNode({whole.edge, part.edge}, 1), part_(part.type), offset_(part.offset - whole.offset) {}

  bool is_linear() const override { return true; }
  int seed(size_t input) const override { return input == 0 ? 0 : kNoSeed; }

  void backward(std::span<const ArrayPtr> heads, std::span<ArrayPtr> gradients,
                const BackwardOptions& options, Host&) override {
    Device& device = heads[0]->device();
    // A view would keep the whole alive, and shared.
    gradients[1] =
        move_to(device, make_view(heads[0], offset_, part_, options.create_graph), options.create_graph);
    gradients[0] = gradients[0] ? retyped(*gradients[0], heads[0]->type)
                                : move_to(device, heads[0], options.create_graph);
    write(make_view(gradients[0], offset_, part_, false), make_zeros(device, part_), options.create_graph);
    pass_on_blocked(heads, gradients);
  }

 private:
  TypePtr part_;
  int64_t offset_;
};

class MoveNode final : public TapeNode {
 public:
  explicit MoveNode(const Array& source) : TapeNode({source.edge}, 1), home_(source.device()) {}

  void backward(std::span<const ArrayPtr> heads, std::span<ArrayPtr> gradients,
                const BackwardOptions& options, Host&) override {
    gradients[0] = move_to(home_, heads[0], options.create_graph);
  }

 private:
  Device& home_;
};

Edge view_edge(const Array& whole, const Array& part) {
  return whole.edge ? Edge{std::make_shared<ViewNode>(whole, part)} : Edge{};
}

}  // namespace

ArrayPtr make_view(const ArrayPtr& parent, int64_t offset, TypePtr type, bool recording) {
  if (type->bytes == 0) offset = 0;
  if (offset < 0 || offset + type->bytes > parent->type->bytes)
    throw IndexError("a view lies outside its array");
  auto view = std::make_shared<Array>(std::move(type), parent->storage, parent->offset + offset);
  view->base = parent->base ? parent->base : parent;
  view->epoch = view->base->epoch;
  if (recording) {
    refresh_history(*parent);
    view->edge = view_edge(*parent, *view);
  }
  return view;
}

ArrayPtr retyped(const Array& array, TypePtr type) {
  return std::make_shared<Array>(std::move(type), array.storage, array.offset);
}

ArrayPtr move_to(Device& device, const ArrayPtr& array, bool recording) {
  ArrayPtr copy = copy_to(device, *array);
  if (recording) refresh_history(*array);
  if (recording && array->edge) copy->edge = {std::make_shared<MoveNode>(*array)};
  return copy;
}

void refresh_history(Array& array) {
  if (array.base && array.epoch != array.base->epoch) {
    refresh_history(*array.base);
    array.edge = view_edge(*array.base, array);
    array.epoch = array.base->epoch;
  } else if (array.edge && array.edge.node->released) {
    array.edge = {};
  }
}

void record_write(Array& array, Edge edge) {
  array.edge = std::move(edge);
  if (!array.base) {
    ++array.epoch;
    return;
  }
  Array& whole = *array.base;
  refresh_history(whole);
  if (array.type->bytes == whole.type->bytes) whole.edge = {};  // Nothing is left of what it held.
  if (whole.edge || array.edge) whole.edge = {std::make_shared<WriteNode>(whole, array)};
  array.epoch = ++whole.epoch;
}

}  // namespace mxgluon
