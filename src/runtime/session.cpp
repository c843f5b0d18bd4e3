#include "runtime/session.h"

#include <algorithm>
#include <bit>
#include <exception>
#include <string>
#include <utility>

#include "runtime/call_entry.h"
#include "runtime/device/device_session.h"
#include "runtime/inputs.h"
#include "runtime/plugins/regions.h"
#include "runtime/thread_count.h"
#include "runtime/thread_pool.h"
#include "support/check.h"
#include "support/strided.h"
#include "support/text.h"

namespace tw::runtime {
namespace {

/// The scratch memory of plug-ins. A library numbers its own slots from 0.
constexpr std::int64_t plugin_slot = -1;

bool is_aligned(const Array& array) {
  return array.data() != nullptr &&
         reinterpret_cast<std::uintptr_t>(array.data()) % size_of(array.dtype()) == 0;
}

bool overlaps_any(const Array& array, std::span<const Array> others) {
  return std::ranges::any_of(others, [&](const Array& other) {
    return std::max(array.data(), other.data()) <
           std::min(array.data() + array.bytes(), other.data() + other.bytes());
  });
}

/// Whether the output's array is the very input that it updates, and is no part of another.
bool is_updated_in_place(const Metadata& metadata, std::size_t index, std::span<const Array> inputs,
                         std::span<const Array> out) {
  if (metadata.output_starts.empty() || metadata.output_starts[index] < 0) return false;
  const auto input = static_cast<std::size_t>(metadata.output_starts[index]);
  const Array& array = out[index];
  return array.data() == inputs[input].data() && array.bytes() == inputs[input].bytes() &&
         !overlaps_any(array, inputs.first(input)) &&
         !overlaps_any(array, inputs.subspan(input + 1));
}

void check_destinations(const Metadata& metadata, std::span<const Array> out) {
  if (!out.empty() && out.size() != metadata.outputs.size()) {
    throw InvalidInput("the number of output arrays is " + std::to_string(out.size()) +
                       ", but the model gives " + std::to_string(metadata.outputs.size()));
  }
  for (std::size_t i = 0; i < out.size(); ++i) {
    const TensorInfo& output = metadata.outputs[i];
    if (out[i].dtype() != output.dtype) {
      throw InvalidInput(
          "output " + quote(output.name) + " is " + std::string(dtype_name(output.dtype)) +
          ", but the array given for it is " + std::string(dtype_name(out[i].dtype())));
    }
    if (overlaps_any(out[i], out.first(i))) {
      throw InvalidInput("the array given for output " + quote(output.name) +
                         " overlaps that of another output");
    }
  }
}

void* as_pointer(DeviceAddress address) { return std::bit_cast<void*>(address); }

std::string what(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& caught) {
    return caught.what();
  }
}

/// One run, as the services of `abi::Context` see it.
struct Run : abi::Context {
  const Metadata& metadata;
  const Regions* regions;
  ThreadPool& pool;
  Slots& slots;
  std::span<const Array> inputs;
  std::span<const Array> out;
  std::vector<KernelEvent>* events;
  std::vector<Array> outputs;
  std::exception_ptr error;
  DeviceSession* device = nullptr;
  State* state = nullptr;

  void spread(abi::Task task, void* closure, std::int64_t count) {
    const auto lent = regions != nullptr ? regions->parallel_for : nullptr;
    if (lent == nullptr || lent(threads, task, closure, count) == 0)
      pool.parallel_for(task, closure, count);
  }

  void* grow_slot(std::int64_t index, std::int64_t bytes, std::int64_t keep) {
    if (device != nullptr) return as_pointer(device->reserve(index, bytes, keep));
    return slots.reserve(index - plugin_slot, bytes, keep);
  }

