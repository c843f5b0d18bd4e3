// A transpose is not carried out where it stands. Each value is kept as memory in some order of its
// axes, operators that work in any order follow it, and the rest ask for the order that they need.
#include <algorithm>
#include <map>
#include <numeric>

#include "ir/simplify.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "strategy/estimate.h"

namespace tw {
namespace {

/// A value of the new graph, whose axis `i` is the axis `order[i]` of the old value.
struct Stored {
  ValueId value;
  Ints order;
};

Ints natural_order(int rank) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::int64_t position_of(const Ints& order, std::int64_t axis) {
  return std::ranges::find(order, axis) - order.begin();
}

template <class List>
List permuted(const List& list, const Ints& order) {
  List result;
  for (const std::int64_t axis : order) result.push_back(list[axis]);
  return result;
}

Attrs permuted_attrs(const Node& node, const Ints& order) {
  Attrs attrs = node.attrs;
  for (const AttrSpec& spec : node.op->attrs) {
    Attr& attr = attrs.at(spec.name);
    auto* integers = std::get_if<Ints>(&attr);
    auto* exprs = std::get_if<Exprs>(&attr);
    auto* reals = std::get_if<Reals>(&attr);
    if (spec.role == AxisRole::Axis && integers == nullptr) {
      attr = position_of(order, std::get<std::int64_t>(attr));
    } else if (spec.role == AxisRole::Axis) {
      for (std::int64_t& axis : *integers) axis = position_of(order, axis);
    } else if (spec.role == AxisRole::PerAxis) {
      if (integers != nullptr && !integers->empty()) *integers = permuted(*integers, order);
      if (exprs != nullptr && !exprs->empty()) *exprs = permuted(*exprs, order);
      if (reals != nullptr && !reals->empty()) *reals = permuted(*reals, order);
    }
  }
  return attrs;
}

/// Axes before and after a reshape that hold the same elements.
struct Run {
  Ints from, to;
};

std::vector<Run> matching_runs(const Shape& from, const Shape& to) {
  const auto volume = [](const Shape& shape, std::size_t end) {
    return simplify(product(std::span(shape).first(end)));
  };
  std::vector<Run> runs;
  std::size_t i = 0;
  std::size_t j = 0;
  const auto close_run = [&](std::size_t i_end, std::size_t j_end) {
    Run& run = runs.emplace_back();
    while (i < i_end) run.from.push_back(static_cast<std::int64_t>(i++));
    while (j < j_end) run.to.push_back(static_cast<std::int64_t>(j++));
  };
  for (std::size_t a = 1; a < from.size(); ++a) {
    for (std::size_t b = j + 1; b < to.size() && i < a; ++b) {
      if (same(volume(from, a), volume(to, b))) close_run(a, b);
    }
  }
  close_run(from.size(), to.size());
  return runs;
}

class LayoutChooser {
 public:
  explicit LayoutChooser(const Graph& graph)
      : r_(graph), old_(graph), foldable_(find_foldable(graph)) {}

  Graph run() {
    for (const Node& node : old_.nodes()) {
      r_.work_on(node);
      place(node);
    }
    for (const GraphOutput& output : old_.outputs()) natural(output.value);
    return r_.finish();
  }

 private:
  Stored stored(ValueId value) {
    const auto found = pending_.find(value);
    return found != pending_.end() ? found->second
                                   : Stored{r_[value], natural_order(old_[value].rank())};
  }

  void define(ValueId value, Stored result) {
    if (std::ranges::is_sorted(result.order)) return r_.set(value, result.value);
    pending_[value] = std::move(result);
  }

  ValueId in_order(ValueId value, const Ints& order) {
    const Stored from = stored(value);
    if (from.order == order || from.order.empty()) return from.value;
    const auto [known, is_new] = transposed_.try_emplace({value, order});
    if (!is_new) return known->second;
    Ints perm;
    Ints moved;
    for (const std::int64_t axis : order) {
      perm.push_back(position_of(from.order, axis));
      if (!is_constant(old_[value].shape[axis], 1)) moved.push_back(perm.back());
    }
    return known->second = std::ranges::is_sorted(moved)
                               ? r_.reshape(from.value, permuted(old_[value].shape, order))
                               : r_.add("transpose", {from.value}, {{"perm", perm}});
  }

