// The callable behind every operator and every hybridized block. On a hit no Python runs. On a miss it asks
// its Python subclass to `_compile`, and it hands calls that must be traced to `_divert`.
//
// One that has an owner follows Python's state (mxgluon/_core/engine/state): each of its traces has guards.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>

#include "python/profiler.h"
#include "python/recipe.h"
#include "python/signature.h"
#include "runtime/memory/views.h"
#include "runtime/programs/census.h"

namespace mxgluon::python {
namespace {

constexpr size_t kMaxTraces = 128;
constexpr size_t kMaxSteps = 50000;  // of all traces but the newest

struct Trace {
  size_t hash;
  std::vector<uint64_t> words;
  nb::list objects;  // those of the signature, and then all that the members below borrow
  nb::handle compiled;
  std::shared_ptr<Executable> executable;
  std::vector<ArrayPtr> captured;  // null where the guards feed one
  std::vector<bool> varied;        // which of them had a history
  Recipe recipe;
  std::optional<Guards> guards;
  uint64_t last_used = 0;
};
using TracePtr = std::shared_ptr<Trace>;

// A call's working lists stay on the stack unless they are long.
struct Scratch {
  std::array<std::byte, 2048> bytes;
  std::pmr::monotonic_buffer_resource memory{bytes.data(), bytes.size()};
};

// One call, on its way through the cache.
struct Request {
  Request(PyObject* args, PyObject* kwargs, const IntRoles& ints, bool guarded)
      : args(args),
        kwargs(kwargs),
        call(&scratch.memory),
        signature(args, kwargs, ints, guarded, call),
        objects(&scratch.memory),
        held(&scratch.memory) {
    if (!guarded) return;
    held.reserve(signature.arrays.size());
    for (PyObject* array : signature.arrays) held.push_back(nb::borrow(array));
  }

  PyObject *args, *kwargs;
  Scratch scratch;
  Call call;
  const Signature signature;
  Objects objects;
  Objects held;  // the arrays among the arguments, which a recipe may take out of their containers
};

// Holds a function's `_lock`.
class Locked {
 public:
  explicit Locked(nb::handle function) : lock_(function.attr("_lock")) { call_python(lock_.attr("acquire")); }
  Locked(const Locked&) = delete;
  ~Locked() {
    if (!lock_.is_valid()) return;
    const nb::error_scope pending;
    Py_XDECREF(PyObject_CallMethod(lock_.ptr(), "release", nullptr));
    PyErr_Clear();
  }

  void release() { std::exchange(lock_, {}).attr("release")(); }

 private:
  nb::object lock_;
};

class CachedOp {
 public:
  CachedOp(bool static_alloc, bool static_shape, nb::dict ints) {
    if (static_alloc) shelf_ = ArenaShelf::make(static_shape);
    for (auto [key, name] : ints) {
      const IntRole role = nb::cast<std::string_view>(name) == "real" ? IntRole::real : IntRole::size;
      if (nb::isinstance<nb::str>(key)) {
        ints_.named.emplace_back(nb::borrow(key), role);
        continue;
      }
      const auto position = nb::cast<size_t>(key);
      ints_.positional.resize(std::max(ints_.positional.size(), position + 1));
      ints_.positional[position] = role;
    }
  }

  // From now on traces have guards, which know `owner()`, and any int is a size.
  void follow_state(nb::object owner) {
    owner_ = std::move(owner);
    ints_.others = IntRole::size;
  }

  nb::object call(nb::handle self, PyObject* args, PyObject* kwargs) {
    if (modes().tracing) return divert(self, args, kwargs);
    {
      Request request(args, kwargs, ints_, is_guarded());
      if (request.signature.diverts) return divert(self, args, kwargs);
      if (const TracePtr trace = find(request)) return run(self, *trace, trace->recipe, request);
    }
    return miss(self, args, kwargs);
  }

  // What a call would use. Its probes' plans come first.
  struct Inspection {
    TracePtr trace;
    std::vector<std::shared_ptr<const Plan>> plans;
    Census census;
  };
  Inspection inspect(nb::handle self, nb::tuple args, nb::dict kwargs) {
    const Locked locked(self);
    Request request(args.ptr(), kwargs.ptr(), ints_, is_guarded());
    if (request.signature.diverts || modes().tracing)
      throw Error("a plan needs mxgluon arrays, outside a trace");
    nb::object first;
    TracePtr trace = find(request);
    if (!trace) trace = compile(self, is_guarded() ? "_rehearse" : "_compile", request, first);
    return {trace, request.call.plans(), take_census(request.call, trace->captured)};
  }

