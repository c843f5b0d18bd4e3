// Tree ensembles, in the form of opsets 1 and 3 and in that of opset 5.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "import/onnx/operators/ml/common.h"
#include "ops/forest.h"
#include "support/text.h"

namespace tw::onnx::ml {
namespace {

struct Mode {
  std::string_view name;
  std::array<bool, 4> holds;  ///< By `Forest::Outcome`.
};

/// In the order in which opset 5 numbers them. The next number is for membership in a set.
constexpr auto modes = std::to_array<Mode>({
    {"BRANCH_LEQ", {false, false, true, true}},
    {"BRANCH_LT", {false, false, true, false}},
    {"BRANCH_GTE", {false, true, false, true}},
    {"BRANCH_GT", {false, true, false, false}},
    {"BRANCH_EQ", {false, false, false, true}},
    {"BRANCH_NEQ", {true, true, true, false}},
});

/// A branch as a file gives it.
struct Test {
  std::int64_t column, if_true, if_false;
  bool missing_is_true;

  Forest::Branch comparing(const Mode& mode, double threshold) const {
    Forest::Branch branch{column, std::isnan(threshold) ? 0 : threshold};
    for (int outcome = 0; outcome < std::ssize(branch.next); ++outcome) {
      const bool holds = mode.holds[std::isnan(threshold) ? Forest::Missing : outcome];
      branch.next[outcome] = holds ? if_true : if_false;
    }
    if (missing_is_true) branch.next[Forest::Missing] = if_true;
    return branch;
  }

  /// The first step of a binary search among sorted members. Its others are added to the forest.
  Forest::Branch searching(std::span<const double> members, Forest& forest) const {
    if (members.empty()) return comparing(modes[0], NAN);
    const auto rest = [&](std::span<const double> others) -> std::int64_t {
      if (others.empty()) return if_false;
      const Forest::Branch branch = searching(others, forest);
      forest.branches.push_back(branch);
      return std::ssize(forest.branches) - 1;
    };
    const std::size_t middle = members.size() / 2;
    return {column,
            members[middle],
            {missing_is_true ? if_true : if_false, rest(members.subspan(middle + 1)),
             rest(members.first(middle)), if_true}};
  }
};

template <class List>
List of_length(List list, std::string_view name, std::size_t length) {
  if (list.size() == length) return list;
  throw InvalidModel(
      fmt::format("\"{}\" has {} values, but {} are expected", name, list.size(), length));
}

Ints integers(Call& call, const std::string& name, std::size_t length) {
  return of_length(call.integers(name), name, length);
}

/// From opset 3 on, each list of floats may be a tensor of doubles instead.
Reals reals(Call& call, const std::string& name) {
  const Reals floats = call.reals(name);
  return call.has(name + "_as_tensor") ? reals_of(call.tensor(name + "_as_tensor")) : floats;
}

Ints missing_flags(Call& call, std::size_t length) {
  Ints flags = call.integers("nodes_missing_value_tracks_true");
  flags.resize(length);
  return flags;
}

/// The nodes of opsets 1 and 3, which are named by their tree and a number within it.
class NodeNames {
 public:
  void add(std::int64_t tree, std::int64_t id, std::int64_t node) {
    if (!nodes_.try_emplace({tree, id}, node).second)
      throw InvalidModel(fmt::format("tree {} has the node {} twice", tree, id));
  }

  std::int64_t operator()(std::int64_t tree, std::int64_t id) const {
    if (const auto found = nodes_.find({tree, id}); found != nodes_.end()) return found->second;
    throw InvalidModel(fmt::format("tree {} has no node {}", tree, id));
  }

