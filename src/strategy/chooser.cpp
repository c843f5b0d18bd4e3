#include "strategy/chooser.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "strategy/estimate.h"
#include "strategy/searched_schedule.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

std::string explain_absence(const Records& records, const KernelKey& key) {
  if (!records.of(key).empty()) return "its records are all of trials that failed or did not win";
  for (const auto& [other, list] : records.all()) {
    if (other.second == key.kernel) return "its records are for the target " + quote(other.first);
  }
  return "it has no record";
}

bool follows_formulas(const Record& record) {
  return std::ranges::all_of(record.decisions,
                             [](const Decision& d) { return d.value == d.fallback; });
}

/// The speedup of the code of `own` against the default that `baseline` names. A second, longer
/// measurement takes the place of the first, and a timeout counts as a speedup of 0.
std::optional<double> measured_speedup(std::span<const Record> records, const Record& own,
                                       const std::string& baseline) {
  std::optional<std::pair<bool, double>> best;
  for (const Record& record : records) {
    if (record.expressions != own.expressions || record.trace != own.trace ||
        record.baseline != baseline || (record.ms == 0 && record.outcome != Outcome::Timeout))
      continue;
    const std::pair found(record.outcome == Outcome::Remeasured, record.speedup());
    best = std::max(best.value_or(found), found);
  }
  return best ? std::optional(best->second) : std::nullopt;
}

/// Drops the `contenders` that have not beaten the user's `own` implementation. Says why if that is
/// all.
std::string keep_those_that_beat(const KernelImplementation& own, std::span<const Record> records,
                                 std::vector<Record>& contenders) {
  const Record code = make_candidate(own).record;
  bool was_measured = false;
  std::erase_if(contenders, [&](const Record& record) {
    const std::optional<double> speedup = measured_speedup(records, code, record.baseline);
    was_measured = was_measured || speedup;
    return !speedup || record.speedup() < min_speedup * *speedup;
  });
  if (!contenders.empty()) return "";
  return was_measured ? "your own schedule is kept, since no record beats it"
                      : "your own schedule is kept, since tuning has not measured it";
}

/// The operators' definitions, under a schedule that only a record can give.
KernelImplementation searched_loops(const Setting& setting, const Group& group) {
  const auto build = [&setting, &group] {
    Draft draft(setting, group);
    const std::vector<Tensor> outputs = defined_outputs(draft);
    Schedule schedule = draft.begin(outputs);
    searched_schedule(schedule, setting.target);
    return draft.finish(std::move(schedule), std::string(searched_name), count_flops(outputs));
  };
  return {std::string(searched_name), 0, build};
}

}  // namespace

Chooser::Chooser(const CompileOptions& options, const Target& target)
    : target_(target),
      users_(options.implementations),
      path_(options.records),
      log_(log_or_default(options.log)) {
  std::set<std::array<std::string, 3>> known;
  for (const auto& implementation : users_) {
    if (!implementation || implementation->name.empty() || !implementation->define) {
      throw InvalidInput("an implementation needs a name and a definition");
    }
    specificity(implementation->target, target);
    if (!known.insert({implementation->op, implementation->name, implementation->target}).second) {
      throw InvalidInput("the implementation " + quote(implementation->name) + " is given twice");
    }
  }
  if (!path_.empty()) records_ = Records(path_, log_);
}

bool Chooser::has_users_implementation(const Graph& graph, const Node& node) const {
  return std::ranges::any_of(users_, [&](const auto& implementation) {
    return applies(*implementation, graph, node, target_);
  });
}

Choice Chooser::choose_plugin(const Graph& graph, const Node& node,
                              std::span<const std::string> plugins) const {
  // Where kernels with different epilogues disagree, the one that takes longest decides.
  std::optional<Record> fastest;
  const auto own = std::ranges::find_if(users_, [&](const auto& implementation) {
    return implementation->priority >= plugin_priority &&
           applies(*implementation, graph, node, target_);
  });
  const bool has_own = own != users_.end();
  for (const std::vector<Record>& list : winners_for(signature_of(graph, node))) {
    // Records say nothing against an implementation that they were made without.
    if (has_own && std::ranges::count(list, (*own)->name, &Record::implementation) == 0) continue;
    const auto best = std::ranges::find_if(list, [&](const Record& record) {
      return !record.is_of_plugin() || std::ranges::count(plugins, record.implementation) > 0;
    });
    if (best != list.end() && (!fastest || best->default_ms > fastest->default_ms)) fastest = *best;
  }
  const std::string& op = node.op->name;
  if (fastest && fastest->is_of_plugin()) {
    return {std::ranges::find(plugins, fastest->implementation) - plugins.begin(),
            fmt::format("{} has the fastest record for {}, at {:.2f}x the default",
                        fastest->implementation, op, fastest->speedup())};
  }
  if (fastest) return {std::nullopt, "generated code has the fastest record for " + op};
  if (has_own)
    return {std::nullopt,
            "no outside library has a higher priority than " + printable((*own)->name)};
  return {0, plugins[0] + " has the highest priority for " + op};
}

