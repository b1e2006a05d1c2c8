#include "python/guards.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "python/signature.h"

namespace mxgluon::python {
namespace {

// A number that moves with every change to a dict, or 0 where Python keeps none that can be relied on.
uint64_t version_of([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX < 0x030C0000
  return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
#else
  return 0;
#endif
}

// Stricter than `==`: 1 is not 1.0, and 0.0 is not -0.0.
bool are_equal(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_Check(a)) {
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(a)) == std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(b));
  }
  if (PyTuple_CheckExact(a)) {
    const auto items = [](PyObject* tuple) {
      return std::span(PySequence_Fast_ITEMS(tuple), PyTuple_GET_SIZE(tuple));
    };
    return std::ranges::equal(items(a), items(b), are_equal);
  }
  const nb::object kept = nb::borrow(a);
  const int equal = PyObject_RichCompareBool(a, b, Py_EQ);
  if (equal < 0) throw nb::python_error();
  return equal;
}

// Whether the last call failed as a read of something that is not there does. That error is cleared.
bool was_missing() {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();
  PyErr_Clear();
  return true;
}

bool is_same(std::span<const std::byte> given, PyObject* bytes) {
  return std::ssize(given) == PyBytes_GET_SIZE(bytes) &&
         (given.empty() || std::memcmp(given.data(), PyBytes_AS_STRING(bytes), given.size()) == 0);
}

bool has_bytes(PyObject* object, PyObject* bytes) {
  Py_buffer view;
  if (PyObject_GetBuffer(object, &view, PyBUF_STRIDES) != 0) return !was_missing();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
  const auto size = static_cast<size_t>(view.len);
  if (PyBuffer_IsContiguous(&view, 'C')) return is_same({static_cast<std::byte*>(view.buf), size}, bytes);
  std::vector<std::byte> packed(size);
  if (PyBuffer_ToContiguous(packed.data(), &view, view.len, 'C') != 0) throw nb::python_error();
  return is_same(packed, bytes);
}

bool is_like(const Array& array, PyObject* detail) {
  const auto part = [&](int i) { return PyTuple_GET_ITEM(detail, i); };
  const Ints& shape = array.type->shape;
  if (static_cast<long>(array.type->dtype) != PyLong_AsLong(part(0))) return false;
  if (std::ssize(shape) != PyLong_AsLong(part(1))) return false;
  if (&array.device() != nb::inst_ptr<Device>(part(2))) return false;
  return part(3) == Py_None ||
         std::ranges::equal(shape, std::span(PySequence_Fast_ITEMS(part(3)), shape.size()), {}, {},
                            PyLong_AsLongLong);
}

}  // namespace

Guards::Guards(nb::handle description) : objects_(nb::cast<size_t>(description.attr("objects"))) {
  for (nb::handle row : description.attr("checks")) {
    Check& check = checks_.emplace_back();
    check.kind = parse_name<Kind>(row[0], {"attributes", "all_attributes", "names", "items", "sequence",
                                           "computed", "buffer", "array", "contents"});
    const auto part = [](nb::handle tuple, int i) { return PyTuple_GET_ITEM(tuple.ptr(), i); };
    if (PyTuple_Check(part(row, 1))) {
      check.holder = part(part(row, 1), 0);
    } else {
      check.index = nb::cast<int>(row[1]);
    }
    check.detail = part(row, 2);
    if (check.kind <= Kind::all_attributes) {
      check.type = part(check.detail, 0);
      check.detail = part(check.detail, 1);
    }
    for (nb::handle entry : row[3]) {
      const auto expectation =
          parse_name<Expectation>(entry[1], {"absent", "present", "same", "equal", "alias", "load"});
      check.entries.push_back({part(entry, 0), part(entry, 2), expectation, nb::cast<int>(entry[3])});
      check.loads |= expectation >= Expectation::alias;
    }
  }
  for (nb::handle row : description.attr("feeds")) {
    feeds_.push_back({parse_name<Source>(row[0], {"array", "shape", "size", "real"}), nb::cast<int>(row[1]),
                      nb::cast<int>(row[2])});
  }
  distinct_ = nb::cast<std::vector<int>>(description.attr("distinct"));
  for (nb::handle object : description.attr("fixed")) fixed_.push_back(object.ptr());
  std::ranges::sort(fixed_);
}

inline bool Guards::meets(const Entry& entry, PyObject* value, Objects& objects) {
  if (!value) return entry.expectation == Expectation::absent;
  switch (entry.expectation) {
    case Expectation::same:
      return value == entry.operand;
    case Expectation::equal:
      return value == entry.operand || are_equal(value, entry.operand);
    case Expectation::alias:
      return value == objects[entry.index].ptr();
    case Expectation::load:
      objects[entry.index] = nb::borrow(value);
      return reinterpret_cast<PyObject*>(Py_TYPE(value)) == entry.operand;
    default:
      return entry.expectation == Expectation::present;
  }
}

