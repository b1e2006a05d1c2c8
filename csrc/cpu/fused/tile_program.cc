#include "cpu/fused/tile_program.h"

#include <string>

#include "cpu/kernels.h"

namespace mxgluon::cpu {
namespace {

using Kind = TileStep::Kind;

constexpr int kNone = -1;
constexpr int kUntilTheEnd = 1 << 30;

bool is_short_float(DType dtype) { return is_floating(dtype) && size_of(dtype) == 2; }

[[noreturn]] void reject(const std::string& name, const std::string& reason) {
  throw Error("the fused kernel cannot run '" + name + "': " + reason);
}

SelectLoop find_selection(const std::string& comparison, DType compared) {
  for (const auto& rows : select_loops().rows) {
    for (const auto& row : rows) {
      if (row.compared == compared && comparison == row.comparison && !plain_only()) return row.loop;
    }
  }
  return nullptr;
}

class Translator {
 public:
  Translator(const KernelSpec& spec, const Tiling& tiling, TileProgram& program)
      : spec_(spec),
        tiling_(tiling),
        program_(program),
        operands_(static_cast<int>(spec.inputs.size() + spec.outputs.size())) {
    slots_.reserve(2 * operands_ + 8);
    values_.reserve(operands_ + 8);
    for (const TensorDesc& input : spec.inputs) {
      const auto [row, column] = tiling.strides(input);
      values_.push_back({.dtype = input.dtype});
      slots_.push_back({.dtype = input.dtype,
                        .single = !row && !column && tiling.tile_size() > 1,
                        .steady = tiling.is_steady(input)});
    }
    for (const TensorDesc& output : spec.outputs) slots_.push_back({.dtype = output.dtype});
  }

  void add_instruction(const Attributes& instruction);
  void add_output(size_t index, const Attributes& result);
  void write_outputs_in_place();
  void allocate_registers();

 private:
  // Of the register that a slot needs.
  enum class Extent { none, one, repeats, tile };

  struct Slot {
    DType dtype;
    bool single = false;  // one element stands for the tile
    bool steady = false;  // see `Tiling::is_steady`
    Extent extent = Extent::none;
    int writer = kNone;     // among the varying steps
    int last_read = kNone;  // likewise
    int repeats = kNone;    // the slot with copies of a single element
  };

  // A value of the code. A 16-bit float has two forms, each made when it is first needed.
  struct Value {
    DType dtype;
    int stored = kNone, computed = kNone;
    // Of a comparison that has been put off.
    SelectLoop select = nullptr;
    Operation comparison = {};
    std::array<int, 4> compared = {};
  };

  int emit(TileStep step, int arity, DType dtype);
  int map(const Operation& operation, std::array<int, 4> operands, SelectLoop select = nullptr);
  int where(const Operation& operation, int condition, int first, int second);
  int cast(int slot, DType to) { return map({find_cast(slots_[slot].dtype, to), 1, to}, {slot}); }
  int load(int slot, TileStrides strides);
  int whole(int slot) { return slots_[slot].single ? load(slot, {0, 0}) : slot; }
  int stored(int id);
  int computed(int id);

