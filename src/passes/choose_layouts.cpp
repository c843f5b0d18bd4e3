// A change of layout is not carried out where it stands. Each value is kept as memory in some
// layout, operators that work in any layout follow it, and the rest ask for the layout that they
// need.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ir/simplify.h"
#include "passes/arrangement.h"
#include "passes/layouts.h"
#include "passes/passes.h"
#include "strategy/estimate.h"
#include "tilewright/error.h"

namespace tw {
namespace {

/// A value of the new graph, and how it relates to the old one.
struct Stored : Arrangement {
  ValueId value;
};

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
  LayoutChooser(const Graph& graph, const LayoutRequests& requests, bool chooses)
      : r_(graph),
        old_(graph),
        requests_(requests),
        chooses_(chooses),
        foldable_(find_foldable(graph)) {}

  Graph run() {
    for (const Node& node : old_.nodes()) {
      r_.work_on(node);
      place(node);
    }
    for (const GraphOutput& output : old_.outputs()) {
      if (const Node* maker = old_.producer(output.value)) r_.work_on(*maker);
      natural(output.value);
    }
    return r_.finish();
  }

 private:
  Stored stored(ValueId value) {
    const auto found = stored_.find(value);
    return found != stored_.end() ? found->second
                                  : Stored{Arrangement::natural(old_[value].shape), r_[value]};
  }

  /// The value as the dimensions that `reading` takes it to hold.
  Stored stored_as(ValueId value, const Arrangement& reading) {
    Stored have = stored(value);
    if (have.from != reading.from || !same(have.sizes, reading.sizes))
      have = {{reading.from, reading.from, reading.sizes}, natural(value)};
    if (!reading.letters.empty()) have.letters = reading.letters;
    return have;
  }

  void define(ValueId value, Stored result) {
    if (result.from == result.to) r_.set(value, result.value);
    stored_.insert_or_assign(value, std::move(result));
  }

  ValueId arranged(ValueId value, const Arrangement& want) {
    const Stored have = stored_as(value, want);
    if (have.to == want.to) return have.value;
    const auto [known, is_new] =
        transformed_.try_emplace({have.value, have.to, want.to, to_string(want.sizes)});
    if (!is_new) return known->second;
    // Quantized weights must stay integers, so their transform goes in front of the dequantizing.
    const Node* dequantize = foldable_[value] ? made_by(old_, value, "dequantize") : nullptr;
    const auto parts = dequantize != nullptr ? follow(old_, *dequantize, want) : std::nullopt;
    return known->second =
               parts ? r_.add(dequantize->op, operands(*dequantize, *parts), parts->attrs)[0]
                     : add_transform(r_, have.value, {have.to, want.to, have.sizes, have.letters});
  }

  ValueId natural(ValueId value) {
    Arrangement want = stored(value);
    want.to = want.from;
    r_.set(value, arranged(value, want));
    return r_[value];
  }

  std::vector<ValueId> operands(const Node& node, const Rearranged& parts) {
    std::vector<ValueId> values;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<Arrangement>& want = parts.inputs[i];
      values.push_back(want && want->from != want->to ? arranged(node.inputs[i], *want)
                                                      : natural(node.inputs[i]));
    }
    return values;
  }

  void keep(const Node& node) {
    r_.copy(node, operands(node, {.inputs = decltype(Rearranged::inputs)(node.inputs.size())}));
  }

  void rebuild(const Node& node, const Rearranged& parts) {
    const auto stays = [](const std::optional<Arrangement>& a) { return !a || a->from == a->to; };
    std::vector<ValueId> outputs;
    if (std::ranges::all_of(parts.inputs, stays) && std::ranges::all_of(parts.outputs, stays)) {
      Node labelled = node;
      labelled.attrs = parts.attrs;
      keep(labelled);
      for (const ValueId output : node.outputs) outputs.push_back(r_[output]);
    } else {
      outputs = r_.add(node.op, operands(node, parts), parts.attrs);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Arrangement result =
          parts.outputs[i].value_or(Arrangement::natural(old_[node.outputs[i]].shape));
      const Shape shape = result.to.stored_shape(result.sizes);
      const Shape& found = r_.graph[outputs[i]].shape;
      if (node.op->layout_rule && !same(found, shape)) {
        throw InvalidModel(fmt::format("under its layout rule, {} gives the shape {} instead of {}",
                                       node.op->name, to_string(found), to_string(shape)));
      }
      define(node.outputs[i], {result, outputs[i]});
    }
  }

  /// That of the largest operand, since moving the others costs least.
  std::optional<Arrangement> leading_arrangement(const Node& node) {
    std::optional<Arrangement> leader;
    std::int64_t largest = 0;
    for (const ValueId input : node.inputs) {
      if (foldable_[input] || old_[input].rank() != old_[node.outputs[0]].rank()) continue;
      // Among equals, one that has been rearranged wins, and then one whose dimensions have names.
      const Stored have = stored(input);
      const std::int64_t weight = 4 * typical(product(old_[input].shape)) +
                                  (have.from != have.to ? 2 : 0) + (have.letters.empty() ? 0 : 1);
      if (weight > largest) std::tie(largest, leader) = std::pair(weight, Arrangement(have));
    }
    return leader;
  }

