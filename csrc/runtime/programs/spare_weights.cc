#include "runtime/programs/spare_weights.h"

#include <algorithm>
#include <unordered_map>

#include "runtime/indices.h"
#include "runtime/threads.h"

namespace mxgluon {
namespace {

using Piece = SpareWeight::Piece;

// Less than a page is not worth rebuilding.
constexpr int64_t kLeastBytes = 4096;

// Whether the elements are distinct, and fill a run of memory from the first one on.
bool is_run(const TensorDesc& tensor) {
  int64_t reach = 1;
  for (bool grew = true; grew;) {
    grew = false;
    for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
      if (tensor.strides[axis] == reach && tensor.shape[axis] > 1) reach *= tensor.shape[axis], grew = true;
    }
  }
  return reach == tensor.size();
}

TensorDesc without_repeats(TensorDesc tensor) {
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.strides[axis] == 0) tensor.shape[axis] = std::min<int64_t>(tensor.shape[axis], 1);
  }
  return tensor;
}

// "gather" from a table whose rows are the columns of a product's packed B.
class PackedLookup final : public Kernel {
 public:
  PackedLookup(const KernelSpec& spec, std::shared_ptr<const Kernel> product)
      : product_(std::move(product)),
        rows_(spec.inputs[0].shape[1]),
        row_bytes_(spec.inputs[0].shape[2] * size_of(spec.inputs[0].dtype)),
        count_(spec.inputs[1].size()),
        // Each element is in a cache line of its own.
        workers_(static_cast<int>(std::clamp<int64_t>(spec.outputs[0].size() / 4096, 1, num_threads()))) {
    implementation = "from the packed weights of a product";
  }

  void run(const KernelArgs& args) const override {
    const std::span indices(args.input<int64_t>(1), count_);
    check_indices(indices, rows_);
    parallel_for(workers_, workers_, [&](int64_t chunk, int) {
      for (int64_t i = count_ * chunk / workers_; i < count_ * (chunk + 1) / workers_; ++i)
        product_->unpack_column(args.packed, indices[i], args.output<std::byte>(0) + i * row_bytes_);
    });
  }

 private:
  const std::shared_ptr<const Kernel> product_;
  const int64_t rows_, row_bytes_, count_;
  const int workers_;
};

class Search {
 public:
  Search(Plan& plan, std::span<const ArrayPtr> inputs)
      : plan_(plan), program_(*plan.program), inputs_(inputs) {
    for (size_t i = 0; i < plan.end(Phase::prepare); ++i) {
      for (const Program::Operand& output : program_.steps[i].outputs) writers_[output.buffer].push_back(i);
    }
  }

  void run() {
    for (size_t kept = 0; kept < plan_.kept.size(); ++kept) {
      if (plan_.kept[kept].step < 0) continue;
      for (const PackedInput& input : plan_.steps[plan_.kept[kept].step].kernel->packed_inputs) {
        if (input.use == PackedInput::lossless) add_pieces(kept, input.index);
      }
    }
    if (weights_.empty()) return;
    for (size_t i = plan_.end(Phase::prepare); i < plan_.steps.size(); ++i) note_readings(plan_.steps[i]);
    for (auto& [storage, weight] : weights_) {
      if (weight.is_read || storage->bytes() < kLeastBytes || !covers(weight.spare.pieces, storage->bytes()))
        continue;
      for (const auto& [step, kept] : weight.lookups) {
        const Plan::Step& product = plan_.steps[plan_.kept[kept].step];
        step->kernel = std::make_shared<PackedLookup>(plan_.describe(*step->source), product.kernel);
        step->has_packed = step->looks_up_packed = true;
        plan_.packed_address(*step) = plan_.packed_address(product);
      }
      plan_.spares.push_back(std::move(weight.spare));
    }
  }

 private:
  struct Weight {
    SpareWeight spare;
    bool is_read = false;
    std::vector<std::pair<Plan::Step*, size_t>> lookups;  // with the form that each could read
  };

  // The input of the program that the operand is part of, or -1.
  int input_of(const Program::Operand& operand) const {
    const Program::Buffer& buffer = program_.buffers[operand.buffer];
    const bool is_input = buffer.space == Program::Space::external && buffer.slot < program_.inputs;
    return is_input && buffer.constant ? buffer.slot : -1;
  }
  int64_t offset_of(const Program::Operand& operand) const {
    return plan_.registers[operand.offset] * size_of(program_.buffers[operand.buffer].dtype);
  }

  void add_piece(const Program::Operand& operand, Piece piece) {
    const int input = input_of(operand);
    const TensorDesc tensor = piece.copy ? plan_.describe(operand) : without_repeats(plan_.describe(operand));
    if (input < 0 || !is_run(tensor)) return;
    piece.begin = inputs_[input]->offset + offset_of(operand);
    piece.end = piece.begin + tensor.size() * size_of(tensor.dtype);
    SpareWeight& spare = weights_[inputs_[input]->storage.get()].spare;
    spare.input = input;
    spare.pieces.push_back(piece);
  }

