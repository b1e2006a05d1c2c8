// Libraries built against MXNet's lib_api.h, in version 11 of its ABI.
//
// An operator's own functions take C++ containers, so we hold them as opaque pointers, and hand each to the
// library's exported C function that knows how to call it. Those return 1 for success.
#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <new>
#include <random>
#include <span>
#include <sstream>

#include "library/library.h"

namespace mxgluon::library {
namespace {

constexpr int kAbiVersion = 11, kMostPorts = 1 << 16, kGenerators = 1024;
// A library is told which MXNet is loading it, and may insist on one.
constexpr std::array<int, 2> kMXNetVersions = {20000, 10901};
// By MXNet's number for each.
constexpr std::array<DType, 7> kTypes = {DType::f32, DType::f64, DType::f16, DType::u8,
                                         DType::i32, DType::i8,  DType::i64};

std::vector<std::mt19937> new_generators(uint64_t seed) {
  std::mt19937_64 seeds(seed);
  std::vector<std::mt19937> generators;
  for (int i = 0; i < kGenerators; ++i) generators.emplace_back(static_cast<uint32_t>(seeds()));
  return generators;
}

// MXNet never runs two of these operators at once, as they share its generators, and so they need not be
// thread-safe. Their list of messages is not.
struct Shared {
  std::mutex mutex;
  std::vector<std::mt19937> generators;
  std::atomic<uint64_t> seed = std::random_device()();
  std::atomic<bool> reseeds = true;
  size_t version = 0;

  std::mt19937* seeded() {
    if (reseeds.exchange(false)) generators = new_generators(seed);
    return generators.data();
  }
};

Shared& shared() {
  static Shared& instance = *new Shared;  // Never destroyed, since a state may outlive static objects.
  return instance;
}

// The exported functions. Arguments are passed with the exact types that the ABI gives them.
class Exports {
 public:
  explicit Exports(std::shared_ptr<const File> file) : file(std::move(file)) {}

  template <class... Args>
  void procedure(const char* symbol, Args... args) {
    const auto function = reinterpret_cast<void (*)(Args...)>(address(symbol));
    file->guarded([&] { function(args...); });
  }

  template <class... Args>
  int function(const char* symbol, Args... args) {
    const auto function = reinterpret_cast<int (*)(Args...)>(address(symbol));
    return file->guarded([&] { return function(args...); });
  }

  template <class... Args>
  void check(const char* failure, const char* symbol, Args... args) {
    if (!function(symbol, args...)) file->fail(failure + messages());
  }

  // Those that the library has logged since the last failure.
  std::string messages() {
    std::string text;
    for (const int count = function("_msgSize"); reported_ < count; ++reported_) {
      const char* message = nullptr;
      procedure("_msgGet", reported_, &message);
      text.append(text.empty() ? ": " : "; ").append(message ? message : "");
      text.erase(text.find_last_not_of(" \n") + 1);
    }
    return text;
  }

  void* address(const char* symbol) {
    const auto found = addresses_.find(symbol);
    return found != addresses_.end() ? found->second : addresses_[symbol] = file->require(symbol);
  }

  const std::shared_ptr<const File> file;

 private:
  std::map<std::string_view, void*> addresses_;
  int reported_ = 0;
};

struct Attributes {
  explicit Attributes(const MXGCall& call) : count(call.num_attributes) {
    for (const auto& [key, value] : std::span(call.attributes, count)) {
      keys.push_back(key);
      values.push_back(value);
    }
  }

  std::vector<const char*> keys, values;
  int count;
};

// A list of tensors, as the parallel arrays that the ABI takes.
struct Tensors {
  Tensors(const File& file, std::initializer_list<std::span<const DLTensor>> groups) {
    for (const auto& group : groups) {
      for (const DLTensor& tensor : group) {
        const DType dtype = *from_dlpack(tensor.dtype);
        const auto type = std::ranges::find(kTypes, dtype);
        if (type == kTypes.end()) file.fail("MXNet's interface has no " + std::string(name_of(dtype)));
        types.push_back(static_cast<int>(type - kTypes.begin()));
        shapes.push_back(tensor.shape);
        ranks.push_back(tensor.ndim);
        data.push_back(tensor.data);
        versions.push_back(++shared().version);  // Always new, so that nothing is taken as unchanged.
      }
    }
    count = static_cast<int>(types.size());
    devices.resize(count, "cpu");
    zeros.resize(count);
    nulls.resize(count);
    lengths.resize(count);
  }

