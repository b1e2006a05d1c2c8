// How a call's Python result is put together. It is parsed from nested tuples, whose objects it borrows:
//
//   ("result", kind, index)                     a new array
//   ("view", kind, input, offset, shape)        a range of an input; the last two are size registers
//   ("argument", index)                         the very object that was passed
//   ("size", register) and ("real", register)   numbers
//   ("constant", object)
//   ("container", maker, recipes)               `maker(list of items)`
//   ("call", function, recipes)                 `function(*items)`, which may change Python's state
//   ("object", index)                           one that the guards have loaded, or that was saved
//   ("save", index, recipe)                     the recipe's result, which is also saved
//   ("last", None, recipes)                     each in turn, for the last one's result
#pragma once

#include "python/guards.h"

namespace mxgluon::python {

class Recipe {
 public:
  explicit Recipe(nb::handle description);
  nb::object build(const Call& call, std::span<PyObject* const> arguments, Objects& objects) const;

 private:
  enum class Kind : uint8_t {
    result,
    view,
    argument,
    size,
    real,
    constant,
    container,
    call,
    object,
    save,
    last
  };

  Kind kind_;
  nb::handle object_;
  int index_ = 0, offset_ = 0;
  std::vector<int> shape_;
  std::vector<Recipe> items_;
};

}  // namespace mxgluon::python
