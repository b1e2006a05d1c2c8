#include "runtime/programs/formula.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <string>

#include "runtime/memory/array.h"

namespace mxgluon {
namespace {

template <class Enum>
Enum parse(std::string_view name, std::initializer_list<std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw Error("a formula has no " + std::string(name));
  return static_cast<Enum>(found - names.begin());
}

template <class T>
bool hold(const std::vector<Formula::Guard>& guards, std::span<T> registers) {
  return std::ranges::all_of(guards, [&](const Formula::Guard& guard) {
    const T a = registers[guard.left], b = registers[guard.right];
    const std::array outcomes = {a == b, a < b, a <= b,
                                 std::bit_cast<int64_t>(a) == std::bit_cast<int64_t>(b)};
    return outcomes[static_cast<size_t>(guard.relation)] == guard.outcome;
  });
}

}  // namespace

int Formula::append(std::string_view op, int64_t a, int64_t b, double constant) {
  const auto parsed = parse<Op>(op, {"constant", "argument", "size", "add", "sub", "mul", "div", "pow",
                                     "floordiv", "mod", "min", "max"});
  reads_arguments |= parsed == Op::argument;
  code.push_back({parsed, a, b, constant});
  return static_cast<int>(code.size()) - 1;
}

void Formula::require(std::string_view relation, int left, int right, bool outcome) {
  guards.push_back({parse<Relation>(relation, {"eq", "lt", "le", "is"}), left, right, outcome});
}

bool Formula::evaluate(std::span<const int64_t> arguments, std::span<int64_t> registers) const {
  for (size_t i = 0; i < code.size(); ++i) {
    const Instruction& in = code[i];
    if (in.op == Op::constant || in.op == Op::argument) {
      registers[i] = in.op == Op::constant ? in.a : arguments[in.a];
      continue;
    }
    const int64_t a = registers[in.a], b = registers[in.b];
    if (in.op == Op::add) {
      if (__builtin_add_overflow(a, b, &registers[i])) return false;
    } else if (in.op == Op::mul) {
      if (__builtin_mul_overflow(a, b, &registers[i])) return false;
    } else if (in.op == Op::min || in.op == Op::max) {
      registers[i] = in.op == Op::min ? std::min(a, b) : std::max(a, b);
    } else {
      if (b == 0 || a == INT64_MIN) return false;
      const bool rounds_down = a % b != 0 && (a < 0) != (b < 0);  // as Python does
      registers[i] = in.op == Op::floordiv ? a / b - rounds_down : a % b + rounds_down * b;
    }
  }
  return hold(guards, registers);
}

bool Formula::evaluate(std::span<const double> arguments, std::span<const int64_t> sizes,
                       std::span<double> registers) const {
  const auto value = [&](const Instruction& in) {
    switch (in.op) {
      case Op::constant:
        return in.constant;
      case Op::argument:
        return arguments[in.a];
      case Op::size:
        return static_cast<double>(sizes[in.a]);
      case Op::add:
        return registers[in.a] + registers[in.b];
      case Op::sub:
        return registers[in.a] - registers[in.b];
      case Op::mul:
        return registers[in.a] * registers[in.b];
      case Op::div:
        return registers[in.a] / registers[in.b];
      default:
        return std::pow(registers[in.a], registers[in.b]);
    }
  };
  for (size_t i = 0; i < code.size(); ++i) registers[i] = value(code[i]);
  return hold(guards, registers);
}

}  // namespace mxgluon
