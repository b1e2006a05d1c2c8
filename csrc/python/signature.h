// Splits a call's arguments into what selects a trace and what is fed to it. The walk has the order of
// mxgluon/_core/engine/objects/tree.py.
#pragma once

#include <memory_resource>
#include <unordered_map>

#include "python/interpreter.h"
#include "runtime/programs/executable.h"

namespace mxgluon::python {

// What an int among the arguments is.
enum class IntRole : uint8_t { fixed, real, size };

// Whether a double holds it exactly.
inline bool is_moderate(int64_t value) { return -(int64_t{1} << 53) < value && value < int64_t{1} << 53; }

struct IntRoles {
  IntRole others = IntRole::fixed;
  std::vector<IntRole> positional;
  std::vector<std::pair<nb::object, IntRole>> named;
};

class Signature {
 public:
  // Fills `call`. With `roles`, also lists what each leaf became, for the tracer.
  // With `guarded`, an object counts only by its type, and guards answer for the rest.
  Signature(PyObject* args, PyObject* kwargs, const IntRoles& ints, bool guarded, Call& call,
            nb::list* roles = nullptr);

  bool matches(std::span<const uint64_t> other_words, nb::handle other_objects) const;

  std::pmr::vector<uint64_t> words;
  std::pmr::vector<PyObject*> objects;  // compared with ==
  std::pmr::vector<PyObject*> arrays;   // the Python objects of `call.arrays`
  std::pmr::vector<PyObject*> kinds;    // types whose addresses are in `words`
  size_t hash = 0;
  bool diverts = false;  // a tracer, a complex number or something unhashable is among the arguments

 private:
  enum class Tag : uint8_t { array, repeat, sequence, dict, slice, real, integral, size, integer, object };

  void add(Tag tag, uint64_t payload = 0) { words.push_back(payload << 8 | static_cast<uint8_t>(tag)); }
  void add_kind(PyObject* object);
  void note(const char* role, size_t position);
  void walk(PyObject* object, IntRole role, int depth);
  void meet_container(PyObject* object);
  size_t position_of(PyObject* array);
  void add_array(PyObject* object);
  void add_real(Tag tag, double value);
  bool add_integer(PyObject* object, IntRole role);
  void add_object(PyObject* object);

  std::pmr::vector<PyObject*> containers_;           // those met so far that have several references
  std::unordered_map<PyObject*, size_t> positions_;  // of the first of `arrays`, once those are many
  bool repeats_container_ = false;
  bool guarded_;
  Call& call_;
  nb::list* roles_;
};

}  // namespace mxgluon::python
