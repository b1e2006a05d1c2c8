#include "runtime/programs/sequence.h"

#include <algorithm>
#include <bit>

#include "runtime/errors.h"

namespace mxgluon {
namespace {

void renumber(auto& registers, std::span<const int> renumbered) {
  for (auto& index : registers) index = renumbered[index];
}

void renumber_attributes(Attributes& attrs, std::span<const int> renumbered) {
  for (auto& [name, value] : attrs) {
    if (auto* one = std::get_if<int64_t>(&value)) *one = renumbered[*one];
    if (auto* many = std::get_if<Ints>(&value)) renumber(*many, renumbered);
    if (auto* records = std::get_if<Records>(&value)) {
      for (Attributes& record : *records) renumber_attributes(record, renumbered);
    }
  }
}

bool is_straight(const Program::Step& step) { return step.phase == Phase::forward && step.kernel != "jump"; }

}  // namespace

int Sequence::size(int64_t value) {
  const auto [entry, is_new] = sizes_.try_emplace(value, whole_.sizes.code.size());
  if (is_new) whole_.sizes.append("constant", value, 0);
  return entry->second;
}

int Sequence::real(const Formula::Instruction& in) {
  const auto [entry, is_new] =
      reals_.try_emplace({in.op, in.a, in.b, std::bit_cast<uint64_t>(in.constant)}, whole_.reals.code.size());
  if (is_new) whole_.reals.code.push_back(in);
  return entry->second;
}

int Sequence::scalar(const Program::Scalar& scalar) {
  const auto [entry, is_new] =
      scalars_.try_emplace({scalar.source, scalar.index, scalar.dtype}, whole_.scalars.size());
  if (is_new) whole_.scalars.push_back(scalar);
  return entry->second;
}

std::vector<int> Sequence::add_reals(const Formula& formula, std::span<const int> arguments,
                                     std::span<const int> sizes) {
  std::vector<int> reals;
  for (Formula::Instruction in : formula.code) {
    if (in.op == Formula::Op::argument) {
      if (in.a >= std::ssize(arguments)) throw Error("a part of a sequence lacks a real argument");
      in.a = arguments[in.a];
    } else if (in.op == Formula::Op::size) {
      in.a = sizes[in.a];
    } else if (in.op != Formula::Op::constant) {
      in.a = reals[in.a];
      in.b = reals[in.b];
    }
    reals.push_back(real(in));
  }
  whole_.reals.reads_arguments |= formula.reads_arguments;
  for (const Formula::Guard& guard : formula.guards)
    whole_.reals.guards.push_back({guard.relation, reals[guard.left], reals[guard.right], guard.outcome});
  return reals;
}

void Sequence::append(const Program& part, std::span<const int64_t> arguments,
                      std::span<const int> positions) {
  if (std::ssize(part.externals) != part.inputs || !part.tables.empty() ||
      !std::ranges::all_of(part.steps, is_straight)) {
    throw Error("a part of a sequence must be straight, and only write its inputs");
  }
  Ints values(part.sizes.code.size());
  if (!part.sizes.evaluate(arguments, values)) throw Error("a part of a sequence does not fit its sizes");
  std::vector<int> sizes;
  for (int64_t value : values) sizes.push_back(size(value));
  const std::vector<int> reals = add_reals(part.reals, positions, sizes);

  using Source = Program::Scalar::Source;
  std::vector<int> scalars;
  for (Program::Scalar entry : part.scalars) {
    if (entry.source == Source::size) entry.index = sizes[entry.index];
    if (entry.source == Source::real) entry.index = reals[entry.index];
    if (entry.source == Source::stream) entry.index += whole_.streams;
    scalars.push_back(scalar(entry));
  }
  const auto first_buffer = static_cast<int>(whole_.buffers.size());
  const auto first_step = static_cast<int>(whole_.steps.size());
  for (Program::Buffer buffer : part.buffers) {
    if (buffer.space == Program::Space::scalars) buffer.slot = scalars[buffer.slot];
    if (buffer.space == Program::Space::external) buffer.slot += whole_.inputs;
    buffer.size = sizes[buffer.size];
    buffer.first += first_step;
    buffer.last += first_step;
    whole_.buffers.push_back(buffer);
  }
  for (const Program::Step& original : part.steps) {
    Program::Step& step = whole_.steps.emplace_back(original);
    for (auto* operands : {&step.inputs, &step.outputs}) {
      for (Program::Operand& operand : *operands) {
        operand.buffer += first_buffer;
        operand.offset = sizes[operand.offset];
        renumber(operand.shape, sizes);
        renumber(operand.strides, sizes);
      }
    }
    renumber_attributes(step.attrs, sizes);
  }
  for (const Program::External& external : part.externals)
    renumber(whole_.externals.emplace_back(external).shape, sizes);
  for (int input : part.written) whole_.written.push_back(whole_.inputs + input);
  whole_.inputs += part.inputs;
  whole_.streams += part.streams;
}

}  // namespace mxgluon
