#include "driver/model.h"

#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "runtime/inputs.h"
#include "runtime/measure.h"
#include "runtime/session.h"
#include "runtime/thread_count.h"
#include "support/files.h"

namespace tw {

using runtime::Library;
using runtime::Session;

class Model::State {
 public:
  State(Compiled compiled, std::shared_ptr<const Library> library, int threads)
      : compiled_(std::move(compiled)),
        library_(std::move(library)),
        threads_(runtime::thread_count(threads)) {}

  ~State() {
    for (const std::atomic<Session*>& session : idle_) delete session.load();
  }

  const Metadata& metadata() const { return compiled_.metadata; }

  std::string source(std::string_view kind) const {
    if (compiled_.source) return compiled_.source(kind);
    throw Unsupported("a loaded library holds no source; compile the model to see it");
  }

  std::vector<Array> pieces() {
    const std::scoped_lock lock(mutex_);
    return library_ ? std::vector{library_->bytes()} : compiled_.pieces;
  }

  /// A session that is the caller's alone until the pointer is dropped.
  auto borrow_session() {
    const auto give_back = [this](Session* session) { keep(session); };
    return std::unique_ptr<Session, decltype(give_back)>(take(), give_back);
  }

 private:
  Session* take() {
    for (std::atomic<Session*>& slot : idle_) {
      if (Session* session = slot.exchange(nullptr)) return session;
    }
    const std::scoped_lock lock(mutex_);
    if (!library_) library_ = std::make_shared<Library>(compiled_.pieces);
    compiled_.pieces.clear();  // The library has its own copy of the weights.
    return new Session(library_, threads_);
  }

  void keep(Session* session) {
    for (std::atomic<Session*>& slot : idle_) {
      Session* none = nullptr;
      if (slot.compare_exchange_strong(none, session)) return;
    }
    delete session;
  }

  std::mutex mutex_;  ///< Guards `library_` and the pieces of `compiled_`.
  Compiled compiled_;
  std::shared_ptr<const Library> library_;
  int threads_;

  /// Owned. They are taken without a lock, which a fork in mid-run would leave held in the child.
  std::array<std::atomic<Session*>, 64> idle_{};
};

Model::Model(std::shared_ptr<State> state) : state_(std::move(state)) {}

const std::vector<TensorInfo>& Model::inputs() const { return state_->metadata().inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return state_->metadata().outputs; }
const std::vector<KernelInfo>& Model::kernels() const { return state_->metadata().kernels; }
const std::string& Model::target() const { return state_->metadata().target; }

std::vector<Array> Model::run(const Feeds& feeds, std::span<const Array> out) const {
  return state_->borrow_session()->run(runtime::order_inputs(state_->metadata(), feeds), out);
}

void Model::save(const std::string& path) const { write_file(path, state_->pieces()); }

Timing Model::benchmark(const Feeds& feeds) const {
  const std::vector<Array> inputs = runtime::sample_inputs(state_->metadata(), feeds);
  return runtime::benchmark(*state_->borrow_session(), inputs);
}

std::vector<KernelProfile> Model::profile(const Feeds& feeds) const {
  const std::vector<Array> inputs = runtime::sample_inputs(state_->metadata(), feeds);
  return runtime::profile(*state_->borrow_session(), inputs).kernels;
}

std::string Model::source(std::string_view kind) const { return state_->source(kind); }

Model make_model(Compiled compiled, int threads) {
  return Model(std::make_shared<Model::State>(std::move(compiled), nullptr, threads));
}

Model compile(const std::string& path, const CompileOptions& options) {
  const int threads = runtime::thread_count(options.threads);
  return make_model(compile_file(path, options), threads);
}

Model compile(std::span<const std::byte> model, const CompileOptions& options) {
  const int threads = runtime::thread_count(options.threads);
  return make_model(compile_bytes(model, options), threads);
}

Model load(const std::string& path, int threads) {
  const auto library = std::make_shared<Library>(path);
  return Model(std::make_shared<Model::State>(Compiled{library->metadata()}, library, threads));
}

}  // namespace tw