  void* place_output(std::int64_t index, const std::int64_t* sizes) {
    if (index >= std::ssize(outputs)) return state->place_next(index - outputs.size(), sizes);
    const TensorInfo& info = metadata.outputs.at(index);
    std::vector<std::int64_t> shape(sizes, sizes + info.shape.size());
    // An axis that this run's result lacks is -1. An array for it may have that axis, as 1.
    if (!out.empty() && out[index].shape().size() == shape.size())
      std::ranges::replace(shape, -1, 1);
    std::erase(shape, -1);
    if (!out.empty() && out[index].shape() != shape) {
      throw InvalidInput("output " + quote(info.name) + " has shape " + shape_text(shape) +
                         ", but the array given for it has " + shape_text(out[index].shape()));
    }
    const bool is_given = !out.empty();
    const bool apart = is_given && (!overlaps_any(out[index], inputs) ||
                                    is_updated_in_place(metadata, index, inputs, out));
    // Memory that stands in for the caller's is copied over it in the end, written or not.
    const bool keeps =
        is_given &&
        (metadata.output_starts.empty() ? !apart : metadata.output_starts[index] == partial_output);
    const bool in_place = is_given && (device != nullptr || (apart && is_aligned(out[index])));
    const auto allocate = [&] { return slots.output(index, info.dtype, std::move(shape)); };
    outputs[index] = in_place
                         ? out[index]
                         : with_context([&] { return "output " + quote(info.name); }, allocate);
    if (device != nullptr) return as_pointer(device->output(index, outputs[index], apart, keeps));
    if (keeps && !in_place)
      std::copy_n(out[index].data(), out[index].bytes(), outputs[index].data());
    return outputs[index].data();
  }

  std::int64_t launch_on_device(const char* name, const std::int64_t* values) {
    const DeviceFault found = device->launch(name, values);
    if (found.message == nullptr || fault != nullptr) return 1;
    fault = found.message;
    record_failure(fault, found.values.data(), std::ssize(found.values));
    return 1;
  }

  std::int64_t copy_on_device(DeviceAddress to, DeviceAddress from, std::int64_t bytes) {
    if (bytes > 0) device->queue().copy(to, from, bytes);
    return 1;
  }

  std::int64_t copy_to_host(void* to, DeviceAddress from, std::int64_t bytes) {
    if (device->has_failed_check()) return 0;  // No size or condition may follow from a fault.
    if (bytes > 0) device->queue().download(to, from, bytes);
    return 1;
  }

  void record_failure(const char* text, const std::int64_t* values, std::int64_t count) {
    std::string message;
    std::int64_t used = 0;
    for (const char letter : std::string_view(text)) {
      if (letter == '\x01' && used < count) {
        message += std::to_string(values[used++]);
      } else if (letter == '\x02' && error) {
        message += what(error);
      } else if (letter == '\x02' && fault != nullptr) {
        message += fault;
      } else {
        message += letter;
      }
    }
    error = std::make_exception_ptr(InvalidInput(message));
  }

  void open_event(std::int64_t kernel) {
    if (device != nullptr) device->queue().finish();
    events->push_back({.kernel = kernel});
    events->back().begin = Clock::now();
  }

  void close_event(std::int64_t kernel, std::int64_t flops, std::int64_t bytes) {
    if (device != nullptr) device->queue().finish();
    const Clock::time_point end = Clock::now();
    const auto event =
        std::ranges::find(events->rbegin(), events->rend(), kernel, &KernelEvent::kernel);
    if (event != events->rend()) *event = {kernel, event->begin, end, flops, bytes};
  }
};

/// Calls a member of `Run` for generated code, which no exception may unwind through.
template <auto member, class Result, class... Arguments>
Result service(abi::Context* context, Arguments... arguments) noexcept {
  Run& run = static_cast<Run&>(*context);
  try {
    return (run.*member)(arguments...);
  } catch (...) {
    run.error = std::current_exception();
    return Result();
  }
}

/// The same services, as a plug-in sees them.
struct PluginServices : tw_services {
  Run& run;

  explicit PluginServices(Run& run) : tw_services{run.threads, spread, grow}, run(run) {}

  static Run& of(const tw_services* self) { return static_cast<const PluginServices*>(self)->run; }
  static void spread(const tw_services* self, tw_task task, void* closure, std::int64_t count) {
    of(self).spread(task, closure, count);
  }
  static void* grow(const tw_services* self, std::int64_t bytes) {
    return service<&Run::grow_slot, void*>(&of(self), plugin_slot, bytes, 0);
  }
};

std::int64_t run_region(abi::Context* context, std::int64_t index, void* const* tensors,
                        const std::int64_t* sizes) noexcept {
  Run& run = static_cast<Run&>(*context);
  try {
    ensure(run.regions != nullptr, "the library has no regions");
    run.regions->run(index, tensors, sizes, PluginServices(run));
    return 0;
  } catch (...) {
    run.error = std::current_exception();
    return 1;
  }
}

abi::Context services(int threads, bool profiling) {
  abi::Context context{.threads = threads};
  context.run_region = run_region;
  context.parallel_for = service<&Run::spread>;
  context.reserve = service<&Run::grow_slot>;
  context.output = service<&Run::place_output>;
  context.fail = service<&Run::record_failure>;
  context.launch = service<&Run::launch_on_device>;
  context.device_copy = service<&Run::copy_on_device>;
  context.download = service<&Run::copy_to_host>;
  context.seed = Clock::now().time_since_epoch().count();
  if (profiling) {
    context.begin_kernel = service<&Run::open_event>;
    context.end_kernel = service<&Run::close_event>;
  }
  return context;
}

std::shared_ptr<DeviceSession> open_device_session(const Library& library) {
  const DeviceProgram* program = library.device_program();
  return program != nullptr ? std::make_shared<DeviceSession>(*program) : nullptr;
}

}  // namespace

