#include "python/tables.h"

#include <nanobind/ndarray.h>

#include <charconv>
#include <cmath>

#include "python/interpreter.h"

namespace mxgluon::python {
namespace {

template <class T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

bool is_digit(char c) { return '0' <= c && c <= '9'; }

// Gives its end, or null. Up to 15 digits and a power of ten are exact, so their quotient rounds rightly.
const char* read_number(const char* start, const char* end, double& value) {
  static constexpr double kPowers[] = {1,   1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                       1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  const char* const first = start + (*start == '-' || *start == '+');
  const char* at = first;
  uint64_t digits = 0;
  while (is_digit(*at)) digits = 10 * digits + (*at++ - '0');
  const char* const point = at;
  if (*at == '.') {
    for (++at; is_digit(*at);) digits = 10 * digits + (*at++ - '0');
  }
  const int64_t decimals = at == point ? 0 : at - point - 1, count = point - first + decimals;
  if (count == 0 || (*at == ':' && at != point)) return nullptr;
  if (count < std::ssize(kPowers) && (*at | 32) != 'e') {
    value = static_cast<int64_t>(digits) / kPowers[decimals];
  } else {
    const auto [stop, error] = std::from_chars(first, end, value);
    if (error != std::errc() || *stop == ':') return nullptr;
    at = stop;
  }
  value = std::copysign(value, *start == '-' ? -1.0 : 1.0);
  return at;
}

// Each number, and the mark after it: a comma, a colon, a space or a line feed. Only a whole number may have
// a colon. Gives their count, or -1 if the text holds anything else. Bytes end in a zero, which stops a scan.
int64_t read_numbers(const nb::bytes& text, const Vector<double>& values, const Vector<uint8_t>& marks) {
  const char *at = text.c_str(), *const end = at + text.size();
  double* const numbers = values.data();
  uint8_t* const after = marks.data();
  const int64_t most = std::min(values.size(), marks.size());
  int64_t count = 0;
  for (; at < end; ++count) {
    if (count == most || !(at = read_number(at, end, numbers[count]))) return -1;
    const char* const stop = at;
    while (*at == ' ') ++at;
    at += at[0] == '\r' && at[1] == '\n';
    if (at == end) {
      after[count] = '\n';
    } else if (*at == '\n' || *at == ',' || (*at == ':' && at == stop)) {
      after[count] = *at++;
      while (after[count] == ',' && *at == ' ') ++at;
    } else if (at != stop) {
      after[count] = ' ';
    } else {
      return -1;
    }
  }
  return count;
}

}  // namespace

void bind_tables(nb::module_& module) {
  module.def("read_numbers", &read_numbers, nb::arg(), nb::arg().noconvert(), nb::arg().noconvert());
}

}  // namespace mxgluon::python
