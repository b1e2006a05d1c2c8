// How a call's Python result is put together. It is parsed from nested tuples, whose objects it borrows:
//
//   ("result", kind, index)                     a new array
//   ("view", kind, input, offset, shape)        a range of an input; the last two are size registers
//   ("argument", index)                         the very object that was passed
//   ("size", register) and ("real", register)   numbers
//   ("constant", object)
//   ("container", maker, recipes)               `maker(list of items)`
#pragma once

#include "python/interpreter.h"
#include "runtime/executable.h"

namespace mxgluon::python {

class Recipe {
 public:
  explicit Recipe(nb::handle description);
  nb::object build(const Call& call, std::span<PyObject* const> arguments) const;

 private:
  enum class Kind : uint8_t { result, view, argument, size, real, constant, container };

  Kind kind_;
  nb::handle object_;
  int index_ = 0, offset_ = 0;
  std::vector<int> shape_;
  std::vector<Recipe> items_;
};

}  // namespace mxgluon::python