 private:
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> nodes_;
};

/// `prefix` starts the names of the attributes that hold the votes.
void read_votes(Call& call, const std::string& prefix, const NodeNames& names, Forest& forest) {
  const Ints targets = call.integers(prefix + "_ids");
  const Ints trees = integers(call, prefix + "_treeids", targets.size());
  const Ints ids = integers(call, prefix + "_nodeids", targets.size());
  const Reals weights =
      of_length(reals(call, prefix + "_weights"), prefix + "_weights", targets.size());
  for (std::size_t i = 0; i < targets.size(); ++i) {
    // Old exporters also give weights to branches.
    const std::int64_t node = names(trees[i], ids[i]);
    if (node >= 0) continue;
    // Of a lone target's votes ONNX Runtime counts the first, and skl2onnx repeats some.
    std::vector<Forest::Vote>& votes = forest.leaves[~node];
    if (forest.targets > 1 || votes.empty()) votes.push_back({targets[i], weights[i]});
  }
}

Forest read_named_nodes(Call& call, const std::string& prefix, std::int64_t targets) {
  const Ints trees = call.integers("nodes_treeids");
  const std::size_t count = trees.size();
  const Ints ids = integers(call, "nodes_nodeids", count);
  const Names kinds = of_length(call.texts("nodes_modes"), "nodes_modes", count);
  const Ints columns = integers(call, "nodes_featureids", count);
  const Ints if_true = integers(call, "nodes_truenodeids", count);
  const Ints if_false = integers(call, "nodes_falsenodeids", count);
  const Reals thresholds = of_length(reals(call, "nodes_values"), "nodes_values", count);
  const Ints missing = missing_flags(call, count);
  call.ignore("nodes_hitrates");
  call.ignore("nodes_hitrates_as_tensor");

  Forest forest{.targets = targets};
  NodeNames names;
  std::set<std::int64_t> begun;
  std::int64_t branches = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const std::int64_t node = kinds[i] == "LEAF" ? ~std::ssize(forest.leaves) : branches++;
    if (node < 0) forest.leaves.emplace_back();
    names.add(trees[i], ids[i], node);
    if (begun.insert(trees[i]).second) forest.roots.push_back(node);
  }
  for (std::size_t i = 0; i < count; ++i) {
    if (kinds[i] == "LEAF") continue;
    const auto* mode = std::ranges::find(modes, kinds[i], &Mode::name);
    if (mode == modes.end()) throw InvalidModel("there is no mode " + quote(kinds[i]));
    const Test test{columns[i], names(trees[i], if_true[i]), names(trees[i], if_false[i]),
                    missing[i] != 0};
    forest.branches.push_back(test.comparing(*mode, thresholds[i]));
  }
  read_votes(call, prefix, names, forest);
  return forest;
}

/// Where each branch of opset 5 leads on one `side`.
Ints read_successors(Call& call, const std::string& side, std::size_t count) {
  Ints nodes = integers(call, "nodes_" + side + "nodeids", count);
  const Ints are_leaves = integers(call, "nodes_" + side + "leafs", count);
  for (std::size_t i = 0; i < count; ++i) {
    if (nodes[i] < 0 || (are_leaves[i] == 0 && std::cmp_greater_equal(nodes[i], count)))
      throw InvalidModel(fmt::format("there is no node {}", nodes[i]));
    if (are_leaves[i] != 0) nodes[i] = ~nodes[i];
  }
  return nodes;
}

Forest read_numbered_nodes(Call& call) {
  const Ints columns = call.integers("nodes_featureids");
  const std::size_t count = columns.size();
  const Ints kinds = of_length(integers_of(call.tensor("nodes_modes")), "nodes_modes", count);
  const Reals thresholds = of_length(reals_of(call.tensor("nodes_splits")), "nodes_splits", count);
  const Ints if_true = read_successors(call, "true", count);
  const Ints if_false = read_successors(call, "false", count);
  const Ints missing = missing_flags(call, count);
  Reals members;  // A NaN ends each set.
  if (call.has("membership_values")) members = reals_of(call.tensor("membership_values"));
  call.ignore("nodes_hitrates");

  Forest forest{.roots = call.integers("tree_roots"), .targets = call.positive("n_targets")};
  forest.branches.resize(count);
  auto set = members.begin();
  for (std::size_t i = 0; i < count; ++i) {
    const Test test{columns[i], if_true[i], if_false[i], missing[i] != 0};
    if (kinds[i] < 0 || kinds[i] > std::ssize(modes))
      throw InvalidModel(fmt::format("there is no mode {}", kinds[i]));
    if (kinds[i] < std::ssize(modes)) {
      forest.branches[i] = test.comparing(modes[kinds[i]], thresholds[i]);
      continue;
    }
    const auto end = std::find_if(set, members.end(), [](double x) { return std::isnan(x); });
    std::sort(set, end);
    const Forest::Branch first = test.searching({set, end}, forest);
    forest.branches[i] = first;
    set = end == members.end() ? end : end + 1;
  }
  const Ints targets = call.integers("leaf_targetids");
  const Reals weights =
      of_length(reals_of(call.tensor("leaf_weights")), "leaf_weights", targets.size());
  for (std::size_t i = 0; i < targets.size(); ++i)
    forest.leaves.push_back({{targets[i], weights[i]}});
  return forest;
}

/// Doubles are compared as doubles, and all else as floats.
Term compared_rows(Call& call) {
  const bool doubles =
      call.input(0).dtype() == DType::Float64 || call.has("nodes_values_as_tensor");
  return rows_of(call, doubles ? DType::Float64 : DType::Float32);
}

Term aggregate(const Term& x, const Forest& forest, std::string_view function) {
  const std::string kind = function == "MIN" ? "min" : function == "MAX" ? "max" : "sum";
  const Term totals = tally_votes(x, forest, kind).totals;
  return function == "AVERAGE" ? totals / std::ssize(forest.roots) : totals;
}

template <std::size_t size>
std::string_view numbered(Call& call, std::string_view name, std::int64_t fallback,
                          const std::array<std::string_view, size>& choices) {
  const std::int64_t number = call.integer(name, fallback);
  if (number >= 0 && number < std::ssize(choices)) return choices[number];
  throw InvalidModel(fmt::format("\"{}\" is {}, which is not in [0, {})", name, number, size));
}

Terms tree_ensemble(Call& call) {
  const Term scores =
      aggregate(compared_rows(call), read_numbered_nodes(call),
                numbered<4>(call, "aggregate_function", 1, {"AVERAGE", "SUM", "MIN", "MAX"}));
  const std::string_view transform = numbered<5>(
      call, "post_transform", 0, {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
  return {cast(call.input(0).dtype(), transformed(scores, transform))};
}

Terms tree_regressor(Call& call) {
  const Forest forest = read_named_nodes(call, "target", call.positive("n_targets", 1));
  Term scores = aggregate(compared_rows(call), forest,
                          call.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"}));
  if (const Reals base = reals(call, "base_values"); !base.empty())
    scores = scores + table(call.composer, scores.dtype(), base, {forest.targets}, "base_values");
  return {transformed(cast(DType::Float32, scores), transform_of(call))};
}

/// Exporters mostly give the score of the second class as votes for the first, and none for the
/// other. That score is taken for a probability unless some weight is negative.
Terms two_classes(const Tally& tally, const Forest& forest, const Ints& labels, Reals base,
                  std::string_view transform) {
  std::set<std::int64_t> targets;
  bool has_negative = false;
  for (const std::vector<Forest::Vote>& leaf : forest.leaves) {
    for (const Forest::Vote& vote : leaf) {
      targets.insert(vote.target);
      has_negative = has_negative || vote.weight < 0;
    }
  }
  const bool is_probability = targets.size() == 1 && !has_negative;
  const bool has_two_bases = base.size() == 2;
  base.resize(2);
  const Term has_second = slice(tally.voted, 1, 1, 1);
  const Term votes = slice(tally.totals, 1, 0, 1);
  const Term second =
      has_two_bases ? where(has_second, votes + base[1], 0) : slice(tally.totals, 1, 1, 1);
  const Term first =
      where(slice(tally.voted, 1, 0, 1),
            has_two_bases ? where(has_second, -second, votes + base[0]) : votes + base[0], 0);
  const Term label = label_by(where(has_second, second, first) > (is_probability ? 0.5 : 0.0),
                              targets.size() == 1 ? labels : Ints{0, 1});
  const Term pair = transformed(cast(DType::Float32, concat({first, second}, 1)), transform);
  if (has_two_bases) return {label, pair};
  const bool complements = is_probability && transform != "LOGISTIC";
  const Term single = both_classes(cast(DType::Float32, first), transform,
                                   complements ? Opposite::Complement : Opposite::Negative);
  return {label, targets.contains(1) ? where(has_second, pair, single) : single};
}

Terms tree_classifier(Call& call) {
  const Ints labels = class_labels(call, "classlabels_int64s");
  const Forest forest = read_named_nodes(call, "class", std::ssize(labels));
  const Tally tally = tally_votes(compared_rows(call), forest, "sum");
  const std::string transform = transform_of(call);
  const Reals base = reals(call, "base_values");
  if (labels.size() == 2 && base.size() <= 2)
    return two_classes(tally, forest, labels, base, transform);
  Term scores = tally.totals;
  if (!base.empty())
    scores = scores + table(call.composer, scores.dtype(), base, {forest.targets}, "base_values");
  return {label_of_best(base.empty() ? where(tally.voted, scores, -HUGE_VAL) : scores, labels),
          transformed(cast(DType::Float32, scores), transform)};
}

}  // namespace

Operators tree_operators() {
  return {
      {"ai.onnx.ml.TreeEnsemble", tree_ensemble},
      {"ai.onnx.ml.TreeEnsembleClassifier", tree_classifier, "The labels are integers."},
      {"ai.onnx.ml.TreeEnsembleRegressor", tree_regressor},
  };
}

}  // namespace tw::onnx::ml