  // Inference and the creation of state take 32-bit sizes.
  unsigned** narrow_shapes(const File& file) {
    for (int i = 0; i < count; ++i) {
      const std::span shape(shapes[i], std::max(ranks[i], 0));
      if (std::ranges::any_of(shape, [](int64_t size) { return size > UINT32_MAX; })) {
        file.fail("MXNet's interface takes sizes below 2**32");
      }
      narrow_starts.push_back(narrow.emplace_back(shape.begin(), shape.end()).data());
    }
    return narrow_starts.data();
  }

  int count;
  std::vector<const int64_t*> shapes;
  std::vector<int> ranks, types, zeros;
  std::vector<void*> data, nulls;
  std::vector<size_t> versions;
  std::vector<const char*> devices;
  Ints lengths;
  std::vector<std::vector<unsigned>> narrow;
  std::vector<unsigned*> narrow_starts;
};

// What a kernel asks for while it runs.
struct Workspace {
  struct alignas(64) Line {
    std::byte bytes[64];
  };

  static void* on_cpu(void* self, int bytes) {
    if (bytes < 0) throw Error("it asked for a workspace of " + std::to_string(bytes) + " bytes");
    return static_cast<Workspace*>(self)->blocks.emplace_back(new Line[bytes / sizeof(Line) + 1]).get();
  }
  static void* on_gpu(void*, int) { throw Error("alloc_gpu is not served"); }
  static void sparse(void*, int, int, int, void**, int64_t**, int64_t**) {
    throw Error("alloc_sparse is not served, as arrays are dense");
  }

  std::vector<std::unique_ptr<Line[]>> blocks;
};

// An operator's functions of one kind, by device.
struct ByDevice {
  void* on_cpu() const {
    for (int i = 0; i < count; ++i) {
      if (std::string_view(devices[i]) == "cpu") return functions[i];
    }
    return nullptr;
  }

  const char** devices = nullptr;
  void** functions = nullptr;
  int count = 0;
};

class MXNetOperator final : public Operator {
 public:
  MXNetOperator(std::shared_ptr<Exports> exports, int index)
      : Operator(exports->file), api_(std::move(exports)) {
    const char* given = nullptr;
    int subgraph = 0;
    ByDevice forward, backward, create;
    api_->procedure("_opRegGet", index, &given, &subgraph, &forward.devices, &forward.functions,
                    &forward.count, &backward.devices, &backward.functions, &backward.count, &create.devices,
                    &create.functions, &create.count, &parse_, &type_, &storage_, &shape_, &mutate_);
    name = given ? given : "";
    forward_ = forward.on_cpu();
    backward_ = backward.on_cpu();
    create_ = create.on_cpu();
    stateful = create_;
    infers_inputs = true;
    if (subgraph) {
      refused = "the subgraph operator " + name;
    } else if (!forward_ && !create_ && forward.count + create.count > 0) {
      refused = "the GPU-only operator " + name;
    } else {
      require(forward_ || create_, "setForward or setCreateOpState", {});
      require(parse_, "setParseAttrs", {"_opCallParseAttrs"});
      require(type_, "setInferType", {"_opCallInferType"});
      require(shape_, "setInferShape", {"_opCallInferShape", "_opCallFree"});
      if (storage_) api_->address("_opCallInferSType");
      if (mutate_) api_->address("_opCallMutateInputs");
      if (!stateful) api_->address("_opCallFCompute");
      for (const char* symbol :
           {"_opCallCreateOpState", "_opCallDestroyOpState", "_opCallFStatefulCompute"}) {
        if (stateful) api_->address(symbol);
      }
    }
  }

  Ports ports(const Settings& settings, int) const override {
    const std::lock_guard lock(shared().mutex);
    const Description described(settings, {}, {});
    const Attributes a(described.call);
    int inputs = -1, outputs = -1;
    api_->check("parseAttrs failed", "_opCallParseAttrs", parse_, a.keys.data(), a.values.data(), a.count,
                &inputs, &outputs);
    if (inputs < 0 || outputs < 1 || std::max(inputs, outputs) > kMostPorts) {
      file->fail("parseAttrs gave " + std::to_string(inputs) + " inputs and " + std::to_string(outputs) +
                 " outputs");
    }
    Ports ports;
    for (int i = 0; i < inputs; ++i) ports.inputs.push_back("arg" + std::to_string(i));
    for (int i = 0; i < outputs; ++i)
      ports.outputs.push_back("output" + (outputs > 1 ? std::to_string(i) : ""));
    if (!mutate_) return ports;
    int *indices = nullptr, count = 0;
    api_->check("mutateInputs failed", "_opCallMutateInputs", mutate_, a.keys.data(), a.values.data(),
                a.count, &indices, &count);
    ports.updated.assign(indices, indices + count);
    api_->procedure("_opCallFree", static_cast<void*>(indices));
    for (int64_t i : ports.updated) {
      if (i < 0 || i >= inputs) file->fail("mutateInputs gave the input " + std::to_string(i));
    }
    return ports;
  }

