#include "ops/halves.h"

#include <algorithm>

#include "ops/ops.h"

namespace tw {

HalfUse half_use(const Op& op, const Attrs& attrs) {
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, op.name) > 0;
  };
  if (!op.define || op.takes_any_attrs || is({"bitcast", "decode", "sizes", "split_blocks"}))
    return HalfUse::Keeps;
  if (is({"cast"})) return HalfUse::Converts;
  const bool moves = is({"scatter_elements", "scatter_nd"})
                         ? !attrs.contains("reduction") || attrs.text("reduction") == "none"
                         : is({"concat", "expand", "gather", "gather_elements", "gather_nd",
                               "layout_transform", "pad", "reshape", "slice", "transpose"});
  return moves ? HalfUse::Moves : HalfUse::Computes;
}

const OpRef& implied_cast() {
  static const OpRef op = [] {
    Op cast = *find_op("cast");
    cast.attrs.push_back({"implied", 1});
    return std::make_shared<const Op>(std::move(cast));
  }();
  return op;
}

}  // namespace tw
