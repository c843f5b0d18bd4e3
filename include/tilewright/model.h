#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/array.h"
#include "tilewright/error.h"
#include "tilewright/options.h"
#include "tilewright/signature.h"
#include "tilewright/timing.h"

namespace tw {

struct Compiled;

/// Inputs by name.
using Feeds = std::map<std::string, Array>;

/// The caller's `cudaStream_t`, if a run is to go there. A null one is the default stream.
using CudaStream = std::optional<void*>;

/// One stream's state and working memory, for one caller at a time. It keeps its model alive.
class Session {
 public:
  /// A copy is a branch: it starts from the same state, and the two then go their own ways.
  Session(const Session& other);
  Session(Session&& other) noexcept;
  Session& operator=(Session other) noexcept;
  ~Session();

  /// As `Model::run`. A run that fails leaves the state as it was.
  std::vector<Array> run(const Feeds& feeds, std::span<const Array> out = {},
                         CudaStream stream = {});

  /// Returns the state to its start.
  void reset();

  /// Forgets the positions from `length` on, where runs only append to the state, as they do to a
  /// key-value cache. Throws `InvalidInput` for other state, or if it holds fewer.
  void truncate(std::int64_t length);

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const std::string& target() const;

 private:
  struct Stream;
  explicit Session(std::unique_ptr<Stream> stream);
  friend class Model;

  std::unique_ptr<Stream> stream_;
};

/// A compiled model. Copies share one library, and any number of threads may use it at once.
class Model {
 public:
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  std::vector<TensorInfo> state() const;  ///< The tensors that one run leaves for the next.
  const std::vector<KernelInfo>& kernels() const;

  /// Of `targets()`, the best that this machine can run, or else the least. `kernels()` are its
  /// own.
  const std::string& target() const;

  /// All that the library has code for, from the best. `CompileOptions::target` takes several with
  /// semicolons between them.
  const std::vector<std::string>& targets() const;

  /// Returns the outputs in the model's order: new arrays, or those of `out` if it is not empty.
  /// `out` may overlap the inputs. Throws `InvalidInput` if an array does not suit the model, and
  /// `Unsupported` if the model was compiled for another machine.
  ///
  /// If the model has state, this continues a stream of the model's own, and callers take turns.
  ///
  /// A model for CUDA does not wait at the end of a run on the caller's `stream`.
  std::vector<Array> run(const Feeds& feeds, std::span<const Array> out = {},
                         CudaStream stream = {}) const;

  /// Returns the state of the model's own stream to its start.
  void reset() const;

  /// A new stream, at its start. Throws `Unsupported` as `run` does.
  Session session() const;

  /// Writes the library, for `load`, `tilewright-run` or the C runtime.
  void save(const std::string& path) const;

  /// What `save` writes.
  Array bytes() const;

  /// How many threads were asked for, or 0 for the default.
  int threads() const;

  /// `feeds` with made-up inputs for those that it lacks, at sizes at which the model runs.
  Feeds sample_inputs(const Feeds& feeds = {}) const;

  /// Each of these runs the model for about a second on those. They leave its state alone.
  Timing benchmark(const Feeds& feeds = {}) const;
  std::vector<KernelProfile> profile(const Feeds& feeds = {}) const;

  /// The "graph", "dot", "loops", "llvm", "asm" or "device" text of a model compiled in this
  /// process.
  std::string source(std::string_view kind) const;

 private:
  class Shared;
  explicit Model(std::shared_ptr<Shared> shared);
  friend Model make_model(Compiled compiled, int threads);
  friend Model load(const std::string& path, int threads);
  friend Model load(std::span<const std::byte> library, int threads);
  friend Model load(int descriptor, std::int64_t offset, std::int64_t length, int threads);

  std::shared_ptr<Shared> shared_;
};

/// Compiles a model file, or its bytes. A model for another machine can be saved, but not run.
Model compile(const std::string& path, const CompileOptions& options = {});
Model compile(std::span<const std::byte> model, const CompileOptions& options = {});

/// Loads a saved library, which is native code and must be trusted. 0 threads is the default.
Model load(const std::string& path, int threads = 0);
Model load(std::span<const std::byte> library, int threads = 0);  ///< It copies the bytes.

/// Loads a library that is a range of an open file, as `tw_model_open_fd` does.
Model load(int descriptor, std::int64_t offset, std::int64_t length, int threads = 0);

}  // namespace tw