  void infer(MXGCall& call) const override {
    const std::lock_guard lock(shared().mutex);
    const Attributes a(call);
    Tensors in(*file, {inputs_of(call)});
    if (storage_) {
      std::vector<int> storage(call.num_outputs, -1);
      constexpr const char* kSparse = "it needs sparse storage, which is not served";
      api_->check(kSparse, "_opCallInferSType", storage_, a.keys.data(), a.values.data(), a.count,
                  in.zeros.data(), in.count, storage.data(), call.num_outputs);
      if (std::ranges::max(storage) > 0) file->fail(kSparse);
    }

    std::vector<int> types(call.num_outputs, -1);
    api_->check("inferType failed", "_opCallInferType", type_, a.keys.data(), a.values.data(), a.count,
                in.types.data(), in.count, types.data(), call.num_outputs);
    store_types(in.types, call.inputs);
    store_types(types, call.outputs);

    unsigned **input_shapes = nullptr, **output_shapes = nullptr;
    int *input_ranks = nullptr, *output_ranks = nullptr;
    api_->check("inferShape failed", "_opCallInferShape", shape_, a.keys.data(), a.values.data(), a.count,
                in.narrow_shapes(*file), in.ranks.data(), in.count, &input_shapes, &input_ranks,
                &output_shapes, &output_ranks, call.num_outputs);
    store_shapes(input_shapes, input_ranks, {call.inputs, static_cast<size_t>(call.num_inputs)});
    store_shapes(output_shapes, output_ranks, {call.outputs, static_cast<size_t>(call.num_outputs)});
  }

  bool has_kernel(bool backward, bool cuda) const override {
    if (cuda) file->fail("the GPU kernels of MXNet's interface are not served; run it on the CPU");
    return !backward || backward_ || stateful;
  }

  void create_state(MXGCall& call) const override {
    const std::lock_guard lock(shared().mutex);
    const Attributes a(call);
    Tensors in(*file, {inputs_of(call)});
    api_->check("createOpState failed", "_opCallCreateOpState", create_, a.keys.data(), a.values.data(),
                a.count, "cpu", 0, in.narrow_shapes(*file), in.ranks.data(), in.count, in.types.data(),
                &call.state);
    if (!call.state) file->fail("createOpState made no state");
  }

  void destroy_state(void* state) const override {
    const std::lock_guard lock(shared().mutex);
    api_->procedure("_opCallDestroyOpState", state);
  }

  void run(MXGCall& call, bool backward) const override {
    const std::lock_guard lock(shared().mutex);
    const std::span<const DLTensor> inputs = inputs_of(call), outputs(call.outputs, call.num_outputs);
    Tensors in = backward ? Tensors(*file, {{call.output_grads, outputs.size()}, inputs, outputs})
                          : Tensors(*file, {inputs});
    Tensors out(*file, {backward ? std::span(call.input_grads, inputs.size()) : outputs});
    Workspace workspace;
    void* const none = nullptr;
    const auto compute = [&](const char* symbol, auto... leading) {
      api_->check(backward ? "backward failed" : "forward failed", symbol, leading...,  //
                  in.shapes.data(), in.ranks.data(), in.data.data(), in.types.data(), in.versions.data(),
                  in.devices.data(), in.zeros.data(), in.count,  //
                  out.shapes.data(), out.ranks.data(), out.data.data(), out.types.data(), out.versions.data(),
                  out.devices.data(), out.zeros.data(), out.count,  //
                  &Workspace::on_cpu, &workspace, &Workspace::on_gpu, none, /*stream=*/none,
                  &Workspace::sparse, none,
                  // The storage types, and what only sparse tensors have.
                  in.zeros.data(), out.zeros.data(), in.nulls.data(), out.nulls.data(), in.nulls.data(),
                  out.nulls.data(), in.lengths.data(), out.lengths.data(), in.lengths.data(),
                  out.lengths.data(),  //
                  shared().seeded(), none);
    };
    if (stateful) return compute("_opCallFStatefulCompute", int{!backward}, call.state);
    const Attributes a(call);
    compute("_opCallFCompute", backward ? backward_ : forward_, a.keys.data(), a.values.data(), a.count);
  }

