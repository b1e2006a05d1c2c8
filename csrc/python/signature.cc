#include "python/signature.h"

#include <algorithm>

#include "runtime/memory/views.h"

namespace mxgluon::python {

Signature::Signature(PyObject* args, PyObject* kwargs, const IntRoles& ints, bool guarded, Call& call,
                     nb::list* roles)
    : words(call.arrays.get_allocator()),
      objects(words.get_allocator()),
      arrays(words.get_allocator()),
      kinds(words.get_allocator()),
      containers_(words.get_allocator()),
      guarded_(guarded),
      call_(call),
      roles_(roles) {
  words.reserve(24);
  arrays.reserve(4);
  call.arrays.reserve(8);
  call.sizes.reserve(16);
  const Modes& mode = modes();
  call.recording = mode.recording;
  words.push_back(mode.recording | mode.training << 1 | mode.np_shape << 2 | mode.np_array << 3 |
                  mode.context_type << 4 | static_cast<uint64_t>(mode.context_index) << 8);
  const auto count = static_cast<size_t>(PyTuple_GET_SIZE(args));
  add(Tag::sequence, count);
  for (size_t i = 0; i < count; ++i) {
    walk(PyTuple_GET_ITEM(args, i), i < ints.positional.size() ? ints.positional[i] : ints.others, 0);
  }
  PyObject *key = nullptr, *value = nullptr;
  for (Py_ssize_t position = 0; kwargs && PyDict_Next(kwargs, &position, &key, &value);) {
    const auto named = std::ranges::find_if(ints.named, [&](const auto& entry) {
      return entry.first.ptr() == key || PyUnicode_Compare(entry.first.ptr(), key) == 0;
    });
    add_object(key);
    walk(value, named == ints.named.end() ? ints.others : named->second, 0);
  }
  for (uint64_t word : words) hash = (hash ^ word) * 0x9e3779b97f4a7c15 + (hash >> 32);
}

bool Signature::matches(std::span<const uint64_t> other_words, nb::handle other_objects) const {
  if (!std::ranges::equal(words, other_words)) return false;
  for (size_t i = 0; i < objects.size(); ++i) {
    const int equal = PyObject_RichCompareBool(objects[i], PyList_GET_ITEM(other_objects.ptr(), i), Py_EQ);
    if (equal < 0) throw nb::python_error();
    if (!equal) return false;
  }
  return true;
}

void Signature::add_kind(PyObject* object) {
  words.push_back(reinterpret_cast<uintptr_t>(Py_TYPE(object)));
  if (roles_) kinds.push_back(reinterpret_cast<PyObject*>(Py_TYPE(object)));
}

void Signature::note(const char* role, size_t position) {
  if (roles_) roles_->append(role ? nb::object(nb::make_tuple(role, position)) : nb::none());
}

void Signature::walk(PyObject* object, IntRole role, int depth) {
  if (depth > 64) throw nb::value_error("the arguments are nested more than 64 deep");
  const auto is = [&](PyTypeObject* type) { return PyObject_TypeCheck(object, type); };
  if (PyTuple_Check(object) || PyList_Check(object)) {
    if (guarded_) meet_container(object);
    add(Tag::sequence, PySequence_Fast_GET_SIZE(object));
    add_kind(object);
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
      walk(PySequence_Fast_GET_ITEM(object, i), role, depth + 1);
    }
  } else if (PyLong_Check(object) && !PyBool_Check(object) && add_integer(object, role)) {
    return;
  } else if (PyFloat_CheckExact(object)) {
    add_real(Tag::real, PyFloat_AS_DOUBLE(object));
  } else if (is(types().array)) {
    add_array(object);
  } else if (PySlice_Check(object)) {
    add(Tag::slice);
    const auto* slice = reinterpret_cast<PySliceObject*>(object);
    for (PyObject* part : {slice->start, slice->stop, slice->step}) walk(part, role, depth + 1);
  } else if (PyDict_Check(object)) {
    add(Tag::dict, PyDict_GET_SIZE(object));
    add_kind(object);
    // An OrderedDict may iterate in another order than the dict that it is built on.
    for (nb::handle item : nb::steal<nb::list>(PyMapping_Items(object))) {
      add_object(PyTuple_GET_ITEM(item.ptr(), 0));
      walk(PyTuple_GET_ITEM(item.ptr(), 1), role, depth + 1);
    }
  } else if (is(types().tracer) || ((PyComplex_CheckExact(object) || PyIter_Check(object)) && !guarded_)) {
    diverts = true;
  } else if (PyFloat_Check(object) || is(types().numpy_floating)) {
    add_real(Tag::real, PyFloat_AsDouble(object));
  } else if (!is(types().numpy_integer) || !add_integer(object, role)) {
    const bool is_plain = object == Py_None || PyBool_Check(object) || PyUnicode_CheckExact(object);
    guarded_ && !is_plain ? add_kind(object) : add_object(object);
    note(nullptr, 0);
  }
}