std::vector<KernelImplementation> Chooser::implementations(const Setting& setting,
                                                           const Group& group,
                                                           std::string& reason) const {
  std::vector<KernelImplementation> all = built_in_implementations(setting, group);
  for (const auto& implementation : users_) {
    if (group.anchors.size() == 1 &&
        applies(*implementation, setting.graph, setting.graph.nodes()[group.anchors[0]], target_)) {
      all.push_back(users_implementation(*implementation, setting, group));
    }
  }
  reason = rank(all);
  if (all[0].name == "loops" && !target_.is_gpu()) all.push_back(searched_loops(setting, group));
  // A record knows an implementation by its name, which stands for the first that has it.
  std::set<std::string> names;
  std::erase_if(all, [&](const KernelImplementation& implementation) {
    return !names.insert(implementation.name).second;
  });
  return all;
}

ScheduledKernel Chooser::choose(const Setting& setting, const Group& group) {
  if (observer) observer(setting, group);
  std::string reason;
  const std::vector<KernelImplementation> all = implementations(setting, group, reason);
  const KernelImplementation* chosen = all.data();
  if (!path_.empty()) {
    const KernelKey key = key_of(setting, group);
    std::string absence;
    const KernelImplementation* own = chosen->is_users() ? chosen : nullptr;
    if (std::optional<ScheduledKernel> kernel = recall(key, all, own, absence))
      return *std::move(kernel);
    if (const KernelImplementation* implementation =
            own != nullptr ? nullptr : best_for_signature(key, all)) {
      chosen = implementation;
      reason = implementation->name + " won for this operator in another kernel";
    }
    reason += (reason.empty() ? "" : "; ") + absence;
  }
  ScheduledKernel kernel = chosen->build();
  kernel.reason = std::move(reason);
  return kernel;
}

std::optional<ScheduledKernel> Chooser::recall(
    const KernelKey& key, std::span<const KernelImplementation> implementations,
    const KernelImplementation* own, std::string& reason) {
  reason.clear();
  const std::vector<Record> records = records_.of(key);
  const bool default_changed =
      std::ranges::adjacent_find(records, std::not_equal_to(), &Record::baseline) != records.end();
  const std::string baseline =
      default_changed ? make_candidate(implementations[0]).record.identity() : "";
  std::vector<Record> contenders = winners(records, baseline);
  std::erase_if(contenders, [](const Record& record) { return record.is_of_plugin(); });
  if (own != nullptr && !contenders.empty())
    reason = keep_those_that_beat(*own, records, contenders);
  for (const Record& record : contenders) {
    try {
      ScheduledKernel kernel = restore_candidate(implementations, record, target_).kernel;
      kernel.origin = "record";
      kernel.beats_default = record.outcome != Outcome::Default;
      kernel.reason =
          kernel.beats_default
              ? fmt::format("the fastest record, at {:.2f}x the default", record.speedup())
              : "no record beats that of the default";
      if (own != nullptr) kernel.reason += "; your own schedule was measured as slower";
      if (!reason.empty()) kernel.reason += "; a faster " + reason.substr(reason.find("record"));
      ++used_;
      return kernel;
    } catch (const Error& error) {
      if (reason.empty()) reason = std::string("its record no longer applies: ") + error.what();
    }
  }
  if (reason.empty()) reason = explain_absence(records_, key);
  ++unused_[reason];
  return std::nullopt;
}

std::vector<std::vector<Record>> Chooser::winners_for(const std::string& signature) const {
  const std::string target = record_name(target_);
  std::vector<std::vector<Record>> lists;
  for (const auto& [key, list] : records_.all()) {
    if (key.first == target && list[0].key.signature == signature) lists.push_back(winners(list));
  }
  return lists;
}

/// Only a win under the implementation's default schedule says something of another kernel.
const KernelImplementation* Chooser::best_for_signature(
    const KernelKey& key, std::span<const KernelImplementation> implementations) const {
  const KernelImplementation* best = nullptr;
  double speedup = 1;
  for (const std::vector<Record>& list : winners_for(key.signature)) {
    for (const Record& record : list) {
      if (record.key.kernel == key.kernel) continue;
      const auto implementation =
          std::ranges::find(implementations, record.implementation, &KernelImplementation::name);
      if (implementation == implementations.end() || !follows_formulas(record) ||
          record.speedup() <= speedup)
        continue;
      best = &*implementation;
      speedup = record.speedup();
    }
  }
  return best;
}

void Chooser::report(std::size_t kernels) const {
  if (path_.empty()) return;
  std::string text = fmt::format("{}: {} of {} kernels use a record\n", path_, used_, kernels);
  std::size_t others = kernels - std::min(used_, kernels);
  for (const auto& [reason, count] : unused_) {
    text += fmt::format("  {} without: {}\n", count, reason);
    others -= std::min(count, others);
  }
  if (others > 0)
    text += fmt::format("  {} without: it is a copy, or an outside library runs it\n", others);
  log_(text);
}

}  // namespace tw