  const KernelSpec& spec_;
  const Tiling& tiling_;
  TileProgram& program_;
  const int operands_;
  std::vector<Slot> slots_;
  std::vector<Value> values_;
};

int Translator::emit(TileStep step, int arity, DType dtype) {
  Slot result{.dtype = dtype, .single = step.kind == Kind::map_one, .steady = true};
  result.extent = result.single ? Extent::one : step.kind == Kind::repeat ? Extent::repeats : Extent::tile;
  for (int i = 0; i < arity; ++i) result.steady &= slots_[step.in[i]].steady;
  for (int i = arity; i < 4; ++i) step.in[i] = step.in[0];
  if (!result.steady) {
    result.writer = static_cast<int>(program_.varying.size());
    for (int slot : step.in) slots_[slot].last_read = std::max(slots_[slot].last_read, result.writer);
  }
  const int slot = step.out = static_cast<int>(slots_.size());
  slots_.push_back(result);
  (result.steady ? program_.steady : program_.varying).push_back(step);
  return slot;
}

int Translator::map(const Operation& operation, std::array<int, 4> operands, SelectLoop select) {
  TileStep step{.kind = Kind::map_one, .in = operands, .map = operation.loop, .select = select};
  for (int i = 0; i < operation.arity; ++i) {
    if (!slots_[operands[i]].single) step.kind = Kind::map;
  }
  for (int i = 0; i < operation.arity && step.kind == Kind::map; ++i) {
    const int slot = operands[i];
    if (!slots_[slot].single) continue;
    if (slots_[slot].repeats == kNone) {
      const DType dtype = slots_[slot].dtype;
      const int repeats = emit({.kind = Kind::repeat, .in = {slot}, .move = find_move(dtype)}, 1, dtype);
      slots_[slot].repeats = repeats;
    }
    step.in[i] = slots_[slot].repeats;
    step.repeated |= 1 << i;
  }
  if (select) step.kind = Kind::select;
  const int result = emit(step, operation.arity, operation.result);
  if (!slots_[result].single && !slots_[result].steady) program_.cost += operation.cost;
  return result;
}

// `condition` is a value, and the choices are slots.
int Translator::where(const Operation& operation, int condition, int first, int second) {
  const Value& test = values_[condition];
  const int left = test.compared[0], right = test.compared[1];
  if (!test.select || size_of(slots_[left].dtype) != size_of(operation.result))
    return map(operation, {stored(condition), first, second});
  return map({nullptr, 4, operation.result, 2 * operation.cost}, {left, right, first, second}, test.select);
}

int Translator::load(int slot, TileStrides strides) {
  const DType dtype = slots_[slot].dtype;
  if (!slots_[slot].steady) program_.cost += std::abs(strides.column) > 1 ? 4 : 1;
  return emit({.kind = Kind::load, .in = {slot}, .move = find_move(dtype), .strides = strides}, 1, dtype);
}

// The slot that holds a value in its own dtype.
int Translator::stored(int id) {
  Value& value = values_[id];
  if (value.stored != kNone) return value.stored;
  if (value.select) return value.stored = map(value.comparison, value.compared);
  if (id >= std::ssize(spec_.inputs)) return value.stored = cast(value.computed, value.dtype);
  const TensorDesc& input = spec_.inputs[id];
  return value.stored = slots_[id].single || tiling_.is_dense(input) ? id : load(id, tiling_.strides(input));
}

// The slot that holds a value in the dtype that operations take.
int Translator::computed(int id) {
  Value& value = values_[id];
  if (!is_short_float(value.dtype)) return stored(id);
  if (value.computed == kNone) value.computed = cast(stored(id), DType::f32);
  return value.computed;
}

void Translator::add_instruction(const Attributes& instruction) {
  const std::string& name = instruction[kOperation];
  if (static_cast<size_t>(instruction[kDType]) >= kDTypeNames.size()) reject(name, "the dtype is unknown");
  const auto dtype = static_cast<DType>(instruction[kDType]);
  const Ints& ids = instruction[kArguments];
  const int arity = static_cast<int>(ids.size());
  if (arity == 0 || arity > 3) reject(name, "an operation takes one to three operands");
  std::array<int, 4> operands = {};
  for (int i = 0; i < arity; ++i) {
    if (static_cast<size_t>(ids[i]) >= values_.size())
      reject(name, "no earlier value is numbered " + std::to_string(ids[i]));
    if (arity < 3 || i > 0) operands[i] = computed(static_cast<int>(ids[i]));
  }
  if (name == "cast" && arity == 1) {
    const bool unchanged = slots_[operands[0]].dtype == dtype;
    values_.push_back({.dtype = dtype, .stored = unchanged ? operands[0] : cast(operands[0], dtype)});
    return;
  }
  const DType operand_dtype = values_[ids[arity - 1]].dtype;
  const Operation operation = find_operation(name, slots_[operands[arity - 1]].dtype);
  if (operation.arity != arity) reject(name, "it takes " + std::to_string(operation.arity) + " operands");
  for (int i = 0; i < arity; ++i) {
    const DType expected = arity == 3 && i == 0 ? DType::boolean : operand_dtype;
    if (values_[ids[i]].dtype != expected)
      reject(name, "value " + std::to_string(ids[i]) + " must be " + std::string(name_of(expected)));
  }
  const DType gives = operation.result == DType::boolean ? DType::boolean : operand_dtype;
  if (dtype != gives) reject(name, "it gives " + std::string(name_of(gives)));
  Value result{.dtype = dtype};
  int& slot = is_short_float(dtype) ? result.computed : result.stored;
  if (arity == 2 && !(slots_[operands[0]].single && slots_[operands[1]].single))
    result.select = find_selection(name, slots_[operands[0]].dtype);
  if (result.select) {
    result.comparison = operation, result.compared = operands;
  } else {
    slot = arity == 3 ? where(operation, static_cast<int>(ids[0]), operands[1], operands[2])
                      : map(operation, operands);
  }
  values_.push_back(result);
}

void Translator::add_output(size_t index, const Attributes& result) {
  const TensorDesc& output = spec_.outputs[index];
  const int64_t id = result[kValue];
  const std::string& reducer = result[kReducer];
  if (id < 0 || id >= std::ssize(values_) || values_[id].dtype != output.dtype) {
    throw Error("output " + std::to_string(index) + " of the fused kernel needs a " +
                std::string(name_of(output.dtype)) + " value, which value " + std::to_string(id) + " is not");
  }
  const int target = static_cast<int>(spec_.inputs.size() + index);
  const MoveLoop move = find_move(output.dtype);
  int slot;
  if (reducer.empty()) {
    slot = whole(stored(static_cast<int>(id)));
    // An earlier store may overwrite the input.
    if (slot < operands_ && !program_.stores.empty()) slot = load(slot, tiling_.strides(spec_.inputs[slot]));
    program_.stores.push_back(
        {.kind = Kind::store, .out = target, .in = {slot}, .move = move, .strides = tiling_.strides(output)});
  } else {
    slot = whole(computed(static_cast<int>(id)));
    const Reducer found = find_reducer(reducer, slots_[slot].dtype);
    program_.reductions.push_back(
        {.value = slot,
         .output = target,
         .fold = tiling_.columns.reduced ? found.folds.each_row : found.folds.each_column,
         .merge = find_reducer(reducer, found.total).folds.each_column,
         .identity = found.identity,
         .narrow = find_cast(found.total, output.dtype),
         .move = move,
         .strides = tiling_.strides(output)});
  }
  slots_[slot].last_read = kUntilTheEnd;
}

// Lets the step that computes a dense output write it, with no register between. Whether an output is also
// an input is known only at run time, so where that would matter a spare register stands by.
void Translator::write_outputs_in_place() {
  const int inputs = static_cast<int>(spec_.inputs.size());
  std::erase_if(program_.stores, [&](const TileStep& store) {
    const int slot = store.in[0], writer = slots_[slot].writer;
    if (writer == kNone || !tiling_.is_dense(spec_.outputs[store.out - inputs])) return false;
    slots_[slot].writer = kNone;
    TileAim aim{slot, store.out, static_cast<int>(slots_.size()), {}};
    // A load does not go element by element, so its own input counts as unread.
    const int safe_until = program_.varying[writer].kind == Kind::load ? writer - 1 : writer;
    for (int input = 0; input < inputs; ++input) {
      if (slots_[input].last_read > safe_until && !slots_[input].steady) aim.unread.push_back(input);
    }
    const bool always_safe = aim.unread.empty();
    slots_.push_back({.dtype = slots_[slot].dtype, .extent = always_safe ? Extent::none : Extent::tile});
    slots_[slot].extent = Extent::none;
    program_.aims.push_back(std::move(aim));
    return always_safe;
  });
}

// A register passes to a later value of the same size once its own has been read for the last time.
void Translator::allocate_registers() {
  const std::array<int64_t, 4> elements = {0, 1, kRepeats, tiling_.tile_size()};
  Ints& offsets = program_.register_offsets;
  offsets.resize(slots_.size() - operands_);
  std::vector<int> holders;
  for (int index = operands_; index < std::ssize(slots_); ++index) {
    const Slot& slot = slots_[index];
    if (slot.extent == Extent::none) continue;
    const auto free = std::ranges::find_if(holders, [&](int holder) {
      const Slot& old = slots_[holder];
      return old.last_read <= slot.writer && old.extent == slot.extent &&
             size_of(old.dtype) == size_of(slot.dtype);
    });
    if (slot.writer != kNone && free != holders.end()) {
      offsets[index - operands_] = offsets[*free - operands_];
      *free = index;
      continue;
    }
    offsets[index - operands_] = program_.register_bytes;
    program_.register_bytes +=
        (elements[static_cast<size_t>(slot.extent)] * size_of(slot.dtype) + 63) / 64 * 64;
    if (slot.writer != kNone) holders.push_back(index);
  }
}

}  // namespace

TileProgram::TileProgram(const KernelSpec& spec, const Tiling& tiling)
    : cost(std::ssize(spec.inputs) + std::ssize(spec.outputs)) {
  Translator translator(spec, tiling, *this);
  for (const Attributes& instruction : spec[kCode]) translator.add_instruction(instruction);
  for (size_t index = 0; index < spec.outputs.size(); ++index)
    translator.add_output(index, spec[kResults][index]);
  translator.write_outputs_in_place();
  translator.allocate_registers();
}

}  // namespace mxgluon::cpu