  uint64_t hits() const { return hits_; }

  void clear() {
    const std::vector<TracePtr> dropped = std::move(traces_);
    traces_.clear();
    if (shelf_) shelf_ = ArenaShelf::make(shelf_->binds);
  }

  nb::dict statistics() const {
    Executable::Statistics total;
    for (const TracePtr& trace : traces_) total += trace->executable->statistics();
    nb::dict result;
    result["compilations"] = compilations_;
    result["traces"] = traces_.size();
    result["plans"] = total.plans;
    result["preparations"] = total.preparations;
    result["packings"] = total.packings;
    result["arenas"] = shelf_ ? shelf_->idle.size() : 0;
    return result;
  }

  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(owner_.ptr());
    for (const TracePtr& trace : traces_) Py_VISIT(trace->objects.ptr());
    return 0;
  }

 private:
  bool is_guarded() const { return owner_.is_valid(); }

  static nb::object divert(nb::handle self, PyObject* args, PyObject* kwargs) {
    const nb::object named = kwargs ? nb::steal(PyDict_Copy(kwargs)) : nb::dict();
    return call_python(self.attr("_divert"), nb::make_tuple(nb::handle(args), named));
  }

  // A branch that was not taken, or a loop that ended early, has drawn less than the call reserved.
  static void return_spare_streams(const Program& program, const Call& call) {
    int64_t spare = 0;
    program.device->download(&spare, call.arrays[program.inputs + program.spare_streams]->data(),
                             sizeof spare);
    // Unless another thread has reserved the streams that follow.
    if (host().random.streams == call.random.streams + program.streams) host().random.streams -= spare;
  }

  nb::object run(nb::handle self, const Trace& trace, const Recipe& recipe, Request& request) {
    Call& call = request.call;
    call.shelf = shelf_;
    Executable& executable = *trace.executable;
    const Program& program = *executable.program;
    if (!program.eager && writes_overlap(call)) {
      const nb::object eager = call_python(self.attr("_on_overlap"));
      if (!eager.is_none()) return call_python(eager, request.args, request.kwargs);
    }
    // Probes have already drawn from the state that `accept` saw.
    if (executable.probes.empty()) call.random = host().random;
    host().random.streams += program.streams;
    executable.run(call, host());
    if (program.spare_streams >= 0) return_spare_streams(program, call);
    return recipe.build(call, request.signature.arrays, request.objects);
  }

  nb::object miss(nb::handle self, PyObject* args, PyObject* kwargs) {
    if (is_guarded()) {
      const nb::object python = call_python(self.attr("_instead"));
      if (!python.is_none()) return call_python(python, args, kwargs);
    }
    Locked locked(self);
    // The thread that had the lock may have changed the arguments' containers.
    Request request(args, kwargs, ints_, is_guarded());
    nb::object first;
    TracePtr trace = find(request);
    if (!trace) trace = compile(self, "_compile", request, first);
    // The first call keeps the lock until the tracers that its Python has stored are arrays.
    if (trace && first.is_valid()) return run(self, *trace, Recipe(first), request);
    locked.release();
    return trace ? run(self, *trace, trace->recipe, request) : call_python(first, args, kwargs);
  }

  static bool accepts(Trace& trace, Request& request) {
    Call& call = request.call;
    const size_t arrays = call.arrays.size(), sizes = call.sizes.size(), reals = call.reals.size();
    call.arrays.reserve(arrays + trace.captured.size() + trace.executable->program->results);
    call.arrays.insert(call.arrays.end(), trace.captured.begin(), trace.captured.end());
    bool fits = !trace.guards || trace.guards->feed(request.objects, call, arrays);
    for (size_t i = 0; fits && call.recording && i < trace.captured.size(); ++i) {
      refresh_history(*call.arrays[arrays + i]);
      fits = static_cast<bool>(call.arrays[arrays + i]->edge) == trace.varied[i];
    }
    call.random = host().random;
    if (fits && trace.executable->accept(call, host())) return true;
    call.arrays.resize(arrays);
    call.sizes.resize(sizes);
    call.reals.resize(reals);
    return false;
  }

