// One session's work on a CUDA device. It goes to a stream of its own, or for one run to the
// caller's. Launches and copies are gathered until the host needs a result or the run ends.
#include <utility>

#include "runtime/device/cuda_batch.h"
#include "tilewright/error.h"

namespace tw::runtime::cuda {
namespace {

constexpr unsigned stream_non_blocking = 1;
constexpr unsigned event_without_timing = 2;

/// A long loop must neither keep the device waiting nor fill the host's memory.
constexpr std::size_t max_batch_commands = 1024;

class CudaQueue final : public Queue {
 public:
  explicit CudaQueue(const Context& context) : context_(context), graphs_(context) {}

  /// Apart from the constructor, so that the destructor cleans up after a failure.
  void open() {
    const Current current(context_);
    context_.check(cu_.create_stream(&own_stream_, stream_non_blocking), "create a stream");
    context_.check(cu_.create_event(&event_, event_without_timing), "create an event");
    stream_ = own_stream_;
  }

  ~CudaQueue() override {
    const Current current(context_);
    if (is_behind_) cu_.finish_event(event_);
    if (event_ != nullptr) cu_.destroy_event(event_);
    if (own_stream_ != nullptr) cu_.destroy_stream(own_stream_);
  }

  void upload(DeviceAddress to, const void* from, std::int64_t bytes) override {
    const Current current(context_);
    submit();
    context_.check(cu_.upload(to, from, bytes, stream_), "write its memory");
    wait();
  }

  void download(void* to, DeviceAddress from, std::int64_t bytes) override {
    const Current current(context_);
    submit();
    context_.check(cu_.download(to, from, bytes, stream_), "read its memory");
    wait();
  }

  void copy(DeviceAddress to, DeviceAddress from, std::int64_t bytes) override {
    make_room();
    batch_.add_copy(to, from, bytes);
  }

  void launch(std::size_t index, const Grid& grid, std::span<const DeviceAddress> tensors,
              std::span<const std::int64_t> scalars) override {
    make_room();
    batch_.add_launch(index, grid, tensors, scalars);
  }

  void finish() override {
    const Current current(context_);
    submit();
    wait();
  }

  void enter(std::optional<void*> stream, bool shares_memory) override {
    const Current current(context_);
    int is_capturing = 0;
    if (stream) context_.check(cu_.is_capturing(*stream, &is_capturing), "use the given stream");
    if (is_capturing != 0) {
      throw InvalidInput(
          "the stream is being captured, but a run's memory does not last as a graph's must; run "
          "outside the capture, since the model makes graphs of its own");
    }
    Handle next = stream.value_or(own_stream_);
    if (is_behind_) context_.check(cu_.follow_event(next, event_, 0), "follow the last run");
    if (!stream && shares_memory) {
      if (is_behind_) wait();  // The event is about to stand for other work.
      context_.check(cu_.record_event(event_, nullptr), "follow the default stream");
      context_.check(cu_.follow_event(next, event_, 0), "follow the default stream");
    }
    stream_ = next;
  }

  /// The caller may destroy the stream after this, so only the event is used from then on.
  void leave() override {
    if (stream_ == own_stream_) return finish();
    const Current current(context_);
    submit();
    is_behind_ = true;
    context_.check(cu_.record_event(event_, std::exchange(stream_, own_stream_)), "end a run");
  }

  void review() override { graphs_.review(); }

 private:
  void make_room() {
    if (batch_.size() < max_batch_commands) return;
    const Current current(context_);
    submit();
  }

  void submit() {
    try {
      if (!graphs_.launch(batch_, stream_)) batch_.issue(context_, stream_);
    } catch (...) {
      batch_.clear();
      throw;
    }
    batch_.clear();
  }

  void wait() {
    if (std::exchange(is_behind_, false))
      context_.check(cu_.finish_event(event_), "run the kernels");
    context_.check(cu_.finish_stream(stream_), "run the kernels");
  }

  const Context& context_;
  const Api& cu_ = context_.cu;
  Handle own_stream_ = nullptr, stream_ = nullptr, event_ = nullptr;
  bool is_behind_ = false;  ///< Whether `event_` marks the end of a run that may still be going.
  Batch batch_;
  Graphs graphs_;
};

}  // namespace

std::shared_ptr<Queue> open_queue(const Context& context) {
  auto queue = std::make_shared<CudaQueue>(context);
  queue->open();
  return queue;
}

}  // namespace tw::runtime::cuda
