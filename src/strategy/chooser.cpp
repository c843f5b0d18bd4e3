#include "strategy/chooser.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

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

}  // namespace

Chooser::Chooser(const CompileOptions& options, const Target& target)
    : target_(target),
      implementations_(options.implementations),
      path_(options.records),
      log_(log_or_default(options.log)) {
  std::set<std::array<std::string, 3>> known;
  for (const auto& implementation : implementations_) {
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

bool Chooser::has_users_way(const Graph& graph, const Node& node) const {
  return std::ranges::any_of(implementations_, [&](const auto& implementation) {
    return applies(*implementation, graph, node, target_);
  });
}

Choice Chooser::choose_library(const Graph& graph, const Node& node,
                               std::span<const std::string> libraries) const {
  // Where kernels with different epilogues disagree, the one that takes longest decides.
  std::optional<Record> fastest;
  for (const std::vector<Record>& list : winners_for(signature_of(graph, node))) {
    const auto best = std::ranges::find_if(list, [&](const Record& record) {
      return !record.is_of_library() || std::ranges::count(libraries, record.implementation) > 0;
    });
    if (best != list.end() && (!fastest || best->default_ms > fastest->default_ms)) fastest = *best;
  }
  const std::string& op = node.op->name;
  if (fastest && fastest->is_of_library()) {
    return {std::ranges::find(libraries, fastest->implementation) - libraries.begin(),
            fmt::format("{} has the fastest record for {}, at {:.2f}x the default",
                        fastest->implementation, op, fastest->speedup())};
  }
  if (fastest) return {std::nullopt, "generated code has the fastest record for " + op};
  for (const auto& own : implementations_) {
    if (own->priority >= library_priority && applies(*own, graph, node, target_))
      return {std::nullopt, "no library has a higher priority than " + printable(own->name)};
  }
  return {0, libraries[0] + " has the highest priority for " + op};
}

std::vector<Way> Chooser::ways(const Setting& setting, const Group& group,
                               std::string& reason) const {
  std::vector<Way> all = built_in_ways(setting, group);
  for (const auto& implementation : implementations_) {
    if (group.anchors.size() == 1 &&
        applies(*implementation, setting.graph, setting.graph.nodes()[group.anchors[0]], target_)) {
      all.push_back(users_way(*implementation, setting, group));
    }
  }
  reason = rank(all);
  // A record knows an implementation by its name, which stands for the first that has it.
  std::set<std::string> names;
  std::erase_if(all, [&](const Way& way) { return !names.insert(way.name).second; });
  return all;
}

ScheduledKernel Chooser::choose(const Setting& setting, const Group& group) {
  if (observer) observer(setting, group);
  std::string reason;
  const std::vector<Way> all = ways(setting, group, reason);
  const Way* chosen = all.data();
  if (!path_.empty()) {
    const KernelKey key = key_of(setting, group);
    std::string absence;
    if (std::optional<ScheduledKernel> kernel = recall(key, all, absence))
      return *std::move(kernel);
    if (const Way* way = best_for_signature(key, all)) {
      chosen = way;
      reason = way->name + " won for this operator in another kernel";
    }
    reason += (reason.empty() ? "" : "; ") + absence;
  }
  ScheduledKernel kernel = chosen->build();
  kernel.reason = std::move(reason);
  return kernel;
}

std::optional<ScheduledKernel> Chooser::recall(const KernelKey& key, std::span<const Way> ways,
                                               std::string& reason) {
  reason.clear();
  const std::vector<Record> records = records_.of(key);
  const bool default_changed =
      std::ranges::adjacent_find(records, std::not_equal_to(), &Record::baseline) != records.end();
  const std::string baseline = default_changed ? make_variant(ways[0]).record.identity() : "";
  for (const Record& record : winners(records, baseline)) {
    if (record.is_of_library()) continue;
    try {
      ScheduledKernel kernel = restore_variant(ways, record, target_).kernel;
      kernel.origin = "record";
      kernel.reason =
          record.outcome == Outcome::Default
              ? "no record beats that of the default"
              : fmt::format("the fastest record, at {:.2f}x the default", record.speedup());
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
const Way* Chooser::best_for_signature(const KernelKey& key, std::span<const Way> ways) const {
  const Way* best = nullptr;
  double speedup = 1;
  for (const std::vector<Record>& list : winners_for(key.signature)) {
    for (const Record& record : list) {
      if (record.key.kernel == key.kernel) continue;
      const auto way = std::ranges::find(ways, record.implementation, &Way::name);
      if (way == ways.end() || !follows_formulas(record) || record.speedup() <= speedup) continue;
      best = &*way;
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
  if (others > 0) text += fmt::format("  {} without: it is a copy, or a library runs it\n", others);
  log_(text);
}

}  // namespace tw
