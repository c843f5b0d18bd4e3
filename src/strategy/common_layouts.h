// A library for several targets stores its weights once. The best target leads: it packs them as it
// would alone. The others take its algorithm, and tiles that divide its panels.
#pragma once

#include <map>
#include <set>
#include <string>

#include "strategy/draft.h"

namespace tw {

/// How a product's weights are packed.
struct PanelLayout {
  std::int64_t width = 0, streams = 1;
  Shape depth;  ///< The product's.

  /// An element holds `parts` weights of `type`. In a plane it is itself of `type`, and its entries
  /// are stored less `bias`.
  DType type = DType::Float32;
  int parts = 1, bias = 0;
  bool is_plane = false;
};

/// The other ways to pack filters that depend on the target.
enum class FilterOrder : std::uint8_t {
  ByFilter,  ///< Each lies whole, since there are too few to fill a vector.
  ByRow,     ///< The channels of a row of the window are one run, since they fill no words.
};

class CommonLayouts {
 public:
  /// `leader` must outlive it.
  explicit CommonLayouts(const Target& leader) : leader_(leader) {}

  /// As `tw::implement`. The leader's kernels come first, and all are of the same graph. A user's
  /// implementation and a faster record have layouts of their own, and keep them.
  ScheduledKernel implement(const Setting& setting, const Group& group);

  /// Whether a convolution's filters may lie in plain panels, as in a chain with a depthwise one.
  bool allows_panels(const Node& convolution) const;

  /// What the leader has made of one kernel.
  struct Precedent {
    std::string implementation;
    std::map<ValueId, PanelLayout> layouts;
    std::set<FilterOrder> orders;
  };

 private:
  const Target& leader_;
  std::map<const Node*, Precedent> precedents_;  ///< By first anchor.
};

// These speak of the kernel that this thread is implementing, so that nothing has to be passed down
// to them. With a single target they change nothing.

/// Whether other targets read its weights too.
bool has_common_layout();

/// Whether its tile may have so many columns.
bool suits_common_layout(std::int64_t width);

/// Whether its filters are packed so, where a target alone would give its `own` answer.
bool common_order(FilterOrder order, bool own);

/// The layout to pack known weights in, where a target alone would take its `own`. It has the same
/// depth, and a multiple of the width.
PanelLayout common_layout(ValueId weights, const Expr& columns, PanelLayout own);

}  // namespace tw
