// Operators from shared libraries. Both interfaces, ours and MXNet's, are seen through `Operator`.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "../../mxgluon/library/include/mxgluon_op.h"
#include "runtime/device.h"

namespace mxgluon::library {

using Names = std::vector<std::string>;
using Settings = std::vector<std::pair<std::string, std::string>>;

struct Type {
  std::optional<Ints> shape;
  DType dtype;
};

struct Ports {
  Names inputs, outputs;
  Ints updated;  // the inputs that forward may change
};

// An open shared library, which closes with its last operator.
class File {
 public:
  explicit File(std::string path);
  File(const File&) = delete;
  ~File();

  void* find(const char* symbol) const;  // null if it is not there
  void* require(const char* symbol) const;
  const void* identity() const { return handle_; }
  [[noreturn]] void fail(const std::string& message) const;

  // Runs the library's code, which may throw anything.
  template <class Work>
  auto guarded(Work work) const {
    try {
      return work();
    } catch (const std::exception& error) {
      fail(error.what());
    } catch (...) {
      fail("it threw an exception of unknown type");
    }
  }

  const std::string path;

 private:
  void* handle_;
};

// The memory behind an `MXGCall` whose tensors have no data yet.
class Description {
 public:
  Description(Settings settings, const std::vector<Type>& inputs, const std::vector<Type>& outputs,
              DLDevice device = {kDLCPU, 0});
  Description(const Description&) = delete;

  MXGCall call{};
  std::vector<DLTensor> tensors;  // the inputs, and then the outputs

 private:
  Settings settings_;
  std::vector<MXGAttribute> attributes_;
  Ints sizes_;
};

DLDataType to_dlpack(DType dtype);
std::optional<DType> from_dlpack(DLDataType dtype);

// Its methods throw `Error`, naming the library.
class Operator {
 public:
  explicit Operator(std::shared_ptr<const File> file) : file(std::move(file)) {}
  virtual ~Operator() = default;

  // `given` is the number of inputs that the call has, for an operator that takes any number.
  virtual Ports ports(const Settings& settings, int given) const = 0;
  virtual void infer(MXGCall& call) const = 0;
  virtual bool has_kernel(bool backward, bool cuda) const = 0;
  virtual void create_state(MXGCall& call) const = 0;
  virtual void destroy_state(void* state) const = 0;
  virtual void run(MXGCall& call, bool backward) const = 0;

  // The types of the inputs and then the outputs. An input with no shape gets one if the library can tell.
  std::vector<Type> types(const Settings& settings, const std::vector<Type>& inputs, int outputs) const;

  const std::shared_ptr<const File> file;
  std::string name, doc;
  bool stateful = false, capturable = false, infers_inputs = false;
  bool like_first = false;  // every output is like the first input, whatever its shape
};

struct Library {
  std::shared_ptr<const File> file;
  std::vector<std::shared_ptr<Operator>> operators;
  Names refused;  // the parts of it that are not served
};

Library open(const std::string& path);
Library read_own_interface(std::shared_ptr<const File> file);
Library read_mxnet_interface(std::shared_ptr<const File> file);

// Seeds the generators that MXNet's interface lends to operators.
void seed_generators(uint64_t seed);
// Where they stand, as text, and the way back there.
std::string generators_state();
void restore_generators(const std::string& state);

// The kernel "library", on any device.
class LibraryKernel : public Kernel {
 public:
  virtual void enqueue(const KernelArgs& args, void* stream) const = 0;
  void run(const KernelArgs& args) const final { enqueue(args, nullptr); }
};

std::unique_ptr<LibraryKernel> make_kernel(const KernelSpec& spec, Device& device);

}  // namespace mxgluon::library