  /// What is asked of a pooling or a resizing, if its operand has the dimensions that are named.
  std::optional<Arrangement> requested_arrangement(const Node& node, const std::string& layout) {
    const Stored have = stored(node.inputs[0]);
    const std::string letters = letters_of(layout);
    const std::string from = std::ranges::is_permutation(have.letters, letters)
                                 ? to_string(have.from, have.letters)
                                 : apparent_layout(old_, node);
    const Shape& shape = old_[node.inputs[0]].shape;
    if (!std::ranges::is_permutation(letters_of(from), letters) ||
        parse_layout(from, letters).rank() != std::ssize(shape)) {
      return std::nullopt;
    }
    Arrangement want = Arrangement::between(from, layout, shape);
    if (want.from == have.from) want.sizes = have.sizes;
    return want;
  }

  void follow_neighbours(const Node& node, const std::vector<std::string>* request) {
    std::optional<Arrangement> leader;
    if (request != nullptr) leader = requested_arrangement(node, request->front());
    if (!leader) leader = leading_arrangement(node);
    if (!leader || (leader->from == leader->to && leader->letters.empty())) return keep(node);
    std::optional<Rearranged> parts = follow(old_, node, *leader);
    if (!parts && leader->to.is_blocked()) {
      leader->to = Layout::in_order(leader->to.order());
      parts = follow(old_, node, *leader);
    }
    return parts ? rebuild(node, *parts) : keep(node);
  }

  void convolve(const Node& node, const std::vector<std::string>* request) {
    std::optional<std::vector<std::string>> layouts;
    if (chooses_) layouts = native_layouts(node);
    if (request != nullptr) layouts = *request;
    if (!layouts) layouts = {node.attrs.text("data_layout"), node.attrs.text("kernel_layout")};
    rebuild(node, rearrange_convolution(old_, node, *layouts));
  }

  void transpose(const Node& node) {
    const Stored have = stored(node.inputs[0]);
    Layout layout;
    for (const std::int64_t axis : node.attrs.integers("perm"))
      layout.axes.push_back(have.from.axes[axis]);
    define(node.outputs[0], {have.held_as(layout), have.value});
  }

  void transform(const Node& node) {
    const std::string& source = node.attrs.text("src_layout");
    const Arrangement change =
        Arrangement::between(source, node.attrs.text("dst_layout"), old_[node.inputs[0]].shape,
                             node.attrs.exprs("sizes"), letters_of(source));
    const Stored have = stored_as(node.inputs[0], change);
    define(node.outputs[0], {have.held_as(change.to), have.value});
  }

  /// Runs of axes keep their order in memory. Only a run that is scattered is brought together.
  void reshape(const Node& node) {
    Arrangement operand = stored(node.inputs[0]);
    if (operand.from == operand.to || operand.from.is_blocked()) return keep(node);
    const auto innermost = [&](const Run& run) {
      int position = -1;
      for (const std::int64_t axis : run.from)
        position = std::max(position, operand.to.position(axis));
      return position;
    };
    Arrangement result = Arrangement::natural(old_[node.outputs[0]].shape);
    std::vector<Run> runs = matching_runs(operand.sizes, result.sizes);
    std::ranges::stable_sort(runs, {}, innermost);
    Run all;
    for (const Run& run : runs) {
      all.from.insert(all.from.end(), run.from.begin(), run.from.end());
      all.to.insert(all.to.end(), run.to.begin(), run.to.end());
    }
    operand.to = Layout::in_order(all.from);
    result.to = Layout::in_order(all.to);
    define(node.outputs[0], {result, r_.reshape(arranged(node.inputs[0], operand),
                                                result.to.stored_shape(result.sizes))});
  }

  void place(const Node& node) {
    const std::vector<std::string>* request = find_request(requests_, old_, node);
    if (has_kernel_layout(node)) return convolve(node, request);
    if (node.is("transpose")) return transpose(node);
    if (node.is("layout_transform")) return transform(node);
    if (node.is("reshape")) return reshape(node);
    // Moving some of the parts costs less than moving the whole back, as a cache would be.
    if (node.is("concat") && old_.is_output(node.outputs[0])) return keep(node);
    return node.op->follows_layout ? follow_neighbours(node, request) : keep(node);
  }

  Rewriter r_;
  const Graph& old_;
  const LayoutRequests& requests_;
  bool chooses_;
  std::vector<bool> foldable_;
  std::map<ValueId, Stored> stored_;  ///< Any other value lies as it did, and has no letters.
  std::map<std::tuple<ValueId, Layout, Layout, std::string>, ValueId> transformed_;
};

}  // namespace

Graph request_layouts(const Graph& graph, const LayoutRequests& requests) {
  return LayoutChooser(graph, requests, false).run();
}

Graph choose_layouts(const Graph& graph, const LayoutRequests& requests) {
  return LayoutChooser(graph, requests, true).run();
}

}  // namespace tw
