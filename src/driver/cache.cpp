// An entry is KEY.so, the library, and KEY.sum, its digest. Most models are known by their files
// before they are read. One that names further files, such as external data or the other parts of a
// split model, is read first, and its key covers those too.
#include "driver/cache.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <ranges>

#include "driver/cache_folder.h"
#include "driver/cache_graph.h"
#include "driver/cache_key.h"
#include "graph/op.h"
#include "import/import.h"
#include "import/language/folder.h"
#include "import/language/genai.h"
#include "records/records.h"
#include "runtime/library_header.h"
#include "support/spill.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

/// A model, as far as it is known.
struct ModelFiles {
  std::vector<fs::path> paths;
  std::string label;  ///< What else tells it from others.

  std::string contents(std::size_t first = 0) const {
    std::string text;
    for (std::size_t i = first; i < paths.size(); ++i)
      text += digest_of_file(paths[i]).value_or("unreadable") + ' ';
    return text;
  }
};

/// Of a folder, all that an importer may look for, so that it also matters if one is absent.
ModelFiles files_at(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return {{path}, "file"};
  ModelFiles files{.label = "folder"};
  for (fs::directory_iterator file(path, ignored), end; file != end; file.increment(ignored)) {
    const fs::path kind = file->path().extension();
    if (kind == ".json" || kind == ".jinja" || kind == ".safetensors" || kind == ".onnx")
      files.paths.push_back(*file);
  }
  std::ranges::sort(files.paths);
  for (const fs::path& file : files.paths) files.label += '/' + file.filename().string();
  return files;
}

/// With the key, so that one entry's files cannot pass for another's.
std::string sealed_digest(const std::string& key, std::span<const Array> library) {
  return key + ' ' + digest_of(library) + '\n';
}

class Entry {
 public:
  Entry(ModelFiles files, const CompileOptions& options, std::span<const Target> targets)
      : files_(std::move(files)),
        contents_(files_.contents()),
        options_(options),
        targets_(targets),
        key_(current_key()) {}

  std::optional<Compiled> find(const std::function<Compiled()>& repeat) const try {
    const auto sum = folder_.open(key_ + ".sum");
    if (!sum) return std::nullopt;
    const std::string digest(bytes_text(sum->copy_of_contents()));
    std::optional<Compiled> found = open_library(digest);
    if (!found || !repeat) return found;
    found->source = [repeat, key = key_, digest](std::string_view kind) {
      const Compiled again = repeat();
      if (sealed_digest(key, again.pieces) != digest) {
        throw InvalidInput(
            "the library came from the cache, and the model has changed since; compile it again to "
            "see its source");
      }
      return again.source(kind);
    };
    return found;
  } catch (const Error&) {
    return std::nullopt;
  }

  /// Calls `read`, and adds any further files to the key, as they were just before it read them.
  /// Says whether there were any.
  bool watch(const std::function<void()>& read) {
    const std::vector<fs::path> known = files_.paths;
    const Reading reading({}, [&, is_hashing = false](const std::string& path) mutable {
      // By name, since two names of one file may later lead to different ones.
      if (is_hashing || std::ranges::count(known, fs::path(path)) > 0) return;
      files_.paths.emplace_back(path);
      is_hashing = true;
      contents_ += files_.contents(files_.paths.size() - 1);
      is_hashing = false;
    });
    read();
    if (files_.paths.size() == known.size()) return false;
    key_ = current_key();
    return true;
  }

  void keep(Compiled& compiled) const {
    const std::string digest = sealed_digest(key_, compiled.pieces);
    folder_.write(key_ + ".so", compiled.pieces, [&] {
      if (files_.contents() != contents_ || current_key() != key_)
        throw Error("a file of the model has changed meanwhile");
    });
    folder_.write(key_ + ".sum", std::array{text_bytes(digest)});
    if (const std::optional<Compiled> kept = open_library(digest); kept && kept->file) {
      compiled.pieces = kept->pieces;
      compiled.file = kept->file;
    }
    folder_.trim();
  }

 private:
  std::string current_key() const {
    return cache_key(files_.label + '\0' + contents_, options_, targets_);
  }

  std::optional<Compiled> open_library(std::string_view digest) const {
    std::shared_ptr<const Descriptor> file = folder_.open(key_ + ".so");
    if (!file) return std::nullopt;
    const Array bytes = Reading::map(*file, folder_.path_of(key_ + ".so"));
    if (sealed_digest(key_, {&bytes, 1}) != digest) return std::nullopt;
    // A small library is copied when it is loaded, and then does not depend on the cache.
    if (bytes.bytes() <= max_unspilled_bytes) file.reset();
    return Compiled{.metadata = runtime::read_library_header(bytes_text(bytes)).metadata,
                    .pieces = {bytes},
                    .file = file};
  }