  ValueId natural(ValueId value) {
    r_.set(value, in_order(value, natural_order(old_[value].rank())));
    return r_[value];
  }

  /// That of the largest operand, since moving the others costs least.
  Ints leading_order(const Node& node) {
    Ints order = natural_order(old_[node.outputs[0]].rank());
    std::int64_t largest = 0;
    for (const ValueId input : node.inputs) {
      if (foldable_[input] || old_[input].rank() != std::ssize(order)) continue;
      // Among equals, one that a convolution or a transpose has rearranged wins.
      const std::int64_t size =
          2 * typical(product(old_[input].shape)) + (pending_.contains(input) ? 1 : 0);
      if (size > largest) std::tie(largest, order) = std::pair(size, stored(input).order);
    }
    return order;
  }

  void convolve(const Node& node) {
    const std::string& layout = node.attrs.text("data_layout");
    const std::string& kernel = node.attrs.text("kernel_layout");
    const std::string letters = std::string("DHW").substr(5 - layout.size());
    const auto order_of = [](const std::string& have, const std::string& want) {
      Ints order;
      for (const char letter : want) order.push_back(static_cast<std::int64_t>(have.find(letter)));
      return order;
    };
    Attrs attrs = node.attrs;
    attrs["data_layout"] = "N" + letters + "C";
    attrs["kernel_layout"] = "OI" + letters;
    const Ints order = order_of(layout, attrs.text("data_layout"));
    std::vector operands{in_order(node.inputs[0], order),
                         in_order(node.inputs[1], order_of(kernel, "OI" + letters))};
    if (node.inputs.size() > 2) operands.push_back(natural(node.inputs[2]));
    define(node.outputs[0], {r_.add(node.op, operands, attrs)[0], order});
  }

  /// Runs of axes keep their order in memory. Only a run that is scattered is brought together.
  void reshape(const Node& node) {
    const ValueId input = node.inputs[0];
    const Shape& from = old_[input].shape;
    const Shape& to = old_[node.outputs[0]].shape;
    const Ints order = stored(input).order;
    const auto innermost = [&](const Run& run) {
      std::int64_t position = -1;
      for (const std::int64_t axis : run.from)
        position = std::max(position, position_of(order, axis));
      return position;
    };
    std::vector<Run> runs = matching_runs(from, to);
    std::ranges::stable_sort(runs, {}, innermost);
    Run all;
    for (const Run& run : runs) {
      all.from.insert(all.from.end(), run.from.begin(), run.from.end());
      all.to.insert(all.to.end(), run.to.begin(), run.to.end());
    }
    define(node.outputs[0], {r_.reshape(in_order(input, all.from), permuted(to, all.to)), all.to});
  }

  void place(const Node& node) {
    if (is_convolution(node)) return convolve(node);
    if (node.is("transpose")) {
      Stored result = stored(node.inputs[0]);
      for (std::int64_t& axis : result.order) axis = position_of(node.attrs.integers("perm"), axis);
      return define(node.outputs[0], result);
    }
    if (node.is("reshape") && pending_.contains(node.inputs[0])) return reshape(node);
    const Ints order = node.op->follows_layout ? leading_order(node) : Ints{};
    std::vector<ValueId> inputs;
    if (std::ranges::is_sorted(order)) {
      for (const ValueId input : node.inputs) inputs.push_back(natural(input));
      return r_.copy(node, inputs);
    }
    for (const ValueId input : node.inputs) inputs.push_back(in_order(input, order));
    const std::vector<ValueId> outputs = r_.add(node.op, inputs, permuted_attrs(node, order));
    for (std::size_t i = 0; i < outputs.size(); ++i) define(node.outputs[i], {outputs[i], order});
  }

  Rewriter r_;
  const Graph& old_;
  std::vector<bool> foldable_;
  std::map<ValueId, Stored> pending_;  ///< The values that are not in their natural order.
  std::map<std::pair<ValueId, Ints>, ValueId> transposed_;
};

}  // namespace

Graph choose_layouts(const Graph& graph) { return LayoutChooser(graph).run(); }

}  // namespace tw
