#include "strategy/common_layouts.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "strategy/chooser.h"
#include "strategy/estimate.h"
#include "strategy/implement.h"

namespace tw {
namespace {

/// The sums in the narrowest vector of any target.
constexpr std::int64_t least_lanes = 4;

struct Part {
  CommonLayouts::Precedent* precedent = nullptr;
  bool leads = false;
};

thread_local Part current;

class Playing {
 public:
  explicit Playing(Part part) : outer_(std::exchange(current, part)) {}
  Playing(const Playing&) = delete;
  Playing& operator=(const Playing&) = delete;
  ~Playing() { current = outer_; }

 private:
  Part outer_;
};

ScheduledKernel follow(const Setting& setting, const Group& group,
                       CommonLayouts::Precedent& precedent) {
  const Playing playing({&precedent});
  const std::vector<KernelImplementation> all = built_in_implementations(setting, group);
  // A kernel's name says more than that of its implementation. The first is the plain product,
  // which goes by several.
  const auto same = std::ranges::find_if(all, [&](const KernelImplementation& implementation) {
    return precedent.implementation.starts_with(implementation.name);
  });
  ScheduledKernel kernel = (same == all.end() ? all.front() : *same).build();
  kernel.reason = "it reads the weights as the best target packs them";
  return kernel;
}

}  // namespace

ScheduledKernel CommonLayouts::implement(const Setting& setting, const Group& group) {
  const Graph& graph = setting.graph;
  if (group.anchors.empty()) return tw::implement(setting, group);
  // A set-up kernel is run once if it is the same for all.
  if (setting.foldable[graph.nodes()[group.nodes.back()].outputs[0]])
    return tw::implement({graph, leader_, setting.optimize, setting.foldable}, group);
  Precedent& precedent = precedents_[&graph.nodes()[group.anchors[0]]];
  if (&setting.target == &leader_) {
    const Playing playing({&precedent, true});
    ScheduledKernel kernel = tw::implement(setting, group);
    precedent.implementation = kernel.implementation;
    return kernel;
  }
  std::string reason;
  if ((precedent.layouts.empty() && precedent.orders.empty()) ||
      setting.chooser->implementations(setting, group, reason).front().is_users())
    return tw::implement(setting, group);
  if (setting.chooser->has_records()) {
    if (ScheduledKernel own = tw::implement(setting, group); own.beats_default) return own;
  }
  return follow(setting, group, precedent);
}

bool CommonLayouts::allows_panels(const Node& convolution) const {
  const auto found = precedents_.find(&convolution);
  return found == precedents_.end() || (!found->second.orders.contains(FilterOrder::ByFilter) &&
                                        !found->second.implementation.starts_with("winograd"));
}

bool has_common_layout() { return current.precedent != nullptr; }

bool suits_common_layout(std::int64_t width) {
  return !has_common_layout() || current.leads ||
         std::ranges::all_of(current.precedent->layouts,
                             [&](const auto& entry) { return entry.second.width % width == 0; });
}

bool common_order(FilterOrder order, bool own) {
  if (!has_common_layout()) return own;
  if (current.leads && own) current.precedent->orders.insert(order);
  return current.precedent->orders.contains(order);
}

PanelLayout common_layout(ValueId weights, const Expr& columns, PanelLayout own) {
  if (!has_common_layout()) return own;
  std::map<ValueId, PanelLayout>& layouts = current.precedent->layouts;
  if (current.leads) {
    // A multiplier that stacks rows has fewer columns in a vector than the others.
    const auto few = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(typical(columns)));
    own.width = std::lcm(own.width, std::min(least_lanes, few));
    return layouts[weights] = own;
  }
  const auto found = layouts.find(weights);
  const bool suits = found != layouts.end() && found->second.width % own.width == 0 &&
                     same(found->second.depth, own.depth);
  return suits ? found->second : own;
}

}  // namespace tw