  bool state_holds(Guards& guards, Request& request) {
    Objects& objects = request.objects;
    if (objects.empty()) {
      objects.reserve(guards.objects());
      objects.push_back(nb::steal(PyObject_CallNoArgs(owner_.ptr())));
      if (!objects[0].is_valid()) throw nb::python_error();
      objects.push_back(nb::borrow(request.args));
      objects.push_back(nb::borrow(request.kwargs));
    }
    objects.resize(guards.objects());
    return guards.hold(objects);
  }

  TracePtr find(Request& request) {
    // By index, since comparing objects and running probes lets other threads change the list.
    for (size_t i = 0; i < traces_.size(); ++i) {
      if (traces_[i]->hash != request.signature.hash) continue;
      TracePtr trace = traces_[i];
      if (!request.signature.matches(trace->words, trace->objects)) continue;
      if ((trace->guards && !state_holds(*trace->guards, request)) || !accepts(*trace, request)) continue;
      trace->last_used = ++clock_;
      ++hits_;
      return trace;
    }
    return nullptr;
  }

  // With guards, `method` also gives the objects that they would load, and in `first` the recipe for this
  // very call. Where there is no trace, `first` is the function to call in its place.
  TracePtr compile(nb::handle self, const char* method, Request& request, nb::object& first) {
    nb::list roles, objects;
    Call unused;
    const Signature signature(request.args, request.kwargs, ints_, is_guarded(), unused, &roles);
    if (signature.words != request.signature.words) throw Error("another thread is changing the arguments");
    for (const auto* kept : {&signature.objects, &signature.kinds}) {
      for (PyObject* object : *kept) objects.append(nb::handle(object));
    }
    const nb::object keywords = request.kwargs ? nb::borrow(request.kwargs) : nb::dict();
    nb::object compiled =
        call_python(self.attr(method), nb::make_tuple(nb::handle(request.args), keywords, roles));
    if (is_guarded()) {
      const nb::object outcome = std::move(compiled);
      first = outcome.attr("first");
      compiled = outcome.attr("compiled");
      if (compiled.is_none()) return nullptr;
      request.objects.clear();
      for (nb::handle object : outcome.attr("objects")) request.objects.push_back(nb::borrow(object));
    }
    objects.append(compiled);
    const nb::object recipe = compiled.attr("recipe");
    auto trace =
        std::make_shared<Trace>(Trace{signature.hash,
                                      {signature.words.begin(), signature.words.end()},
                                      objects,
                                      compiled,
                                      nb::cast<Executable&>(compiled.attr("program")).shared_from_this(),
                                      {},
                                      nb::cast<std::vector<bool>>(compiled.attr("varied")),
                                      Recipe(recipe),
                                      {},
                                      ++clock_});
    if (is_guarded()) trace->guards.emplace(compiled.attr("guards"));
    for (nb::handle array : compiled.attr("captured"))
      trace->captured.push_back(array.is_none() ? nullptr : unwrap(array));
    ++compilations_;
    if (nb::cast<bool>(compiled.attr("is_reusable"))) {
      make_room();
      traces_.push_back(trace);
    }
    if (!accepts(*trace, request)) throw OutOfMemory("out of memory: a size exceeds 64 bits");
    return trace;
  }

  void make_room() {
    size_t steps = 0;
    for (const TracePtr& trace : traces_) steps += trace->executable->program->steps.size();
    std::vector<TracePtr> dropped;  // destroyed last, since that may run Python
    while (traces_.size() >= kMaxTraces || steps > kMaxSteps) {
      const auto oldest = std::ranges::min_element(traces_, {}, &Trace::last_used);
      steps -= (*oldest)->executable->program->steps.size();
      dropped.push_back(std::move(*oldest));
      traces_.erase(oldest);
    }
  }

