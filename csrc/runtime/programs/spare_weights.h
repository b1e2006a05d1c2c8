// Weights that a plan reads only in packed forms which have all their bits, so that the plain form can go.
#pragma once

#include <optional>

#include "runtime/programs/forms.h"
#include "runtime/programs/plan.h"

namespace mxgluon {

struct SpareWeight {
  // A run of the storage's bytes. It is an input of a kernel, or was copied into one, as merged weights are.
  struct Piece {
    struct Copy {
      size_t step;
      int64_t offset, whole_bytes;  // within the kernel's input, and of it
    };
    int64_t begin, end;
    size_t kept, input;  // among the plan's forms, and the inputs of that form's kernel
    std::optional<Copy> copy;
  };

  // Frees the storage's memory. The plan's forms must be up to date.
  void drop(const Plan& plan, Storage& storage) const;

  int input;  // of the program
  std::vector<Piece> pieces;
};

// Sets `plan.spares`, once it has its forms. Where an embedding is all that still reads such a weight
// plainly, it is given a kernel that reads the packed form.
void find_spare_weights(Plan& plan, std::span<const ArrayPtr> inputs);

// Whether the step's `run` needs the address of this input.
bool runs_on(const Plan::Step& step, size_t input);

}  // namespace mxgluon
