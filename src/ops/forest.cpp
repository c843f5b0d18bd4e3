// A forest is three tables, so its code is the same whatever its size and shape.
//
// A step down a tree is a load whose address a comparison gives, with no branch to mispredict.
// Several walks advance together, so that each fills the time in which the others wait for their
// loads. A leaf leads to itself, which lets those that have arrived keep step with the rest.
#include "ops/forest.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "ir/scalar.h"
#include "ops/family.h"
#include "ops/ranking.h"
#include "tilewright/builder.h"

namespace tw {
namespace {

/// Walks that advance together. More would not fit in the registers.
constexpr std::int64_t lanes = 8;

/// A task takes its rows through one tree at a time, which stays in the cache meanwhile.
constexpr std::int64_t max_task_rows = 512;
constexpr std::int64_t wanted_tasks = 16;

/// The words of a node. A leaf has the number of its row of weights in place of a threshold.
enum Word : std::uint8_t { Threshold, Column, Next, Words = Next + 4 };

constexpr std::int64_t max_table_size = std::int64_t{1} << 30;

DType word_type(DType real) { return real == DType::Float64 ? DType::Int64 : DType::Int32; }

/// The operands are the rows, the nodes, the roots, the weights of each leaf, and the target of the
/// first of them. Nodes name each other by their offsets from `origin`, below which the leaves lie.
/// Leaf 0 holds the identity, and fills up the roots to a multiple of `lanes`.
class Walker {
 public:
  explicit Walker(const OpCall& call)
      : x_(call.inputs[0]),
        nodes_(call.inputs[1]),
        roots_(call.inputs[2]),
        weights_(call.inputs[3]),
        firsts_(call.inputs[4]),
        attrs_(call.attrs),
        task_rows_(min((x_.shape()[0] / (wanted_tasks * lanes) + 1) * lanes, max_task_rows)),
        builder_({ceil_div(x_.shape()[0], task_rows_)}),
        totals_(builder_.output({x_.shape()[0], attrs_.integer("targets")}, x_.dtype(), "totals")) {
  }

  Tensors define() {
    const Expr first = builder_.let(builder_.axes()[0] * task_rows_);
    const Expr rows = builder_.let(min(x_.shape()[0] - first, task_rows_));
    independent_loop(builder_, rows, [&](const Expr& row) {
      builder_.loop(totals_.shape()[1], [&](const Expr& target) {
        builder_.store(totals_, {first + row, target}, weights_(0, 0));
      });
    });
    // The lanes are rows while there are enough, and then trees. Either way a row's votes are
    // taken in the order of the trees.
    builder_.loop(attrs_.integer("trees"), [&](const Expr& tree) {
      independent_loop(builder_, rows / lanes, [&](const Expr& group) {
        walk([&](int lane) { return Start{first + group * lanes + lane, tree}; });
      });
    });
    independent_loop(builder_, rows % lanes, [&](const Expr& row) {
      builder_.loop(roots_.shape()[0] / lanes, [&](const Expr& group) {
        walk([&](int lane) { return Start{first + rows - 1 - row, group * lanes + lane}; });
      });
    });
    return builder_.finish();
  }

 private:
  struct Start {
    Expr row, tree;
  };

  Expr word(const Expr& node, const Expr& which) const {
    return nodes_(node + attrs_.integer("origin") + which);
  }

  Expr step(const Expr& node, const Expr& row) const {
    const Expr element = x_(row, cast(DType::Int64, word(node, Expr(int{Column}))));
    const Expr threshold = bitcast(x_.dtype(), word(node, Expr(int{Threshold})));
    const Expr outcome =
        cast(DType::Int64, element >= threshold) + 2 * cast(DType::Int64, element <= threshold);
    return cast(DType::Int64, word(node, outcome + int{Next}));
  }

