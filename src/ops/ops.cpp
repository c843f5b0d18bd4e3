#include "ops/ops.h"

#include <fmt/format.h>

#include <algorithm>

#include "ops/attention.h"
#include "ops/family.h"
#include "ops/fourier.h"
#include "ops/ranking.h"
#include "support/suggest.h"

namespace tw {

const std::vector<OpRef>& all_ops() {
  static const std::vector<OpRef> ops = [] {
    std::vector<OpRef> all;
    for (const auto family : {
             attention_ops,
             contraction_ops,
             detection_ops,
             elementwise_ops,
             fourier_ops,
             indexing_ops,
             movement_ops,
             pooling_ops,
             reduction_ops,
             resize_ops,
             roi_ops,
             sequential_ops,
             sorting_ops,
         }) {
      for (Op& op : family()) all.push_back(std::make_shared<Op>(std::move(op)));
    }
    std::ranges::sort(all, {}, &Op::name);
    return all;
  }();
  return ops;
}

const OpRef& find_op(std::string_view name) {
  const std::vector<OpRef>& ops = all_ops();
  const auto found = std::ranges::lower_bound(
      ops, name, {}, [](const OpRef& op) { return std::string_view(op->name); });
  if (found != ops.end() && (*found)->name == name) return *found;
  std::vector<std::string> names;
  for (const OpRef& op : ops) names.push_back(op->name);
  throw Unsupported(fmt::format("there is no operator \"{}\"{}", name, did_you_mean(name, names)));
}

}  // namespace tw
