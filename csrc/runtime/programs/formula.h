// Straight-line arithmetic from a call's numbers to its sizes and scalars, with the guards of its trace.
// Each instruction defines the next register.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace mxgluon {

struct Formula {
  enum class Op : uint8_t { constant, argument, size, add, sub, mul, div, pow, floordiv, mod, min, max };
  enum class Relation : uint8_t { eq, lt, le, is };
  struct Instruction {
    Op op;
    int64_t a, b;
    double constant;  // of a formula on reals
  };
  struct Guard {
    Relation relation;
    int left, right;
    bool outcome;
  };

  int append(std::string_view op, int64_t a, int64_t b, double constant = 0);
  void require(std::string_view relation, int left, int right, bool outcome);

  // Each fills one register per instruction, and says whether the guards hold.
  bool evaluate(std::span<const int64_t> arguments, std::span<int64_t> registers) const;
  bool evaluate(std::span<const double> arguments, std::span<const int64_t> sizes,
                std::span<double> registers) const;

  std::vector<Instruction> code;
  std::vector<Guard> guards;
  bool reads_arguments = false;
};

}  // namespace mxgluon