  void count(const Expr& node, const Expr& row) {
    const Expr leaf = builder_.let(cast(DType::Int64, word(node, Expr(int{Threshold}))));
    const Expr& width = weights_.shape()[1];
    const Expr first =
        same(width, totals_.shape()[1]) ? Expr(0) : builder_.let(cast(DType::Int64, firsts_(leaf)));
    const std::string& kind = attrs_.text("kind");
    independent_loop(builder_, width, [&](const Expr& i) {
      const Expr total = totals_(row, first + i);
      const Expr vote = weights_(leaf, i);
      builder_.store(totals_, {row, first + i},
                     kind == "sum"   ? total + vote
                     : kind == "min" ? min(total, vote)
                                     : max(total, vote));
    });
  }

  void walk(const std::function<Start(int)>& start) {
    const Tensor at = builder_.local({lanes}, DType::Int64, "at");
    Expr common_bits = -1;
    for (int lane = 0; lane < lanes; ++lane) {
      builder_.store(at, {lane}, cast(DType::Int64, roots_(start(lane).tree)));
      common_bits = common_bits & at(lane);
    }
    builder_.loop_while(common_bits >= 0, [&] {
      for (int lane = 0; lane < lanes; ++lane)
        builder_.store(at, {lane}, step(at(lane), start(lane).row));
    });
    for (int lane = 0; lane < lanes; ++lane) count(at(lane), start(lane).row);
  }

  Tensor x_, nodes_, roots_, weights_, firsts_;
  const Attrs& attrs_;
  Expr task_rows_;
  te::Builder builder_;
  Tensor totals_;
};

/// It trusts its tables, so it is not among the operators that users apply.
const OpRef& forest_op() {
  static const OpRef op = std::make_shared<Op>(Op{
      "forest", {{"kind", "sum"}, {"trees", 0}, {"targets", 1}, {"origin", 0}}, [](OpCall& call) {
        return Walker(call).define();
      }});
  return op;
}

/// Takes away the branches to which none leads, until only cycles could remain.
void expect_well_formed(const Forest& forest) {
  const auto branches = std::ssize(forest.branches);
  Ints parents(branches);
  const auto expect_node = [&](std::int64_t node) {
    if (node >= branches || ~node >= std::ssize(forest.leaves))
      throw InvalidModel("a tree leads to a node that does not exist");
  };
  std::ranges::for_each(forest.roots, expect_node);
  for (const Forest::Branch& branch : forest.branches) {
    if (branch.column < 0 || branch.column >= max_table_size)
      throw InvalidModel(fmt::format("a branch tests the feature {}", branch.column));
    for (const std::int64_t next : branch.next) {
      expect_node(next);
      if (next >= 0) ++parents[next];
    }
  }
  Ints free;
  for (std::int64_t i = 0; i < branches; ++i) {
    if (parents[i] == 0) free.push_back(i);
  }
  for (std::size_t done = 0; done < free.size(); ++done) {
    for (const std::int64_t next : forest.branches[free[done]].next) {
      if (next >= 0 && --parents[next] == 0) free.push_back(next);
    }
  }
  if (std::ssize(free) < branches) throw InvalidModel("the branches of a tree form a cycle");
}

Array new_table(DType type, const Ints& shape) {
  double size = 1;
  for (const std::int64_t extent : shape) size *= static_cast<double>(extent);
  if (size > max_table_size) throw Unsupported("a table of the trees has over 2^30 entries");
  return {type, shape};
}

void put(const Array& table, std::int64_t position, Scalar value) {
  write_scalar(table.dtype(), table.data(), position, value);
}

/// What leaves a total as it is. No sum of votes is -0, so the totals show where there were none.
double identity_of(const std::string& kind) {
  return kind == "sum" ? -0.0 : kind == "min" ? HUGE_VAL : -HUGE_VAL;
}

/// The distinct leaves. Each has weights for a run of targets, which is as long as any leaf needs:
/// one for boosted trees, and all the classes for a random forest.
struct Leaves {
  Ints numbers;  ///< For each leaf of the forest.
  Array weights, firsts;

