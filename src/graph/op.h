#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/attrs.h"
#include "tilewright/tensor.h"

namespace tw {

/// How an attribute changes when the axes of the operator's tensors are permuted.
enum class AxisRole : std::uint8_t {
  None,
  Axis,     ///< An axis, or a list of them; never negative.
  PerAxis,  ///< A list with one entry for each axis.
};

struct AttrSpec {
  std::string name;
  Attr fallback;  ///< The default, which also gives the attribute's kind.
  AxisRole role = AxisRole::None;
};

/// Something that must hold of the sizes. Each "{}" in `message` stands for the next of `values`.
struct Requirement {
  Expr condition;
  std::string message;
  Exprs values;
};

/// The message with the formulas of its values filled in.
std::string to_string(const Requirement& requirement);

/// Whether the run has to check it. Throws `InvalidModel` if it certainly fails.
bool is_open(const Requirement& requirement);

/// One use of an operator.
struct OpCall {
  std::vector<Tensor> inputs;
  const Attrs& attrs;
  std::vector<Requirement> requirements;

  /// Throws `InvalidModel` now if `condition` is certainly false; else the run checks it.
  void require(const Expr& condition, std::string message, Exprs values = {});

  /// Throws `InvalidModel` unless there are `count` inputs.
  void expect_inputs(int count) const;
};

/// Everything about an operator. Its types, its folding and its fusion all follow from `define`.
struct Op {
  std::string name;
  std::vector<AttrSpec> attrs;

  /// The results as tensor expressions; none is an input itself. Null only for the structural
  /// operators of graph/structure.h.
  std::function<std::vector<Tensor>(OpCall&)> define;

  /// Whether permuting the axes of all inputs but scalars, and the attributes by their roles,
  /// permutes the results alike. Then it works in whichever layout its neighbours use.
  bool follows_layout = false;

  /// Narrows or replaces the roles of an operator that follows layouts. Its operands, which were in
  /// the layout `from`, are at hand in `to`: this gives the attributes for that, or refuses it.
  std::function<std::optional<Attrs>(const Attrs&, const std::string& from, const std::string& to)>
      layout_rule;

  bool takes_any_attrs = false;  ///< Also those that `attrs` does not list.
};

/// `given` with defaults filled in and formulas simplified. Throws `InvalidModel` at an unknown
/// name or a value of the wrong kind.
Attrs complete_attrs(const Op& op, Attrs given);

using OpRef = std::shared_ptr<const Op>;

}  // namespace tw