  IntRoles ints_;
  std::shared_ptr<ArenaShelf> shelf_;
  std::vector<TracePtr> traces_;
  nb::object owner_;
  uint64_t clock_ = 0, hits_ = 0, compilations_ = 0;
};

PyObject* call_slot(PyObject* self, PyObject* args, PyObject* kwargs) {
  try {
    if (!nb::inst_ready(self)) throw nb::type_error("the operator is not initialized");
    return nb::inst_ptr<CachedOp>(self)->call(self, args, kwargs).release().ptr();
  } catch (const std::exception&) {
    set_python_error();
    return nullptr;
  }
}

// In a class body an operator is a method.
PyObject* get_slot(PyObject* self, PyObject* instance, PyObject*) {
  return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

int traverse_slot(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? nb::inst_ptr<CachedOp>(self)->traverse(visit, arg) : 0;
}

int clear_slot(PyObject* self) {
  if (nb::inst_ready(self)) nb::inst_ptr<CachedOp>(self)->clear();
  return 0;
}

nb::dict fields_of(const Census& census) {
  nb::dict fields;
  fields["weights"] = census.weights;
  fields["packed"] = census.packed;
  fields["prepared"] = census.prepared;
  fields["other_forms"] = census.other_forms;
  fields["other_arrays"] = census.other_arrays;
  fields["idle_arenas"] = census.idle_arenas;
  fields["plans"] = census.plans;
  fields["pool_cache"] = census.pool_cache;
  fields["dropped"] = census.dropped;
  fields["to_make"] = census.to_make;
  fields["to_drop"] = census.to_drop;
  return fields;
}

// The plans of a call take turns, so their steps are numbered on, and the largest arena counts.
nb::tuple placements(nb::handle self, nb::tuple args, nb::dict kwargs) {
  const auto [trace, plans, census] = nb::cast<CachedOp&>(self).inspect(self, args, kwargs);
  nb::list rows;
  int64_t arena_bytes = 0, before = 0;
  for (const auto& plan : plans) {
    for (size_t i = 0; i < plan->allocations.size(); ++i) {
      const auto& [bytes, first, last, offset] = plan->allocations[i];
      const Program::Step& step = plan->program->steps[first];
      const int buffer = plan->allocated_buffers[i];
      const std::string name =
          step.origin + (buffer < 0 ? ", scratch" : "") + (step.phase == Phase::backward ? ", backward" : "");
      rows.append(nb::make_tuple(plan == plans.back() ? buffer : -1, name, offset, bytes, before + first,
                                 before + last));
    }
    arena_bytes = std::max(arena_bytes, plan->arena_bytes);
    before += std::ssize(plan->steps);
  }
  return nb::make_tuple(trace->compiled, arena_bytes, rows, fields_of(census));
}

nb::list steps(nb::handle self, nb::tuple args, nb::dict kwargs) {
  const auto plan = nb::cast<CachedOp&>(self).inspect(self, args, kwargs).plans.back();
  nb::list rows;
  for (const Plan::Step& step : plan->steps) {
    if (step.kernel)
      rows.append(nb::make_tuple(step.source->kernel, step.kernel->implementation, step.source->origin));
  }
  return rows;
}

nb::tuple described(nb::handle self, nb::tuple args, nb::dict kwargs) {
  const auto [trace, plans, census] = nb::cast<CachedOp&>(self).inspect(self, args, kwargs);
  nb::list rows;
  int64_t arena_bytes = 0, before = 0;
  for (const auto& plan : plans) {
    for (nb::handle row : describe_steps(*plan))
      rows.append(nb::make_tuple(before + nb::cast<int64_t>(row[0]), row[1], row[2]));
    arena_bytes = std::max(arena_bytes, plan->arena_bytes);
    before += std::ssize(plan->steps);
  }
  return nb::make_tuple(trace->compiled, arena_bytes, rows, fields_of(census));
}

}  // namespace

void bind_cached_op(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call_slot)},
                                {Py_tp_descr_get, reinterpret_cast<void*>(get_slot)},
                                {Py_tp_traverse, reinterpret_cast<void*>(traverse_slot)},
                                {Py_tp_clear, reinterpret_cast<void*>(clear_slot)},
                                {0, nullptr}};
  nb::class_<CachedOp>(module, "CachedOp", nb::type_slots(slots))
      .def("__init__",
           [](nb::pointer_and_handle<CachedOp> self, bool static_alloc, bool static_shape, nb::dict ints) {
             new (self.p) CachedOp(static_alloc, static_shape, ints);
             // Spares `a + b` a bound method. A subclass made in Python does not inherit the flag.
             Py_TYPE(self.h.ptr())->tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR;
           })
      .def("clear", &CachedOp::clear)
      .def("_follow_state", &CachedOp::follow_state)
      .def_prop_ro("_hits", &CachedOp::hits)
      .def("statistics", &CachedOp::statistics)
      .def("_placements", &placements)
      .def("_described", &described)
      .def("_steps", &steps);
}

}  // namespace mxgluon::python
