// With stride s, the outputs whose position is p modulo s use only every s-th tap, from p on. So a
// transposed convolution is an ordinary one with s times the channels, and then an interleaving.
#include <algorithm>

#include "ir/simplify.h"
#include "ops/lists.h"
#include "passes/arrangement.h"
#include "passes/layouts.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tw {
namespace {

constexpr std::string_view suffix = "_transpose";

bool is_transposed(const Node& node) {
  return has_kernel_layout(node) && node.op->name.ends_with(suffix);
}

struct Axis {
  std::int64_t kernel, stride, dilation;
  Expr before, after;

  std::int64_t taps() const { return (kernel + stride - 1) / stride; }
  std::int64_t full_padding() const { return (taps() - 1) * dilation; }

  /// How many positions of the ordinary convolution cropping would remove whole.
  std::int64_t skipped(const Expr& crop) const {
    return std::clamp<std::int64_t>(as_integer(crop).value_or(0) / stride, 0, full_padding());
  }
};

class Expansion {
 public:
  Expansion(Rewriter& r, const Node& node)
      : r_(r),
        node_(node),
        groups_(node.attrs.integer("groups")),
        kernel_(r.old[node.inputs[1]].shape) {
    const auto entry = [](const auto& list, std::size_t axis, int fallback) {
      return list.empty() ? fallback : list[axis];
    };
    for (std::size_t axis = 0; axis + 2 < kernel_.size(); ++axis) {
      axes_.push_back({as_integer(kernel_[axis + 2]).value_or(0),
                       entry(node.attrs.integers("strides"), axis, 1),
                       entry(node.attrs.integers("dilations"), axis, 1),
                       entry(node.attrs.exprs("pads_before"), axis, 0),
                       entry(node.attrs.exprs("pads_after"), axis, 0)});
    }
  }

  /// A stride far beyond the kernel would multiply mostly by zeros.
  bool applies() const {
    return std::ranges::all_of(axes_, [](const Axis& axis) {
      return axis.stride <= 2 * axis.kernel && (axis.stride == 1 || axis.dilation == 1);
    });
  }

  ValueId build() {
    Ints dilations;
    Exprs before;
    Exprs after;
    for (const Axis& axis : axes_) {
      dilations.push_back(axis.dilation);
      before.push_back(axis.full_padding() - axis.skipped(axis.before));
      // Skipping at both ends must leave the kernel room, whatever the size of the input.
      after.push_back(
          axis.full_padding() -
          std::min(axis.skipped(axis.after), axis.full_padding() - axis.skipped(axis.before)));
    }
    std::vector<ValueId> operands = r_.operands(node_);
    operands[1] = weights();
    const std::string& name = node_.op->name;
    const ValueId phases = r_.add(name.substr(0, name.size() - suffix.size()), operands,
                                  {{"dilations", dilations},
                                   {"pads_before", before},
                                   {"pads_after", after},
                                   {"groups", groups_}});
    return move_channels(crop(interleave(move_channels(phases, 1, rank() + 1))), rank() + 1, 1);
  }

 private:
  int rank() const { return static_cast<int>(axes_.size()); }
  Shape shape(ValueId value) const { return r_.graph[value].shape; }
  ValueId transpose(ValueId value, const Ints& perm) {
    return r_.add("transpose", {value}, {{"perm", perm}});
  }

  ValueId move_channels(ValueId value, int from, int to) {
    Ints perm;
    for (int axis = 0; axis < rank() + 2; ++axis) {
      if (axis != from) perm.push_back(axis);
    }
    perm.insert(perm.begin() + to, from);
    return transpose(value, perm);
  }

  ValueId pad(ValueId value, const Exprs& before, const Exprs& after) {
    const Array zero(r_.graph[value].dtype, {});
    std::fill_n(zero.data(), zero.bytes(), std::byte{0});
    return r_.add("pad", {value, r_.graph.add_constant(zero)},
                  {{"before", before}, {"after", after}});
  }

