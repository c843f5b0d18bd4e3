#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tilewright/attrs.h"
#include "tilewright/schedule.h"

namespace tw {

/// A further way to compute an operator, for `CompileOptions::implementations`. Its functions are
/// given a placeholder for each operand, and may be called several times for one node.
struct Implementation {
  std::string op;
  std::string name;

  /// From the least to the most specific: "any"; "cpu" or "gpu"; "x86", "arm", "opencl" or "cuda".
  std::string target = "any";

  /// Tilewright's own best has 10. One with less is used only where tuning finds it faster.
  int priority = 15;

  /// Whether it suits a node. If there is none, it suits all.
  std::function<bool(const std::vector<Tensor>&, const Attrs&)> condition;

  /// A schedule whose outputs are the operator's results. Without steps, it gets the default ones.
  std::function<Schedule(const std::vector<Tensor>&, const Attrs&)> define;
};

}  // namespace tw
