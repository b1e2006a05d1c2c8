// What a trace assumed of Python's objects. It is parsed from tuples, whose objects it borrows; they are made
// in mxgluon/_core/engine/state/guards.py.
//
// A *holder* is an object that is the same on every call, written `(object,)`, or the index of one that an
// earlier check has loaded. A check is `(kind, holder, detail, entries)`:
//
//   "attributes"       the instance's dict. `detail` is (type, names): no other of these names may appear
//   "all_attributes"   the same, but only these names may appear
//   "names"            some keys of a dict, such as a module's
//   "items"            a whole dict, in order
//   "sequence"         a whole list or tuple
//   "computed"         `key(holder)` for each entry; one that raises is absent
//   "buffer"           the bytes are those of `detail`
//   "array"            `detail` is (dtype, rank, device, shape or None)
//   "contents"         the array's elements are the bytes of `detail`
//
// An entry is `(key, expectation, operand, index)`. The value is "absent", "present", the "same" object as
// the operand or "equal" to it, an "alias" of the loaded object `index`, or of the operand's type ("load"),
// and then becomes the object `index`.
#pragma once

#include <memory_resource>

#include "python/interpreter.h"
#include "runtime/programs/executable.h"

namespace mxgluon::python {

// The objects that one call has loaded or built. The first are its owner, its arguments and its keywords.
using Objects = std::pmr::vector<nb::object>;

class Guards {
 public:
  explicit Guards(nb::handle description);

  // Whether the trace stands for a call now. If so, `objects` has all that it loads.
  bool hold(Objects& objects);
  // Gives the call the arrays and numbers among those. Its arrays from `first` on are the captured ones.
  bool feed(const Objects& objects, Call& call, size_t first) const;

  size_t objects() const { return objects_; }

 private:
  enum class Kind : uint8_t {
    attributes,
    all_attributes,
    names,
    items,
    sequence,
    computed,
    buffer,
    array,
    contents
  };
  enum class Expectation : uint8_t { absent, present, same, equal, alias, load };
  enum class Source : uint8_t { array, shape, size, real };

  struct Entry {
    PyObject *key, *operand;
    Expectation expectation;
    int index;
    Py_ssize_t position = 0;  // where a dict last had the key
  };

  struct Check {
    Kind kind;
    bool loads = false;  // whether an entry has to do with loaded objects
    int index = -1;
    PyObject *holder = nullptr, *type = nullptr, *detail = nullptr;
    uint64_t version = 0;  // of the dict or the storage, when the check last held
    std::vector<Entry> entries;
    // A dict gains keys at its end, so while its size and its last key stay, it has no new one.
    Py_ssize_t size = -1, last_position = 0;
    nb::object last_key;
    std::weak_ptr<Storage> storage;
    int64_t offset = 0;
  };

  struct Feed {
    Source source;
    int index, position;
  };

  static bool meets(const Entry& entry, PyObject* value, Objects& objects);
  static bool holds(Check& check, PyObject* holder, Objects& objects);
  static bool dict_holds(Check& check, PyObject* dict, Objects& objects);
  static bool has_no_new_name(Check& check, PyObject* dict);
  static bool has_contents(Check& check, const Array& array);
  bool are_distinct(const Objects& objects) const;

  size_t objects_;
  std::vector<Check> checks_;
  std::vector<Feed> feeds_;
  std::vector<int> distinct_;     // loaded objects that must differ from each other, and from all of
  std::vector<PyObject*> fixed_;  // these, which are sorted
};

}  // namespace mxgluon::python
