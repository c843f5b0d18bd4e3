#include "driver/model.h"

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <utility>

#include "driver/turns.h"
#include "runtime/file_range.h"
#include "runtime/inputs.h"
#include "runtime/library_header.h"
#include "runtime/measure.h"
#include "runtime/samples.h"
#include "runtime/session.h"
#include "runtime/thread_count.h"
#include "support/files.h"
#include "support/spill.h"
#include "support/strided.h"
#include "support/text.h"

namespace tw {

using runtime::Library;

namespace {

Array view_of(std::span<const std::byte> bytes) {
  return {DType::UInt8, {std::ssize(bytes)}, const_cast<std::byte*>(bytes.data())};
}

}  // namespace

struct Session::Stream {
  explicit Stream(runtime::Session session) : session(std::move(session)) {}

  runtime::Session session;
  Turns turns;  ///< So that callers who do share a session cannot corrupt it.
};

Session::Session(std::unique_ptr<Stream> stream) : stream_(std::move(stream)) {}
Session::Session(Session&& other) noexcept = default;
Session::~Session() = default;

Session::Session(const Session& other) {
  const std::scoped_lock turn(other.stream_->turns);
  stream_ = std::make_unique<Stream>(other.stream_->session.branch());
}

Session& Session::operator=(Session other) noexcept {
  stream_.swap(other.stream_);
  return *this;
}

std::vector<Array> Session::run(const Feeds& feeds, std::span<const Array> out, CudaStream stream) {
  const std::scoped_lock turn(stream_->turns);
  return stream_->session.run(runtime::order_inputs(stream_->session.metadata(), feeds), out,
                              nullptr, stream);
}

void Session::reset() {
  const std::scoped_lock turn(stream_->turns);
  stream_->session.state().reset();
}

void Session::truncate(std::int64_t length) {
  const std::scoped_lock turn(stream_->turns);
  stream_->session.state().truncate(length);
}

const std::vector<TensorInfo>& Session::inputs() const {
  return stream_->session.metadata().inputs;
}

const std::vector<TensorInfo>& Session::outputs() const {
  return stream_->session.metadata().outputs;
}

const std::string& Session::target() const { return stream_->session.metadata().target; }

class Model::Shared {
 public:
  /// Copies the pieces now, since they may view a file or an array that the user goes on to change.
  Shared(Compiled compiled, int threads) : compiled(std::move(compiled)), threads_asked(threads) {
    try {
      library_ = load_compiled(this->compiled);
      this->compiled.pieces = {library_->bytes()};
    } catch (const Unsupported& error) {
      refusal_ = error.what();
      Spill spill;
      for (Array& piece : this->compiled.pieces) piece = spill.copy(piece);
    }
    this->compiled.file.reset();
  }

  Shared(const std::shared_ptr<const Library>& library, int threads)
      : compiled{library->metadata(), {library->bytes()}},
        threads_asked(threads),
        library_(library) {}

  ~Shared() {
    for (const std::atomic<runtime::Session*>& session : idle_) delete session.load();
  }

  /// A session that is the caller's alone until the pointer is dropped.
  auto borrow_session() {
    if (++borrowings_ % runtime::runs_per_review == 0) rest_idle_sessions();
    const auto give_back = [this](runtime::Session* session) { keep(session); };
    return std::unique_ptr<runtime::Session, decltype(give_back)>(take(), give_back);
  }

  runtime::Session new_session() const {
    if (!library_) throw Unsupported(refusal_);
    return {library_, threads_};
  }

  /// Continues the model's own stream. It borrows its working memory as any other run does, since
  /// a fork in mid-run would leave that of its own half changed. A GPU serves no forked child, and
  /// its state belongs to one session's queue.
  std::vector<Array> run_in_turn(const Feeds& feeds, std::span<const Array> out,
                                 CudaStream stream) {
    const std::scoped_lock turn(turns_);
    if (!compiled.metadata.device.kind.empty()) {
      if (!on_device_) on_device_.emplace(new_session());
      return on_device_->run(runtime::order_inputs(compiled.metadata, feeds), out, nullptr, stream);
    }
    const auto session = borrow_session();
    if (!state_) state_.emplace(library_);
    std::vector<Array> outputs = session->run_from(
        *state_, runtime::order_inputs(session->metadata(), feeds), out, nullptr, stream);
    state_->advance();
    return outputs;
  }

  void reset() {
    const std::scoped_lock turn(turns_);
    if (state_) state_->reset();
    if (on_device_) on_device_->state().reset();
  }

  void check_unchanged() const {
    if (library_) library_->check_unchanged();
  }

  Compiled compiled;
  const int threads_asked;

 private:
  runtime::Session* take() {
    for (std::atomic<runtime::Session*>& slot : idle_) {
      if (runtime::Session* session = slot.exchange(nullptr)) return session;
    }
    return new runtime::Session(new_session());
  }

  void keep(runtime::Session* session) {
    for (std::atomic<runtime::Session*>& slot : idle_) {
      runtime::Session* none = nullptr;
      if (slot.compare_exchange_strong(none, session)) return;
    }
    delete session;
  }