  CacheFolder folder_;
  ModelFiles files_;
  std::string contents_;
  const CompileOptions& options_;
  std::span<const Target> targets_;
  std::string key_;
};

/// Tells whether a model turns out to use any of the user's operators.
class OperatorWatch {
 public:
  explicit OperatorWatch(CompileOptions given) : options(std::move(given)) {
    for (auto& [name, op] : options.operators) {
      Op watched = *op;
      watched.define = [is_used = is_used_, op = op](OpCall& call) {
        *is_used = true;
        return op->define(call);
      };
      op = std::make_shared<const Op>(std::move(watched));
    }
  }

  CompileOptions options;  ///< To read the model with.

  bool is_used() const { return *is_used_; }

 private:
  std::shared_ptr<std::atomic<bool>> is_used_ = std::make_shared<std::atomic<bool>>();
};

/// A library is kept only if it used none of them, which holds again while the names are the same.
std::string operator_names(const CompileOptions& options) {
  return fmt::format("{}", std::views::keys(options.operators));
}

Compiled compile_afresh(const CompileOptions& options, const CompileSteps& steps) {
  steps.read(options);
  return steps.build();
}

void warn(const CompileOptions& options, const std::string& reason) {
  log_or_default(options.log)("warning: the library is not cached: " + reason + '\n');
}

/// A cache that cannot be used only costs time.
template <class Action>
void attempt(const CompileOptions& options, const Action& action) try {
  action();
} catch (const Error& error) {
  warn(options, error.what());
}

bool uses_cache(const CompileOptions& options, bool by_default) {
  if (!depends_on_outside_code(options)) return options.cache.value_or(by_default);
  if (options.cache == true)
    warn(options, "it may depend on an outside library or a registered implementation");
  return false;
}

Compiled compile_files(ModelFiles files, const CompileOptions& options,
                       std::span<const Target> targets, const CompileSteps& steps) {
  // Records from a pipe cannot be hashed, and missing ones are for the compile to report.
  if (std::error_code ignored;
      !options.records.empty() && !fs::is_regular_file(options.records, ignored))
    return compile_afresh(options, steps);
  std::optional<Entry> entry;
  attempt(options, [&] { entry.emplace(std::move(files), options, targets); });
  if (!entry) return compile_afresh(options, steps);
  std::optional<Compiled> found = entry->find(steps.repeat);
  if (found) return *std::move(found);
  const OperatorWatch operators(options);
  const bool has_more_files = entry->watch([&] { steps.read(operators.options); });
  if (operators.is_used()) {
    if (options.cache == true) warn(options, "the model uses a registered operator");
    return steps.build();
  }
  if (has_more_files) found = entry->find(steps.repeat);
  if (found) return *std::move(found);
  Compiled compiled = steps.build();
  attempt(options, [&] { entry->keep(compiled); });
  return compiled;
}

}  // namespace

Compiled compile_once(const std::string& path, const CompileOptions& options,
                      std::span<const Target> targets, const CompileSteps& steps) {
  // Looking into a pipe would use it up.
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored) && !fs::is_directory(path, ignored))
    return compile_afresh(options, steps);
  const bool is_language = is_language_model(path);
  if (!uses_cache(options, is_language)) return compile_afresh(options, steps);
  ModelFiles files = files_at(path);
  if (!is_language || language::has_file(path, language::genai_config))
    files.label += operator_names(options);
  return compile_files(std::move(files), options, targets, steps);
}

Compiled compile_once(std::span<const std::byte> model, const CompileOptions& options,
                      std::span<const Target> targets, const CompileSteps& steps) {
  if (!uses_cache(options, false)) return compile_afresh(options, steps);
  const Array bytes(DType::UInt8, {std::ssize(model)}, const_cast<std::byte*>(model.data()));
  return compile_files({.label = digest_of({&bytes, 1}) + operator_names(options)}, options,
                       targets, steps);
}

Compiled compile_once(const Graph& graph, const CompileOptions& options,
                      std::span<const Target> targets, const std::function<Compiled()>& build) {
  if (!uses_cache(options, false)) return build();
  const std::optional<std::string> digest = digest_of(graph);
  if (!digest) return build();
  return compile_files({.label = "graph " + *digest}, options, targets, {[](auto&&) {}, build});
}

}  // namespace tw
