// What the simplifier and the bounds say of random index arithmetic, against its values.
#include <gtest/gtest.h>

#include "common/dice.h"
#include "ir/interpreter.h"
#include "ir/interval.h"
#include "ir/simplifier.h"
#include "ir/simplify.h"

namespace tw::testing {
namespace {

constexpr int cases = 1500;
constexpr int points = 24;

/// A symbolic size, an integer of either sign, and loops inside them.
class World {
 public:
  explicit World(int seed) : dice(seed) {
    for (const char* name : {"i", "j"}) {
      const std::int64_t number = dice.between(1, 9);
      const Expr outer = loops.empty() ? size_ : loops.back().first;
      loops.emplace_back(size_variable(name),
                         dice.pick<Expr>({number, number, outer + 1, min(outer, number) + 1}));
      facts.enter_loop(loops.back().first, loops.back().second);
    }
  }

  Expr index(int depth) {
    if (depth == 0) {
      return dice.pick<Expr>({loops[0].first, loops[0].first, loops[1].first, loops[1].first, size_,
                              number_, dice.between(-4, 12)});
    }
    const Expr a = index(depth - 1);
    if (dice.percent(8)) {
      const Expr test = condition(depth - 1);
      return select(test, a, index(0));
    }
    const Kind kind = dice.pick({Kind::Add, Kind::Add, Kind::Add, Kind::Sub, Kind::Mul, Kind::Mul,
                                 Kind::Div, Kind::Div, Kind::Mod, Kind::Min, Kind::Max});
    const bool scales = kind >= Kind::Mul && kind <= Kind::Mod && dice.percent(80);
    return binary(kind, a,
                  scales ? dice.pick({-2, 0, 2, 2, 3, 4, 4, 6, 8})
                         : index(static_cast<int>(dice.between(0, depth - 1))));
  }

  Expr condition(int depth) {
    const Expr a = index(depth);
    const Expr b = index(depth / 2);
    return binary(dice.pick({Kind::Lt, Kind::Lt, Kind::Le, Kind::Eq, Kind::Ne}), a, b);
  }

  void move_to_random_point() {
    interpreter_.bind(size_, {dice.between(0, 9)});
    interpreter_.bind(number_, {dice.between(-9, 9)});
    for (const auto& [variable, extent] : loops)
      interpreter_.bind(variable, {dice.between(0, value(extent) - 1)});
  }

  std::int64_t value(const Expr& expr) { return interpreter_.evaluate(expr).integer; }

  Dice dice;
  Facts facts;
  std::vector<std::pair<Expr, Expr>> loops;

 private:
  Expr size_ = size_variable("n");
  Expr number_ = variable("x");
  Interpreter interpreter_;
};

TEST(Simplifier, KeepsTheValueWhereverItsFactsHold) {
  int changed = 0;
  for (int seed = 0; seed < 2 * cases; ++seed) {
    World world(seed);
    const Expr given = world.dice.percent(50) ? world.condition(1) : true;
    const bool holds = as_integer(given) ? *as_integer(given) != 0 : world.dice.percent(50);
    const Expr expr = world.dice.percent(70) ? world.index(4) : world.condition(3);
    const Expr simple = Simplifier(world.facts).assuming(given, holds)(expr);
    changed += same(simple, expr) ? 0 : 1;
    for (int point = 0; point < points; ++point) {
      world.move_to_random_point();
      if ((world.value(given) != 0) != holds) continue;
      ASSERT_EQ(world.value(simple), world.value(expr))
          << "seed " << seed << ": " << to_string(expr) << " became " << to_string(simple);
    }
  }
  EXPECT_GT(changed, cases);
}

TEST(Facts, BoundEveryValue) {
  int bounded = 0;
  for (int seed = 0; seed < cases; ++seed) {
    World world(seed);
    const Expr expr = world.index(3);
    const Range range = world.facts.range(expr);
    const auto most = world.facts.upper_bound(expr);
    bounded += most ? 1 : 0;
    for (int point = 0; point < points; ++point) {
      world.move_to_random_point();
      const std::int64_t value = world.value(expr);
      ASSERT_TRUE(range.min <= value && value <= range.max && value <= most.value_or(value))
          << "seed " << seed << ": " << to_string(expr) << " is " << value;
    }
  }
  EXPECT_GT(bounded, cases / 4);
}

TEST(Intervals, HoldEveryValue) {
  int bounded = 0;
  for (int seed = 0; seed < cases; ++seed) {
    World world(seed);
    const Expr expr = world.index(3);
    const auto& [variable, extent] = world.loops[1];
    const Interval bounds = bounds_of(expr, {{variable, {0, extent - 1}}});
    bounded += bounds.is_bounded() ? 1 : 0;
    for (int point = 0; point < points; ++point) {
      world.move_to_random_point();
      const std::int64_t value = world.value(expr);
      ASSERT_TRUE((!bounds.min.defined() || world.value(bounds.min) <= value) &&
                  (!bounds.max.defined() || value <= world.value(bounds.max)))
          << "seed " << seed << ": " << to_string(expr) << " is " << value;
    }
  }
  EXPECT_GT(bounded, cases / 2);
}

TEST(Simplifier, UndoesASplitAndAFuse) {
  const Expr outer = axis_variable("outer", 10);
  const Expr inner = axis_variable("inner", 8);
  const Expr whole = size_variable("whole");
  EXPECT_TRUE(same(simplify((outer * 8 + inner) / 8), outer));
  EXPECT_TRUE(same(simplify((outer * 8 + inner) % 8), inner));
  EXPECT_TRUE(same(simplify(whole / 7 * 7 + whole % 7), whole));
  EXPECT_TRUE(can_prove(outer * 8 + inner < 80));
  EXPECT_FALSE(can_prove(outer * 8 + inner < 79));
}

TEST(Facts, KnowNothingOfAProductThatWraps) {
  const Expr hash = axis_variable("i", 100) * 6364136223846793005;
  EXPECT_FALSE(Facts().is_nonnegative(Polynomial(hash)));
  EXPECT_FALSE(Facts().is_nonnegative(Polynomial(size_variable("n") * 6364136223846793005)));
}

}  // namespace
}  // namespace tw::testing