  /// Sessions that a burst of callers has left behind may never run again.
  void rest_idle_sessions() {
    for (std::atomic<runtime::Session*>& slot : idle_) {
      if (runtime::Session* session = slot.load() ? slot.exchange(nullptr) : nullptr) {
        session->rest();
        keep(session);
      }
    }
  }

  std::atomic<std::uint64_t> borrowings_{0};
  std::shared_ptr<const Library> library_;
  std::string refusal_;  ///< Why there is no library: it is for another machine.
  int threads_ = runtime::thread_count(threads_asked);
  std::optional<runtime::State> state_;
  std::optional<runtime::Session> on_device_;  ///< In place of `state_`.
  Turns turns_;                                ///< For those two.

  /// Owned. They are taken without a lock, which a fork in mid-run would leave held in the child.
  std::array<std::atomic<runtime::Session*>, 64> idle_{};
};

Model::Model(std::shared_ptr<Shared> shared) : shared_(std::move(shared)) {}

const std::vector<TensorInfo>& Model::inputs() const { return shared_->compiled.metadata.inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return shared_->compiled.metadata.outputs; }
const std::vector<KernelInfo>& Model::kernels() const { return shared_->compiled.metadata.kernels; }
const std::string& Model::target() const { return shared_->compiled.metadata.target; }

const std::vector<std::string>& Model::targets() const {
  return shared_->compiled.metadata.targets;
}

std::vector<TensorInfo> Model::state() const {
  const std::vector<StateInfo>& state = shared_->compiled.metadata.state;
  return {state.begin(), state.end()};
}

void Model::reset() const { shared_->reset(); }

Session Model::session() const {
  return Session(std::make_unique<Session::Stream>(shared_->new_session()));
}

std::vector<Array> Model::run(const Feeds& feeds, std::span<const Array> out,
                              CudaStream stream) const {
  if (!shared_->compiled.metadata.state.empty()) return shared_->run_in_turn(feeds, out, stream);
  const auto session = shared_->borrow_session();
  return session->run(runtime::order_inputs(session->metadata(), feeds), out, nullptr, stream);
}

void Model::save(const std::string& path) const {
  shared_->compiled.source_files.check_spared_by(path);
  shared_->check_unchanged();
  write_file(path, shared_->compiled.pieces);
}

Array Model::bytes() const {
  shared_->check_unchanged();
  const std::vector<Array>& pieces = shared_->compiled.pieces;
  return pieces.size() == 1 ? pieces[0] : join_bytes(pieces);
}

int Model::threads() const { return shared_->threads_asked; }

Feeds Model::sample_inputs(const Feeds& feeds) const {
  const std::vector<Array> arrays =
      runtime::sample_inputs(*shared_->borrow_session(), feeds).inputs;
  Feeds all;
  for (std::size_t i = 0; i < arrays.size(); ++i) all[inputs()[i].name] = arrays[i];
  return all;
}

Timing Model::benchmark(const Feeds& feeds) const {
  const auto session = shared_->borrow_session();
  const runtime::Samples samples = runtime::sample_inputs(*session, feeds);
  Timing timing = runtime::benchmark(*session, samples.inputs);
  timing.sizes = samples.sizes;
  return timing;
}

std::vector<KernelProfile> Model::profile(const Feeds& feeds) const {
  const auto session = shared_->borrow_session();
  return runtime::profile(*session, runtime::sample_inputs(*session, feeds).inputs).kernels;
}

std::string Model::source(std::string_view kind) const {
  if (shared_->compiled.source) return shared_->compiled.source(kind);
  throw Unsupported(
      "a loaded library holds no source; compile the model to see it, without the cache");
}

Model make_model(Compiled compiled, int threads) {
  const SourceFiles files = compiled.source_files;
  return files.while_unchanged(
      [&] { return Model(std::make_shared<Model::Shared>(std::move(compiled), threads)); });
}

Model restore_model(std::span<const std::byte> library, int threads) {
  const Array bytes = view_of(library);
  return make_model({runtime::read_library_header(bytes_text(bytes)).metadata, {bytes}}, threads);
}

Optimize parse_optimize(std::string_view name) {
  if (name == "speed") return Optimize::Speed;
  if (name == "size") return Optimize::Size;
  if (name == "none") return Optimize::None;
  throw InvalidInput("cannot optimize for " + quote(name) +
                     R"(; choose "speed", "size" or "none")");
}

Model compile(const std::string& path, const CompileOptions& options) {
  runtime::thread_count(options.threads);  // A bad count is refused before the long part.
  return make_model(compile_file(path, options), options.threads);
}

Model compile(std::span<const std::byte> model, const CompileOptions& options) {
  runtime::thread_count(options.threads);
  return make_model(compile_bytes(model, options), options.threads);
}

Model load(const std::string& path, int threads) {
  return Model(std::make_shared<Model::Shared>(std::make_shared<Library>(path), threads));
}

Model load(std::span<const std::byte> library, int threads) {
  const Array bytes = view_of(library);
  return Model(
      std::make_shared<Model::Shared>(std::make_shared<Library>(std::span(&bytes, 1)), threads));
}

Model load(int descriptor, std::int64_t offset, std::int64_t length, int threads) {
  const runtime::FileRange range{descriptor, offset, length};
  return Model(std::make_shared<Model::Shared>(std::make_shared<Library>(range), threads));
}

}  // namespace tw