  /// From [G * C, M, taps * stride...] to [G * stride... * M, C, taps...], with the taps reversed.
  ValueId weights() {
    Exprs extra = {0, 0};
    Shape split = {groups_, kernel_[0] / groups_, kernel_[1]};
    Exprs starts(3, 0);
    Ints steps(3, 1);
    Ints perm = {0};
    Shape result = {groups_ * kernel_[1], split[1]};
    for (const Axis& axis : axes_) {
      extra.push_back(axis.taps() * axis.stride - axis.kernel);
      split = joined(split, {axis.taps(), axis.stride});
      starts = joined(starts, {axis.taps() - 1, 0});
      steps.insert(steps.end(), {-1, 1});
      perm.push_back(std::ssize(split) - 1);
      result[0] = result[0] * axis.stride;
      result.push_back(axis.taps());
    }
    perm.insert(perm.end(), {2, 1});
    for (int axis = 0; axis < rank(); ++axis) perm.push_back(3 + 2 * axis);
    const ValueId padded =
        r_.reshape(pad(r_[node_.inputs[1]], Exprs(extra.size(), 0), extra), split);
    const ValueId reversed =
        r_.add("slice", {padded}, {{"starts", starts}, {"shape", split}, {"steps", steps}});
    return r_.reshape(transpose(reversed, perm), result);
  }

  /// From [N, positions..., G * stride... * M] to [N, positions * stride..., G * M].
  ValueId interleave(ValueId phases) {
    Shape split = replaced(shape(phases), rank() + 1, groups_);
    Shape result = replaced(split, rank() + 1, groups_ * kernel_[1]);
    Ints perm = {0};
    for (int axis = 0; axis < rank(); ++axis) {
      perm.insert(perm.end(), {1 + axis, std::ssize(split)});
      split.push_back(axes_[axis].stride);
      result[1 + axis] = result[1 + axis] * axes_[axis].stride;
    }
    perm.insert(perm.end(), {rank() + 1, std::ssize(split)});
    return r_.reshape(transpose(r_.reshape(phases, joined(split, {kernel_[1]})), perm), result);
  }

  ValueId crop(ValueId whole) {
    const Shape wanted = r_.old[node_.outputs[0]].shape;
    Exprs starts(rank() + 2, 0);
    Exprs ends(rank() + 2, 0);
    Shape sizes = joined(joined({wanted[0]}, part(wanted, 2)), {wanted[1]});
    bool inside = true;
    for (int axis = 0; axis < rank(); ++axis) {
      starts[1 + axis] =
          axes_[axis].before - axes_[axis].skipped(axes_[axis].before) * axes_[axis].stride;
      ends[1 + axis] = starts[1 + axis] + sizes[1 + axis] - shape(whole)[1 + axis];
      inside = inside && can_prove((starts[1 + axis] >= 0) & (ends[1 + axis] <= 0));
    }
    if (inside)
      return r_.add("slice", {whole},
                    {{"starts", starts}, {"shape", sizes}, {"steps", Ints(rank() + 2, 1)}});
    for (Expr& start : starts) start = -start;
    return pad(whole, starts, ends);
  }

  Rewriter& r_;
  const Node& node_;
  std::int64_t groups_;
  Shape kernel_;
  std::vector<Axis> axes_;
};

}  // namespace

Graph expand_transposed_convolutions(const Graph& graph) {
  LayoutRequests standard;
  for (const Node& node : graph.nodes()) {
    if (!is_transposed(node)) continue;
    const Attrs usual = complete_attrs(*node.op, {});
    if (node.attrs.text("data_layout") != usual.text("data_layout") ||
        node.attrs.text("kernel_layout") != usual.text("kernel_layout")) {
      standard[node.op->name] = {usual.text("data_layout"), usual.text("kernel_layout")};
    }
  }
  return rewrite(standard.empty() ? graph : request_layouts(graph, standard),
                 [](Rewriter& r, const Node& node) -> std::optional<ValueId> {
                   if (!is_transposed(node)) return std::nullopt;
                   Expansion expansion(r, node);
                   return expansion.applies() ? std::optional(expansion.build()) : std::nullopt;
                 });
}

}  // namespace tw