// A dict needs none of this, since the walk has references of its own to its values.
void Signature::meet_container(PyObject* object) {
  if (Py_REFCNT(object) == 1 || repeats_container_) return;
  repeats_container_ = std::ranges::find(containers_, object) != containers_.end();
  containers_.push_back(object);
}

// Among `arrays`, or their number if it is not there.
size_t Signature::position_of(PyObject* array) {
  constexpr size_t kFew = 256;
  if (arrays.size() <= kFew) return std::ranges::find(arrays, array) - arrays.begin();
  for (size_t i = positions_.size(); i < arrays.size(); ++i) positions_.emplace(arrays[i], i);
  const auto found = positions_.find(array);
  return found == positions_.end() ? arrays.size() : found->second;
}

void Signature::add_array(PyObject* object) {
  if (!nb::inst_ready(object)) {  // A sparse array, which has no native part.
    diverts = true;
    return;
  }
  const ArrayPtr& array = nb::inst_ptr<Handle>(object)->array;
  // One array passed twice is one input, so that a write to it shows in both. Only an array with several
  // references, or in a container that is passed twice, can have been seen.
  const size_t seen = Py_REFCNT(object) > 1 || repeats_container_ ? position_of(object) : arrays.size();
  note("array", seen);
  if (seen < arrays.size()) return add(Tag::repeat, seen);
  if (call_.recording) refresh_history(*array);
  const ArrayType& type = *array->type;
  add(Tag::array,
      type.shape.size() << 8 | static_cast<size_t>(type.dtype) << 1 | (call_.recording && array->edge));
  add_kind(object);
  words.push_back(reinterpret_cast<uintptr_t>(&array->device()));
  call_.sizes.insert(call_.sizes.end(), type.shape.begin(), type.shape.end());
  call_.arrays.push_back(array);
  arrays.push_back(object);
}

void Signature::add_real(Tag tag, double value) {
  add(tag);
  note("real", call_.reals.size());
  call_.reals.push_back(value);
}

bool Signature::add_integer(PyObject* object, IntRole role) {
  if (PyLong_Check(object) && !PyLong_CheckExact(object)) return false;  // such as an enum's member
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow) return false;
  const bool moderate = is_moderate(value);
  if (role == IntRole::real && moderate) {
    add_real(Tag::integral, static_cast<double>(value));
  } else if (role == IntRole::size && moderate) {
    add(Tag::size);
    note("size", call_.sizes.size());
    call_.sizes.push_back(value);
  } else {
    add(Tag::integer);
    add_kind(object);
    words.push_back(static_cast<uint64_t>(value));
    note(nullptr, 0);
  }
  return true;
}

void Signature::add_object(PyObject* object) {
  const Py_hash_t code = PyObject_Hash(object);
  if (code == -1) {
    if (!PyErr_ExceptionMatches(PyExc_TypeError)) throw nb::python_error();
    PyErr_Clear();
    diverts = true;
  }
  add(Tag::object, static_cast<uint64_t>(code));
  add_kind(object);
  objects.push_back(object);
}

}  // namespace mxgluon::python