  std::string refused;

 private:
  static std::span<const DLTensor> inputs_of(const MXGCall& call) {
    return {call.inputs, static_cast<size_t>(call.num_inputs)};
  }

  void require(bool present, const char* setter, std::initializer_list<const char*> symbols) const {
    if (!present) file->fail("the operator " + name + " was registered without " + setter);
    for (const char* symbol : symbols) api_->address(symbol);
  }

  void store_types(std::span<const int> types, DLTensor* tensors) const {
    for (int type : types) {
      if (type < 0 || type >= std::ssize(kTypes))
        file->fail("inferType gave the type " + std::to_string(type));
      tensors++->dtype = to_dlpack(kTypes[type]);
    }
  }

  // The library allocated these. It gives no sizes for a shape that it could not tell.
  void store_shapes(unsigned** shapes, int* ranks, std::span<DLTensor> tensors) const {
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (ranks[i] > 0 || tensors[i].ndim >= 0) tensors[i].ndim = ranks[i];
      std::copy_n(shapes[i], std::min(ranks[i], MXG_MAX_NDIM), tensors[i].shape);
      api_->procedure("_opCallFree", static_cast<void*>(shapes[i]));
    }
    api_->procedure("_opCallFree", static_cast<void*>(shapes));
    api_->procedure("_opCallFree", static_cast<void*>(ranks));
  }

  const std::shared_ptr<Exports> api_;
  void *forward_ = nullptr, *backward_ = nullptr, *create_ = nullptr;
  void *parse_ = nullptr, *type_ = nullptr, *storage_ = nullptr, *shape_ = nullptr, *mutate_ = nullptr;
};

}  // namespace

Library read_mxnet_interface(std::shared_ptr<const File> file) {
  const std::lock_guard lock(shared().mutex);
  const auto api = std::make_shared<Exports>(file);
  if (const int version = api->function("_opVersion"); version != kAbiVersion) {
    file->fail("expected version " + std::to_string(kAbiVersion) +
               " of MXNet's lib_api.h, as in MXNet 1.9 and 2.0, but got version " + std::to_string(version));
  }
  for (const char* symbol : {"_msgSize", "_msgGet"}) api->address(symbol);
  if (std::ranges::none_of(kMXNetVersions,
                           [&](int version) { return api->function("initialize", version); })) {
    file->fail("initialize failed" + api->messages());
  }
  api->messages();

  Library library{file, {}, {}};
  for (int i = 0, count = api->function("_opRegSize"); i < count; ++i) {
    const auto op = std::make_shared<MXNetOperator>(api, i);
    op->refused.empty() ? library.operators.push_back(op) : library.refused.push_back(op->refused);
  }
  const char* name = "";
  for (int i = 0, count = api->function("_partRegSize"); i < count; ++i) {
    api->function("_partRegGetCount", i, &name);
    library.refused.push_back(std::string("the partitioner ") + name);
  }
  for (int i = 0, count = api->function("_passRegSize"); i < count; ++i) {
    void* body = nullptr;
    api->procedure("_passRegGet", i, &body, &name);
    library.refused.push_back(std::string("the graph pass ") + name);
  }
  return library;
}

void seed_generators(uint64_t seed) {
  shared().seed = seed;
  shared().reseeds = true;
}

// The seed, and then the position and the state of each generator that has been drawn from.
std::string generators_state() {
  const std::lock_guard lock(shared().mutex);
  std::ostringstream text;
  text << shared().seed;
  if (shared().reseeds) return text.str();
  const std::vector<std::mt19937> unused = new_generators(shared().seed);
  for (int i = 0; i < kGenerators; ++i) {
    if (shared().generators[i] != unused[i]) text << ' ' << i << ' ' << shared().generators[i];
  }
  return text.str();
}

void restore_generators(const std::string& state) {
  std::istringstream text(state);
  uint64_t seed = 0;
  text >> seed;
  std::vector<std::mt19937> generators;
  while (text && !text.eof()) {
    if (generators.empty()) generators = new_generators(seed);
    size_t i = kGenerators;
    if (text >> i; i >= generators.size()) text.setstate(std::ios::failbit);
    if (text) text >> generators[i];
  }
  if (!text) throw Error("the state of the libraries' generators is damaged");
  const std::lock_guard lock(shared().mutex);
  shared().seed = seed;
  shared().reseeds = generators.empty();
  shared().generators = std::move(generators);
}

}  // namespace mxgluon::library
