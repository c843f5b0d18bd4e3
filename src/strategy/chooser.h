#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "strategy/candidates.h"

namespace tw {

/// Between generated code and the plug-ins that accept a node.
struct Choice {
  std::optional<std::size_t> plugin;  ///< None for generated code.
  std::string reason;
};

/// Chooses the implementation and the schedule of each kernel of one compilation: the fastest
/// record, unless it has not beaten the user's own choice, else the highest priority, else the
/// lowest estimated cost.
class Chooser {
 public:
  /// Reads the options' records, if they name any. `target` must outlive it.
  Chooser(const CompileOptions& options, const Target& target);

  bool has_records() const { return !path_.empty(); }

  /// Whether an implementation of the user's applies, for which the node must be a lone anchor.
  bool has_users_implementation(const Graph& graph, const Node& node) const;

  /// This comes before fusion, and so goes by the records of any kernel with the node's signature.
  /// Among plug-ins of one priority, the earliest wins.
  Choice choose_plugin(const Graph& graph, const Node& node,
                       std::span<const std::string> plugins) const;

  /// All that apply, with the default first.
  std::vector<KernelImplementation> implementations(const Setting& setting, const Group& group,
                                                    std::string& reason) const;

  ScheduledKernel choose(const Setting& setting, const Group& group);

  /// The fastest record that applies. Otherwise gives nothing, and says why in `reason`. Where the
  /// user has chosen an implementation of their `own`, a record applies only if it was measured as
  /// faster.
  std::optional<ScheduledKernel> recall(const KernelKey& key,
                                        std::span<const KernelImplementation> implementations,
                                        const KernelImplementation* own, std::string& reason);

  /// Logs how many of a model's kernels use a record, and why others do not.
  void report(std::size_t kernels) const;

  /// If set, it is shown each kernel that there is a choice for.
  std::function<void(const Setting&, const Group&)> observer;

 private:
  /// The winners of each kernel that has the signature.
  std::vector<std::vector<Record>> winners_for(const std::string& signature) const;
  const KernelImplementation* best_for_signature(
      const KernelKey& key, std::span<const KernelImplementation> implementations) const;

  const Target& target_;
  std::vector<std::shared_ptr<const Implementation>> users_;
  std::string path_;
  Log log_;
  Records records_;
  std::size_t used_ = 0;
  std::map<std::string, std::size_t> unused_;  ///< By reason.
};

}  // namespace tw
