#include "tilewright/model.h"

#include <sys/stat.h>

#include <algorithm>
#include <bit>

#include "arrays.h"
#include "bindings.h"
#include "description.h"
#include "driver/model.h"
#include "runtime/library_header.h"
#include "support/check.h"
#include "support/descriptor.h"
#include "support/text.h"
#include "tilewright/explain.h"
#include "values.h"

namespace tw::python {
namespace {

// A `Runner` is a `Model` or a `Session`.

/// Takes the number of a stream, or an object of PyTorch's, CuPy's or cuda-python's.
CudaStream to_stream(nb::handle given) {
  if (given.is_none()) return {};
  nb::object number = nb::borrow(given);
  if (nb::hasattr(given, "__cuda_stream__")) {
    number = given.attr("__cuda_stream__")()[1];
  } else if (nb::hasattr(given, "cuda_stream")) {
    number = given.attr("cuda_stream");
  }
  const std::int64_t handle = to_integer(number, "`stream`");
  if (handle < 0) throw InvalidInput("`stream` is " + std::to_string(handle) + ", which is none");
  return std::bit_cast<void*>(handle);
}

/// DLPack calls the default stream 1. A run on a stream of its own follows that one.
template <class Runner>
DlpackStream dlpack_stream(const Runner& model, CudaStream stream) {
  if (!model.target().starts_with("cuda")) return {};
  return std::max<std::uintptr_t>(std::bit_cast<std::uintptr_t>(stream.value_or(nullptr)), 1);
}

template <class Runner>
Array to_input(const Runner& model, const std::string& name, nb::handle given, CudaStream stream) {
  if (!is_plain_numbers(given))
    return to_dense(to_view(given, Access::Read, dlpack_stream(model, stream)));
  const auto input = std::ranges::find(model.inputs(), name, &TensorInfo::name);
  // The run refuses an unknown name.
  return input == model.inputs().end() ? Array() : from_plain_numbers(given, input->dtype);
}

template <class Runner>
Feeds to_feeds(const Runner& model, nb::handle mapping, CudaStream stream = {}) {
  Feeds feeds;
  for_each_item(mapping, "`feeds`", [&](const std::string& name, nb::handle tensor) {
    feeds.emplace(name, with_context([&] { return "input " + quote(name); },
                                     [&] { return to_input(model, name, tensor, stream); }));
  });
  return feeds;
}

template <class Runner>
nb::list run_into(Runner& model, const Feeds& feeds, nb::handle out, CudaStream stream) {
  if (!nb::isinstance<nb::list>(out) && !nb::isinstance<nb::tuple>(out)) {
    reject_type(out, "`out`", "a list of arrays");
  }
  nb::list tensors;
  tensors.extend(out);
  if (tensors.empty() && !model.outputs().empty()) throw InvalidInput("`out` is empty");
  std::vector<StridedView> views;
  std::vector<Array> arrays;
  for (const nb::handle tensor : tensors) {
    views.push_back(
        with_context([&] { return "out[" + std::to_string(views.size()) + "]"; },
                     [&] { return to_view(tensor, Access::Write, dlpack_stream(model, stream)); }));
    arrays.push_back(to_dense(views.back()));
  }
  without_gil([&] {
    check_apart(views);
    model.run(feeds, arrays, stream);
    for (std::size_t i = 0; i < views.size(); ++i) write_back(arrays[i], views[i]);
  });
  return tensors;
}

template <class Runner>
nb::list run(Runner& model, nb::handle mapping, nb::handle out, nb::handle cuda_stream) {
  const CudaStream stream = to_stream(cuda_stream);
  const Feeds feeds = to_feeds(model, mapping, stream);
  if (!out.is_none()) return run_into(model, feeds, out, stream);
  nb::list results;
  for (const Array& array : without_gil([&] { return model.run(feeds, {}, stream); })) {
    results.append(to_numpy(array));
  }
  return results;
}

nb::dict sample_inputs(const Model& model, nb::handle mapping) {
  const Feeds feeds = to_feeds(model, mapping);
  nb::dict all;
  for (const auto& [name, array] : without_gil([&] { return model.sample_inputs(feeds); }))
    all[to_python(name)] = to_numpy(array);
  return all;
}

Timing benchmark(const Model& model, nb::handle mapping) {
  const Feeds feeds = to_feeds(model, mapping);
  return without_gil([&] { return model.benchmark(feeds); });
}

nb::list profile(const Model& model, nb::handle mapping) {
  const Feeds feeds = to_feeds(model, mapping);
  return to_list(without_gil([&] { return model.profile(feeds); }));
}

nb::str explanation(const Model& model, nb::handle mapping) {
  const Feeds feeds = to_feeds(model, mapping);
  return to_python(without_gil([&] { return explain(model, feeds); }));
}

void save(const Model& model, nb::handle path) {
  const std::string name = to_path(path);
  without_gil([&] { model.save(name); });
}

std::span<const std::byte> span_of(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

/// Without a `length`, the range runs to the end of the file.
Model load_range(int descriptor, nb::handle offset, nb::handle length, int threads) {
  const std::int64_t start = offset.is_none() ? 0 : to_integer(offset, "`offset`");
  struct stat status{};
  const std::int64_t size = fstat(descriptor, &status) == 0 ? status.st_size : 0;
  const std::int64_t count = length.is_none() ? size - std::clamp<std::int64_t>(start, 0, size)
                                              : to_integer(length, "`length`");
  return without_gil([&] { return load(descriptor, start, count, threads); });
}

/// Bytes are a path, as elsewhere in Python, unless they could not be one or start as a library.
bool holds_library(nb::handle source) {
  if (PyByteArray_Check(source.ptr()) || PyMemoryView_Check(source.ptr())) return true;
  if (!nb::isinstance<nb::bytes>(source)) return false;
  const nb::bytes bytes(source);
  const std::string_view text(bytes.c_str(), bytes.size());
  return text.empty() || runtime::is_elf(text) || text.find('\0') != text.npos;
}

Model load_from(nb::handle source, nb::handle threads, nb::handle offset, nb::handle length) {
  const int count = to_threads(threads);
  const bool has_range = !offset.is_none() || !length.is_none();
  const bool is_file = nb::hasattr(source, "read");
  if (PyLong_CheckExact(source.ptr()) || (is_file && has_range)) {
    const int descriptor = PyObject_AsFileDescriptor(source.ptr());
    if (descriptor < 0) {
      const nb::python_error error;
      if (error.matches(PyExc_ValueError) && !error.matches(PyExc_OSError))
        throw InvalidInput("the file is not open");
      reject_type(source, "what has a range", "a file of the system");
    }
    return load_range(descriptor, offset, length, count);
  }
  if (is_file || holds_library(source)) {
    if (has_range) throw InvalidInput("`offset` and `length` are for a file; slice the bytes");
    const nb::object contents = is_file ? source.attr("read")() : nb::borrow(source);
    if (!PyObject_CheckBuffer(contents.ptr()))
      reject_type(contents, "what the file reads", "bytes");
    const nb::bytes bytes(nb::handle{contents});
    return without_gil([&, library = span_of(bytes)] { return load(library, count); });
  }
  const std::string name = to_path(source);
  if (!has_range) return without_gil([&] { return load(name, count); });
  const Descriptor file(name);
  return with_context([&] { return printable(name); },
                      [&] { return load_range(file.number(), offset, length, count); });
}

nb::tuple reduce_for_pickle(const Model& model) {
  const Array bytes = without_gil([&] { return model.bytes(); });
  return nb::make_tuple(nb::module_::import_("tilewright._compile").attr("restore_model"),
                        nb::make_tuple(nb::bytes(bytes.data(), bytes.bytes()), model.threads()));
}

nb::str source(const Model& model, nb::handle kind) {
  const std::string name = to_text(kind, "`kind`");
  return to_python(without_gil([&] { return model.source(name); }));
}

nb::tuple shape_of(const TensorInfo& tensor) {
  nb::list sizes;
  for (const Dim& dim : tensor.shape) {
    const auto* symbol = std::get_if<std::string>(&dim);
    sizes.append(symbol ? to_python(*symbol) : nb::cast(std::get<std::int64_t>(dim)));
  }
  return nb::tuple(sizes);
}

/// A getter for a field that holds one name, or a list of them.
template <class Record, class Field>
auto names(Field Record::* field) {
  return [field](const Record& record) { return to_python(record.*field); };
}

/// A `__repr__` that shows the given attributes.
auto show(const char* format) {
  return [format](nb::handle self) { return nb::str(format).format(self); };
}

void bind_records(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo", "An input or an output of a model.")
      .def_prop_ro("name", names(&TensorInfo::name))
      .def_prop_ro("dtype", [](const TensorInfo& tensor) { return to_numpy(tensor.dtype); })
      .def_prop_ro("shape", shape_of, "Integers, and the names of sizes that vary.")
      .def("__repr__", show("TensorInfo(name={0.name!r}, dtype={0.dtype}, shape={0.shape})"));

  nb::class_<KernelInfo>(module, "KernelInfo", "One step of a compiled model.")
      .def_prop_ro("name", names(&KernelInfo::name))
      .def_prop_ro("nodes", names(&KernelInfo::nodes), "Its nodes' names in the source model.")
      .def_prop_ro("ops", names(&KernelInfo::ops))
      .def_prop_ro("implementation", names(&KernelInfo::implementation))
      .def_prop_ro("device", names(&KernelInfo::device))
      .def_prop_ro("schedule", names(&KernelInfo::schedule))
      .def_prop_ro("reason", names(&KernelInfo::reason))
      .def("__repr__", show("KernelInfo(name={0.name!r}, ops={0.ops}, "
                            "implementation={0.implementation!r})"));

  nb::class_<KernelProfile, KernelInfo>(module, "KernelProfile", "A kernel's part in one run.")
      .def_ro("calls", &KernelProfile::calls)
      .def_ro("ms", &KernelProfile::ms, "The median over several runs.")
      .def_ro("share", &KernelProfile::share, "Of the time of all kernels, from 0 to 1.")
      .def_ro("flops", &KernelProfile::flops)
      .def_ro("bytes", &KernelProfile::bytes)
      .def("__repr__", show("KernelProfile(name={0.name!r}, ms={0.ms:.4g}, share={0.share:.3f})"));

  nb::class_<Timing>(module, "Timing", "The latency of whole runs.")
      .def_ro("median_ms", &Timing::median_ms)
      .def_ro("min_ms", &Timing::min_ms)
      .def_ro("runs", &Timing::runs)
      .def_prop_ro(
          "sizes", [](const Timing& timing) { return to_dict(timing.sizes); },
          "The open sizes that were chosen.")
      .def("__repr__", show("Timing(median_ms={0.median_ms:.4g}, min_ms={0.min_ms:.4g}, "
                            "runs={0.runs}, sizes={0.sizes})"));
}

void bind_session(nb::module_& module) {
  const auto branch = [](const Session& session) {
    return without_gil([&] { return Session(session); });
  };
  nb::class_<Session>(module, "Session",
                      "One stream's state and working memory. `copy.copy` branches it.",
                      nb::is_weak_referenceable())
      .def("run", run<Session>, nb::arg("feeds").none(), nb::arg("out") = nb::none(), nb::kw_only(),
           nb::arg("stream") = nb::none(),
           "As `Model.run`. A run that fails leaves the state as it was.")
      .def(
          "reset", [](Session& session) { without_gil([&] { session.reset(); }); },
          "Returns the state to its start.")
      .def(
          "truncate",
          [](Session& session, std::int64_t length) {
            without_gil([&] { session.truncate(length); });
          },
          nb::arg("length"), "Forgets the positions from `length` on, in a key-value cache.")
      .def("__copy__", branch)
      .def("__deepcopy__",
           [branch](const Session& session, nb::handle) { return branch(session); });
}

void bind_constructors(nb::module_& module) {
  module.def("compile_file", [](nb::handle path, const CompileOptions& options) {
    const std::string name = to_path(path);
    return without_gil([&] { return compile(name, options); });
  });
  module.def("compile_bytes", [](const nb::bytes& model, const CompileOptions& options) {
    const std::span bytes = span_of(model);
    return without_gil([&] { return compile(bytes, options); });
  });
  module.def(
      "load", load_from, nb::arg("path").none(), nb::arg("threads") = nb::none(), nb::kw_only(),
      nb::arg("offset") = nb::none(), nb::arg("length") = nb::none(),
      "Loads a saved library from its path, its bytes, an open file or a descriptor. `offset` and "
      "`length` say where it lies in a larger file. It is native code, and must be trusted.");
  module.def("restore_model", [](const nb::bytes& library, int threads) {
    const std::span bytes = span_of(library);
    return without_gil([&] { return restore_model(bytes, threads); });
  });
}

}  // namespace

void bind_model(nb::module_& module) {
  bind_records(module);
  bind_session(module);
  nb::class_<Model>(module, "Model", "A compiled model. Any number of threads may use it at once.",
                    nb::is_weak_referenceable())
      .def_prop_ro("inputs", [](const Model& model) { return to_list(model.inputs()); })
      .def_prop_ro("outputs", [](const Model& model) { return to_list(model.outputs()); })
      .def_prop_ro(
          "state", [](const Model& model) { return to_list(model.state()); },
          "The tensors that one run leaves for the next.")
      .def_prop_ro("kernels", [](const Model& model) { return to_list(model.kernels()); })
      .def_prop_ro(
          "target", [](const Model& model) { return to_python(model.target()); },
          "Of `targets`, the best that this machine can run, or else the least.")
      .def_prop_ro(
          "targets", [](const Model& model) { return to_python(model.targets()); },
          "All that the library has code for, from the best.")
      .def("run", run<const Model>, nb::arg("feeds").none(), nb::arg("out") = nb::none(),
           nb::kw_only(), nb::arg("stream") = nb::none(),
           "Returns the outputs in the model's order: new arrays, or those of `out`. A run on the "
           "caller's CUDA `stream` does not wait at its end.")
      .def(
          "reset", [](const Model& model) { without_gil([&] { model.reset(); }); },
          "Returns the state that `run` keeps to its start.")
      .def(
          "session",
          [](const Model& model) { return without_gil([&] { return model.session(); }); },
          "A new stream, with state of its own.")
      .def("sample_inputs", sample_inputs, nb::arg("feeds") = nb::none(),
           "`feeds` with made-up inputs for those that it lacks, at sizes at which the model runs.")
      .def("benchmark", benchmark, nb::arg("feeds") = nb::none(),
           "Runs for about a second, making up the inputs that `feeds` lacks.")
      .def("profile", profile, nb::arg("feeds") = nb::none(),
           "As `benchmark`, but returns a row for each kernel.")
      .def("explain", explanation, nb::arg("feeds") = nb::none(),
           "Says how near each kernel comes to the machine's peak, and what slows its loops.")
      .def("save", save, nb::arg("path").none(), "Writes the library.")
      .def("source", source, nb::arg("kind").none(),
           R"(The "graph", "dot", "loops", "llvm", "asm", "device" or "report" text of a model )"
           "compiled in this process.")
      .def("__reduce__", reduce_for_pickle)
      .def("__repr__", show("Model(inputs={0.inputs}, outputs={0.outputs})"));
  bind_constructors(module);
  bind_description(module);
}

}  // namespace tw::python
