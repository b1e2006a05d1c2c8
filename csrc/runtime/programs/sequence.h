// Joins programs end to end, so that work which repeats for many arrays is compiled once.
#pragma once

#include <map>
#include <tuple>

#include "runtime/programs/program.h"

namespace mxgluon {

// Fills in a program whose sizes are all fixed. Its inputs are those of each part in turn. Parts share the
// registers and scalars that they compute alike.
class Sequence {
 public:
  explicit Sequence(Program& whole) : whole_(whole) {}

  // Adds a straight program that only writes its inputs, at these sizes. Its real arguments become those of
  // the whole at the positions `reals`.
  void append(const Program& part, std::span<const int64_t> sizes, std::span<const int> reals);

 private:
  int size(int64_t value);
  int real(const Formula::Instruction& instruction);
  int scalar(const Program::Scalar& scalar);
  std::vector<int> add_reals(const Formula& formula, std::span<const int> arguments,
                             std::span<const int> sizes);

  Program& whole_;
  std::map<int64_t, int> sizes_;
  std::map<std::tuple<Formula::Op, int64_t, int64_t, uint64_t>, int> reals_;
  std::map<std::tuple<Program::Scalar::Source, int, DType>, int> scalars_;
};

}  // namespace mxgluon