  void add_pieces(size_t kept, size_t input) {
    const Program::Operand& operand = program_.steps[plan_.kept[kept].step].inputs[input];
    const auto writers = writers_.find(operand.buffer);
    if (writers == writers_.end()) return add_piece(operand, {0, 0, kept, input, {}});
    // The kernel must have packed the whole buffer, in which nothing was written twice.
    const TensorDesc whole = without_repeats(plan_.describe(operand));
    int64_t written = 0;
    for (size_t step : writers->second) written += plan_.describe(program_.steps[step].outputs[0]).size();
    const int64_t bytes = plan_.bytes_of(operand.buffer);
    if (!is_run(whole) || whole.size() * size_of(whole.dtype) != bytes || written != whole.size()) return;
    for (size_t index : writers->second) {
      const Program::Step& step = program_.steps[index];
      if (!step.copies || program_.buffers[step.inputs[0].buffer].dtype != whole.dtype) continue;
      add_piece(step.inputs[0], {0, 0, kept, input, Piece::Copy{index, offset_of(step.outputs[0]), bytes}});
    }
  }

  void note_readings(Plan::Step& step) {
    for (size_t i = 0; i < step.source->inputs.size(); ++i) {
      const int input = input_of(step.source->inputs[i]);
      const auto found = input < 0 ? weights_.end() : weights_.find(inputs_[input]->storage.get());
      if (found == weights_.end() || !runs_on(step, i)) continue;
      Weight& weight = found->second;
      const auto serves = [&](const Piece& piece) { return i == 0 && can_look_up(step, piece); };
      if (const auto piece = std::ranges::find_if(weight.spare.pieces, serves);
          piece != weight.spare.pieces.end()) {
        weight.lookups.emplace_back(&step, piece->kept);
      } else {
        weight.is_read = true;
      }
    }
  }

  bool can_look_up(const Plan::Step& step, const Piece& piece) const {
    const Plan::Step& product = plan_.steps[plan_.kept[piece.kept].step];
    if (step.source->kernel != "gather" || !step.kernel || piece.copy || piece.input != 1 ||
        !product.kernel->unpacks_columns)
      return false;
    const Program::Operand& rows = step.source->inputs[0];
    const TensorDesc table = plan_.describe(rows), b = plan_.describe(product.source->inputs[piece.input]);
    const int64_t count = table.shape[1], width = table.shape[2];
    // Other products take their weights as (columns, depth).
    const int64_t columns = product.source->kernel == "matmul" ? b.rank() - 1 : 0;
    return table.dtype == b.dtype && table.shape[0] == 1 &&
           inputs_[input_of(rows)]->offset + offset_of(rows) == piece.begin && b.shape[columns] == count &&
           b.strides[columns] == width && without_repeats(b).size() == count * width;
  }

  // Also removes the pieces that add nothing.
  static bool covers(std::vector<Piece>& pieces, int64_t bytes) {
    std::ranges::stable_sort(pieces, {}, &Piece::begin);
    std::vector<Piece> needed;
    int64_t end = 0;
    for (const Piece& piece : pieces) {
      if (piece.begin <= end && piece.end > end) needed.push_back(piece), end = piece.end;
    }
    pieces = std::move(needed);
    return end == bytes;
  }

  Plan& plan_;
  const Program& program_;
  const std::span<const ArrayPtr> inputs_;
  std::unordered_map<int, std::vector<size_t>> writers_;  // of each prepared buffer
  std::unordered_map<Storage*, Weight> weights_;
};

// What rebuilds a piece. It outlives the plan, and keeps the form's contents as they are now.
struct Unpacking {
  void operator()(std::byte* storage) const {
    const OwnThreadCount threads;
    if (!piece.copy) return kernel->unpack(packed->data(), piece.input, storage + piece.begin);
    Device& device = packed->device;
    const KernelPtr copier = device.make_kernel(copy_back);
    const Storage whole(device, piece.copy->whole_bytes, Pool::Fit::exact),
        scratch(device, copier->scratch_bytes);
    kernel->unpack(packed->data(), piece.input, whole.data());
    void* const addresses[] = {whole.data() + piece.copy->offset, storage + piece.begin};
    copier->run({{addresses, 1}, {addresses + 1, 1}, scratch.data()});
  }

  Piece piece;
  std::shared_ptr<const Kernel> kernel;
  std::shared_ptr<Form> form;  // so that later plans find it
  std::shared_ptr<Storage> packed;
  KernelSpec copy_back;
};

}  // namespace

bool runs_on(const Plan::Step& step, size_t input) {
  if (step.looks_up_packed) return input != 0;
  return !step.keeps_packed() ||
         std::ranges::none_of(step.kernel->packed_inputs, [&](const PackedInput& packed) {
           return packed.index == input && packed.use != PackedInput::beside;
         });
}

void find_spare_weights(Plan& plan, std::span<const ArrayPtr> inputs) { Search(plan, inputs).run(); }

void SpareWeight::drop(const Plan& plan, Storage& storage) const {
  std::vector<Unpacking> unpackings;
  for (const Piece& piece : pieces) {
    const Plan::Kept& kept = plan.kept[piece.kept];
    KernelSpec copy = piece.copy ? plan.describe(plan.program->steps[piece.copy->step]) : KernelSpec{};
    std::swap(copy.inputs, copy.outputs);
    unpackings.push_back(
        {piece, plan.steps[kept.step].kernel, kept.form, kept.form->memory(), std::move(copy)});
  }
  storage.drop([unpackings = std::move(unpackings)](std::byte* to) {
    for (const Unpacking& unpacking : unpackings) unpacking(to);
  });
}

}  // namespace mxgluon