bool Guards::has_no_new_name(Check& check, PyObject* dict) {
  PyObject* key = nullptr;
  Py_ssize_t position = check.last_position;
  if (PyDict_GET_SIZE(dict) == check.size && PyDict_Next(dict, &position, &key, nullptr) &&
      key == check.last_key.ptr() && !PyDict_Next(dict, &position, nullptr, nullptr)) {
    return true;
  }
  check.size = -1;
  Py_ssize_t before = 0;
  for (position = 0; PyDict_Next(dict, &position, &key, nullptr); before = position) {
    check.last_position = before;
    check.last_key = nb::borrow(key);
    if (!PyUnicode_CheckExact(key)) continue;
    const auto known = std::ranges::find_if(
        check.entries, [&](const Entry& entry) { return entry.key == key || are_equal(entry.key, key); });
    if (known != check.entries.end()) {
      known->position = before;
    } else if ((PySet_Contains(check.detail, key) == 1) == (check.kind == Kind::attributes)) {
      return false;
    }
  }
  check.size = PyDict_GET_SIZE(dict);
  return true;
}

bool Guards::dict_holds(Check& check, PyObject* dict, Objects& objects) {
  const uint64_t version = version_of(dict);
  if (version != 0 && version == check.version) return true;
  PyObject *key = nullptr, *value = nullptr;
  if (check.kind == Kind::items) {
    if (PyDict_GET_SIZE(dict) != std::ssize(check.entries)) return false;
    Py_ssize_t position = 0;
    for (const Entry& entry : check.entries) {
      if (!PyDict_Next(dict, &position, &key, &value) || !meets(entry, value, objects)) return false;
      if (key != entry.key && !are_equal(key, entry.key)) return false;
    }
  } else {
    if (check.kind != Kind::names && !has_no_new_name(check, dict)) return false;
    for (const Entry& entry : check.entries) {
      Py_ssize_t position = entry.position;
      if (!PyDict_Next(dict, &position, &key, &value) || key != entry.key)
        value = PyDict_GetItem(dict, entry.key);
      if (!meets(entry, value, objects)) return false;
    }
  }
  if (!check.loads) check.version = version;
  return true;
}

bool Guards::has_contents(Check& check, const Array& array) {
  const std::shared_ptr<Storage>& storage = array.storage;
  const bool is_known = check.storage.lock() == storage && check.offset == array.offset;
  if (is_known && !storage->shared && storage->version == check.version) return true;
  std::vector<std::byte> bytes(array.type->bytes);
  if (!bytes.empty()) array.device().download(bytes.data(), array.data(), array.type->bytes);
  if (!is_same(bytes, check.detail)) return false;
  check.storage = storage;
  check.offset = array.offset;
  check.version = storage->version;
  return true;
}

bool Guards::holds(Check& check, PyObject* holder, Objects& objects) {
  switch (check.kind) {
    case Kind::attributes:
    case Kind::all_attributes: {
      if (reinterpret_cast<PyObject*>(Py_TYPE(holder)) != check.type) return false;
      const nb::object dict = nb::steal(PyObject_GenericGetDict(holder, nullptr));
      if (!dict.is_valid()) throw nb::python_error();
      return dict_holds(check, dict.ptr(), objects);
    }
    case Kind::names:
    case Kind::items:
      return dict_holds(check, holder, objects);
    case Kind::sequence:
      for (Py_ssize_t i = 0; PySequence_Fast_GET_SIZE(holder) == std::ssize(check.entries); ++i) {
        if (i == std::ssize(check.entries)) return true;
        if (!meets(check.entries[i], PySequence_Fast_GET_ITEM(holder, i), objects)) break;
      }
      return false;
    case Kind::computed:
      return std::ranges::all_of(check.entries, [&](const Entry& entry) {
        const nb::object value = nb::steal(PyObject_CallOneArg(entry.key, holder));
        return (value.is_valid() || was_missing()) && meets(entry, value.ptr(), objects);
      });
    case Kind::buffer:
      return has_bytes(holder, check.detail);
    case Kind::array:
      return is_like(*unwrap_known(holder), check.detail);
    default:
      return has_contents(check, *unwrap_known(holder));
  }
}

bool Guards::are_distinct(const Objects& objects) const {
  std::pmr::vector<PyObject*> loaded(objects.get_allocator());
  for (int index : distinct_) loaded.push_back(objects[index].ptr());
  std::ranges::sort(loaded);
  return std::ranges::adjacent_find(loaded) == loaded.end() &&
         std::ranges::none_of(loaded, [&](PyObject* x) { return std::ranges::binary_search(fixed_, x); });
}

bool Guards::hold(Objects& objects) {
  for (Check& check : checks_) {
    if (!holds(check, check.index < 0 ? check.holder : objects[check.index].ptr(), objects)) return false;
  }
  return distinct_.empty() || are_distinct(objects);
}

bool Guards::feed(const Objects& objects, Call& call, size_t first) const {
  for (const auto& [source, index, position] : feeds_) {
    PyObject* object = objects[index].ptr();
    if (source == Source::array) {
      call.arrays[first + position] = unwrap_known(object);
    } else if (source == Source::shape) {
      const Ints& shape = unwrap_known(object)->type->shape;
      call.sizes.insert(call.sizes.end(), shape.begin(), shape.end());
    } else if (source == Source::real) {
      call.reals.push_back(PyFloat_AS_DOUBLE(object));
    } else {
      int overflow = 0;
      call.sizes.push_back(PyLong_AsLongLongAndOverflow(object, &overflow));
      if (overflow || !is_moderate(call.sizes.back())) return false;
    }
  }
  return true;
}

}  // namespace mxgluon::python
