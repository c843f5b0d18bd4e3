// One kernel of a model as a library of its own, which a worker can run.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "driver/program.h"
#include "offload/provider.h"
#include "runner/trial.h"
#include "strategy/draft.h"

namespace tw::tuning {

/// The values at which symbolic sizes are measured.
class Sizes {
 public:
  /// Any size that is not among these is 128.
  explicit Sizes(std::map<std::string, std::int64_t> values) : values_(std::move(values)) {}

  /// For a symbol of the compiler's own, whose name may also be a user's.
  void set(const Expr& symbol, std::int64_t value) {
    own_[symbol] = integer(symbol.dtype(), value);
  }

  std::int64_t of(const Expr& size) const;
  Ints of(const Shape& shape) const;

 private:
  std::map<std::string, std::int64_t> values_;
  ExprMap<Expr> own_;
};

/// A group of nodes, with all that it takes to compile it alone. Several threads may use it.
class Excerpt {
 public:
  Excerpt(Setting setting, Group group, Sizes sizes)
      : setting(std::move(setting)), group(std::move(group)), sizes_(std::move(sizes)) {}

  runner::Contender compile(const ScheduledKernel& kernel);

  /// The default against a library. Gives nothing if that refuses the group's anchor.
  std::optional<runner::Trial> compile_rivals(const Provider& library,
                                              CompileOptions options) const;

  const Setting setting;
  const Group group;

 private:
  /// For a value that lies inside a larger one, this is flat and spans all its elements.
  TensorType stored_type(ValueId value) const;
  runner::TrialInput describe(ValueId value) const;
  Array packer(const Schedule& packing);
  Array link(Program program, const Exprs& symbols) const;

  Sizes sizes_;
  std::mutex mutex_;
  std::map<std::string, Array> packers_;  ///< By structure.
};

/// The same for a user's kernel. Of the inputs that are `given`, the small ones keep their
/// contents.
runner::Contender compile_contender(const Schedule& schedule, const Target& target,
                                    const std::map<std::string, Array>& given, const Sizes& sizes);

/// The same for a whole model. The inputs that are not `given` have no contents.
runner::Contender compile_contender(const Graph& graph, CompileOptions options,
                                    const std::map<std::string, Array>& given, const Sizes& sizes);

}  // namespace tw::tuning