  Leaves(const Forest& forest, DType type, const std::string& kind) {
    using Votes = std::vector<std::pair<std::int64_t, std::int64_t>>;  // The weights as bits.
    std::map<Votes, std::int64_t> distinct{{{}, 0}};
    std::int64_t width = 1;
    for (const std::vector<Forest::Vote>& leaf : forest.leaves) {
      Votes votes;
      for (const auto& [target, weight] : leaf) {
        if (target < 0 || target >= forest.targets) {
          throw InvalidModel(fmt::format("a leaf votes for the target {}, but there are {}", target,
                                         forest.targets));
        }
        votes.emplace_back(target, std::bit_cast<std::int64_t>(weight == 0 ? 0.0 : weight));
      }
      std::ranges::sort(votes);
      if (!votes.empty()) width = std::max(width, votes.back().first - votes[0].first + 1);
      numbers.push_back(distinct.try_emplace(std::move(votes), distinct.size()).first->second);
    }
    weights = new_table(type, {std::ssize(distinct), width});
    firsts = new_table(DType::Int32, {std::ssize(distinct)});
    for (const auto& [votes, number] : distinct) {
      const std::int64_t first =
          votes.empty() ? 0 : std::min(votes[0].first, forest.targets - width);
      Reals row(width, identity_of(kind));
      for (const auto& [target, bits] : votes) {
        double& total = row[target - first];
        const auto vote = std::bit_cast<double>(bits);
        total = kind == "sum"   ? total + vote
                : kind == "min" ? std::min(total, vote)
                                : std::max(total, vote);
      }
      put(firsts, number, {first});
      for (std::int64_t i = 0; i < width; ++i) put(weights, number * width + i, {.real = row[i]});
    }
  }

  std::int64_t count() const { return firsts.size(); }

  /// How the tables name a node of the forest.
  std::int64_t offset(std::int64_t node) const {
    return (node >= 0 ? node : numbers[~node] - count()) * Words;
  }
};

std::int64_t bits_of(DType type, double value) {
  return type == DType::Float64 ? std::bit_cast<std::int64_t>(value)
                                : std::bit_cast<std::int32_t>(static_cast<float>(value));
}

Array node_table(const Forest& forest, const Leaves& leaves, DType type) {
  Array table =
      new_table(word_type(type), {(leaves.count() + std::ssize(forest.branches)) * Words});
  std::int64_t position = 0;
  const auto append = [&](std::int64_t word) { put(table, position++, {word}); };
  for (std::int64_t leaf = 0; leaf < leaves.count(); ++leaf) {
    append(leaf);
    append(0);
    for (int word = Next; word < Words; ++word) append((leaf - leaves.count()) * Words);
  }
  for (const Forest::Branch& branch : forest.branches) {
    append(bits_of(type, branch.threshold));
    append(branch.column);
    for (const std::int64_t next : branch.next) append(leaves.offset(next));
  }
  return table;
}

Array root_table(const Forest& forest, const Leaves& leaves) {
  const auto trees = std::ssize(forest.roots);
  Array table = new_table(DType::Int32, {(trees + lanes - 1) / lanes * lanes});
  for (std::int64_t i = 0; i < table.size(); ++i)
    put(table, i, {i < trees ? leaves.offset(forest.roots[i]) : -leaves.count() * Words});
  return table;
}

}  // namespace

Tally tally_votes(const Term& x, const Forest& forest, const std::string& kind) {
  if (forest.roots.empty()) throw InvalidModel("there is no tree");
  expect_well_formed(forest);
  Composer& composer = x.composer();
  if (!forest.branches.empty()) {
    const std::int64_t last = std::ranges::max(forest.branches, {}, &Forest::Branch::column).column;
    composer.require(x.size(1) > last, "a branch tests the feature {}, but the input has only {}",
                     {last, x.size(1)});
  }
  const DType type = x.dtype();
  const Leaves leaves(forest, type, kind);
  const Term totals =
      composer.apply(forest_op(),
                     {x, composer.constant(node_table(forest, leaves, type)),
                      composer.constant(root_table(forest, leaves)),
                      composer.constant(leaves.weights), composer.constant(leaves.firsts)},
                     {{"kind", kind},
                      {"trees", std::ssize(forest.roots)},
                      {"targets", forest.targets},
                      {"origin", leaves.count() * Words}})[0];
  const Term voted = not_equal(elementwise("bitcast", {totals}, {{"dtype", word_type(type)}}),
                               bits_of(type, identity_of(kind)));
  return {where(voted, totals, 0), voted};
}

}  // namespace tw
