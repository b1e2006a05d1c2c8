#include "python/recipe.h"

#include <nanobind/stl/vector.h>

#include "runtime/memory/views.h"

namespace mxgluon::python {

Recipe::Recipe(nb::handle description) {
  const auto part = [&](int i) { return nb::handle(PyTuple_GET_ITEM(description.ptr(), i)); };
  kind_ = parse_name<Kind>(part(0), {"result", "view", "argument", "size", "real", "constant", "container",
                                     "call", "object", "save", "last"});
  object_ = part(1);
  if (kind_ == Kind::container || kind_ == Kind::call || kind_ == Kind::last) {
    for (nb::handle item : part(2)) items_.emplace_back(item);
  } else if (kind_ != Kind::constant) {
    index_ = nb::cast<int>(part(kind_ == Kind::result || kind_ == Kind::view ? 2 : 1));
  }
  if (kind_ == Kind::save) items_.emplace_back(part(2));
  if (kind_ == Kind::view) {
    offset_ = nb::cast<int>(part(3));
    shape_ = nb::cast<std::vector<int>>(part(4));
  }
}

nb::object Recipe::build(const Call& call, std::span<PyObject* const> arguments, Objects& objects) const {
  const Ints& sizes = call.plan->registers;
  switch (kind_) {
    case Kind::result:
      return wrap(object_, call.arrays[call.plan->program->inputs + index_]);
    case Kind::view: {
      const ArrayPtr& parent = call.arrays[index_];
      Ints shape;
      for (int size : shape_) shape.push_back(sizes[size]);
      const DType dtype = parent->type->dtype;
      auto type = std::make_shared<ArrayType>(std::move(shape), dtype);
      return wrap(object_,
                  make_view(parent, sizes[offset_] * size_of(dtype), std::move(type), call.recording));
    }
    case Kind::argument:
      return nb::borrow(arguments[index_]);
    case Kind::size:
      return nb::int_(sizes[index_]);
    case Kind::real:
      return nb::float_(call.real_registers[index_]);
    case Kind::constant:
      return nb::borrow(object_);
    case Kind::object:
      return objects[index_];
    case Kind::save:
      return objects[index_] = items_[0].build(call, arguments, objects);
    case Kind::last: {
      nb::object last;
      for (const Recipe& item : items_) last = item.build(call, arguments, objects);
      return last;
    }
    default:
      break;
  }
  nb::list items;
  for (const Recipe& item : items_) items.append(item.build(call, arguments, objects));
  if (kind_ == Kind::call) return call_python(object_, nb::tuple(items));
  return object_.ptr() == reinterpret_cast<PyObject*>(&PyList_Type) ? std::move(items) : object_(items);
}

}  // namespace mxgluon::python