Session::Session(std::shared_ptr<const Library> library, int threads)
    : library_(std::move(library)),
      device_(open_device_session(*library_)),
      pool_(ThreadPool::shared(thread_count(threads))) {}

int Session::threads() const { return pool_->threads(); }

Session Session::branch() const {
  Session copy(library_, threads());
  copy.state_.copy_from(state_);
  return copy;
}

void Session::review_memory() {
  slots_.review();
  if (device_) device_->review_memory();
}

void Session::rest() {
  if (std::exchange(runs_at_rest_, runs_) == runs_) review_memory();
}

std::vector<Array> Session::run(std::span<const Array> inputs, std::span<const Array> out,
                                std::vector<KernelEvent>* events, std::optional<void*> stream) {
  std::vector<Array> outputs = run_from(state_, inputs, out, events, stream);
  state_.advance();
  return outputs;
}

std::vector<Array> Session::run_from(State& state, std::span<const Array> inputs,
                                     std::span<const Array> out, std::vector<KernelEvent>* events,
                                     std::optional<void*> stream) {
  std::vector<std::int64_t> symbols = bind_symbols(metadata(), inputs);
  check_destinations(metadata(), out);
  if (stream && metadata().device.kind != "cuda") {
    throw InvalidInput("only a model for cuda runs on a stream, and this one is for " +
                       quote(metadata().target));
  }
  if (device_) check_not_forked();
  if (++runs_ % runs_per_review == 0) review_memory();
  if (!device_) return execute(state, inputs, symbols, out, events);
  device_->enter(stream, inputs, out);
  // Deferred checks are read at the end, where a run on the caller's stream must not wait.
  if (events != nullptr || stream) device_->check_each_launch();
  // They also repeat a run that fails, which an update in place would not start from the same data.
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (is_updated_in_place(metadata(), i, inputs, out)) device_->check_each_launch();
  }
  try {
    return execute(state, inputs, symbols, out, events);
  } catch (...) {
    device_->abandon();
    throw;
  }
}

std::vector<Array> Session::execute(State& state, std::span<const Array> inputs,
                                    std::span<std::int64_t> symbols, std::span<const Array> out,
                                    std::vector<KernelEvent>* events) {
  std::vector<Array> prepared(inputs.size());
  std::vector<const void*> addresses(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool on_device = device_ && device_->holds(inputs[i]);
    prepared[i] = on_device || is_aligned(inputs[i]) ? inputs[i] : clone(inputs[i]);
    addresses[i] = device_ ? as_pointer(device_->input(i, prepared[i])) : prepared[i].data();
  }
  state.lend(symbols, addresses);
  if (pool_->orphaned()) pool_ = ThreadPool::shared(threads());

  Run run{services(threads(), events != nullptr),
          metadata(),
          library_->regions(),
          *pool_,
          slots_,
          prepared,
          out,
          events,
          std::vector<Array>(metadata().outputs.size())};
  run.device = device_.get();
  run.state = &state;
  if (device_) run.device_weights = device_->weights();
  const std::int32_t status = call_entry(*library_, run, addresses.data(), symbols.data());
  // Only a second run, which waits for each check, can tell which node it was.
  if (device_ && device_->has_failed_check()) {
    device_->check_each_launch();
    return execute(state, inputs, symbols, out, events);
  }
  if (run.error) std::rethrow_exception(run.error);
  ensure(status == 0, "the model failed without a reason");
  if (device_) device_->deliver(run.outputs);

  for (std::size_t i = 0; i < out.size(); ++i) {
    if (run.outputs[i].data() == out[i].data()) continue;
    std::copy_n(run.outputs[i].data(), run.outputs[i].bytes(), out[i].data());
    run.outputs[i] = out[i];
  }
  return std::move(run.outputs);
}

std::vector<Array> run_once(std::span<const Array> pieces, std::span<const Array> inputs,
                            int threads) {
  return Session(std::make_shared<Library>(pieces), threads).run(inputs);
}

}  // namespace tw::runtime
