#include <algorithm>
#include <numeric>

#include "ir/facts.h"
#include "lower/random_program.h"
#include "schedule/search.h"
#include "schedule/state.h"
#include "target/multipliers.h"
#include "tilewright/error.h"

namespace tw::testing {
namespace {

class Stepper {
 public:
  Stepper(Dice& dice, Schedule& schedule)
      : dice_(dice),
        s_(schedule),
        state_(state_of(schedule)),
        id_(dice.pick(state_.order)),
        stage_(state_.stages[id_]) {}

  void step() {
    if (dice_.percent(2)) return specialize();
    if (searched_extreme(state_, id_) && dice_.percent(60)) return s_.narrow_search(stage_.tensor);
    const Definition& definition = *stage_.definition;
    if (definition.reduction && definition.value->kind == Kind::Mul && dice_.percent(30))
      return tensorize();
    if (stage_.loops.empty() || dice_.percent(42)) return move_stage();
    const std::int64_t position = dice_.between(0, std::ssize(stage_.loops) - 1);
    const Loop chosen = loop(stage_.loops[position]);
    switch (dice_.between(0, 17)) {
      case 0:
      case 1: s_.fuse({chosen, loop(stage_.loops[(position + 1) % stage_.loops.size()])}); return;
      case 2:
      case 3:
      case 4: return reorder();
      case 5:
      case 6: return s_.vectorize(loop(stage_.loops.back()));
      case 7: return s_.vectorize(chosen);
      case 8: return unroll(chosen);
      case 9: return s_.parallel(chosen);
      case 10: s_.rfactor(dice_.percent(50) ? chosen : loop(stage_.loops.back()), 0); return;
      case 11: return rare_step(chosen);
      default: return split(chosen);
    }
  }

 private:
  Loop loop(IterId id) const { return {id, state_.identity}; }

  Expr factor() {
    const std::vector<Expr> symbols = symbols_of(state_);
    if (!symbols.empty() && dice_.percent(20)) return dice_.pick(symbols) / 2 + 1;
    if (dice_.percent(4)) return threads() + dice_.between(0, 2);
    return dice_.pick<std::int64_t>(
        {0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 7, 8, 8, 16, 70, 1L << 40});
  }

  void split(Loop chosen) {
    std::vector<std::optional<Expr>> factors{std::nullopt, factor()};
    if (dice_.percent(10)) factors.emplace_back(factor());
    if (dice_.percent(15)) dice_.shuffle(factors);
    s_.split(chosen, factors, dice_.percent(25) ? Tail::Balance : Tail::Peel);
  }

  void reorder() {
    std::vector<Loop> loops;
    for (const IterId id : stage_.loops) {
      if (dice_.percent(80)) loops.push_back(loop(id));
    }
    dice_.shuffle(loops);
    s_.reorder(loops);
  }

  /// Long unrolled loops would only spend the time in LLVM.
  void unroll(Loop chosen) {
    const auto most = Facts().upper_bound(full_extents(stage_).at(chosen.id));
    const auto unrolled = std::ranges::count(state_.iters, LoopKind::Unrolled, &Iter::kind);
    if (unrolled < 2 && most.value_or(0) <= (unrolled == 0 ? 5 : 3)) s_.unroll(chosen);
  }

  Expr condition() {
    std::vector<Expr> symbols = symbols_of(plain_state(state_.inputs, state_.outputs));
    symbols.push_back(threads());
    const Expr size = dice_.pick(symbols);
    const std::int64_t number = dice_.between(1, 9);
    return dice_.pick({size <= number, size > number, size == number, size % 2 == 0});
  }

  void specialize() {
    Schedule variant = dice_.percent(50) ? s_ : Schedule(state_.inputs, state_.outputs);
    for (auto tries = dice_.between(0, 8); tries > 0; --tries)
      is_taken([&] { take_random_step(dice_, variant); });
    s_.specialize(condition(), variant);
  }

  /// Moves the last spatial loops and the last of the reduction inward, and offers them to each
  /// multiplier until one takes them.
  void tensorize() {
    std::vector<Loop> order;
    std::vector<Loop> nest;
    std::array wanted{dice_.pick({2, 2, 1, 0}), 1};
    for (auto id = stage_.loops.rbegin(); id != stage_.loops.rend(); ++id) {
      std::vector<Loop>& list = wanted[state_.iters[*id].reduces ? 1 : 0]-- > 0 ? nest : order;
      list.insert(list.begin(), loop(*id));
    }
    order.insert(order.end(), nest.begin(), nest.end());
    Schedule trial = s_;
    if (nest.empty() || !is_taken([&] { trial.reorder(order); })) return;
    std::vector<std::string_view> names;
    for (const Multiplier& row : multipliers()) names.push_back(row.name);
    dice_.shuffle(names);
    for (const std::string_view name : names) {
      if (!is_taken([&] { trial.tensorize(nest[0], name); })) continue;
      s_ = trial;
      return;
    }
  }

  static bool is_taken(const std::function<void()>& step) try {
    step();
    return true;
  } catch (const ScheduleError&) {
    return false;
  }

  void rare_step(Loop chosen) {
    const Loop other = loop(dice_.pick(stage_.loops));
    switch (dice_.between(0, 5)) {
      case 0: return s_.prefetch(dice_.pick(state_.inputs), chosen, other);
      case 1: return s_.bind(chosen, static_cast<GpuAxis>(dice_.between(0, 5)));
      case 2: s_.tile(chosen, other, factor(), 4); return;
      case 3: s_.rfactor(chosen, -1); return;
      case 4: return s_.pipeline(chosen, static_cast<int>(dice_.between(1, 4)));
      default:
        return s_.parallel(loop(static_cast<int>(dice_.between(0, std::ssize(state_.iters)))));
    }
  }

  void move_stage() {
    const std::vector<TensorId> readers = state_.consumers(id_);
    const std::vector<Loop> places =
        s_.get_loops(readers.empty() ? stage_.tensor : state_.stages[dice_.pick(readers)].tensor);
    const std::vector<IterId> around = state_.loops_around(id_);
    switch (dice_.between(0, 15)) {
      case 0:
        return dice_.percent(70) ? s_.compute_inline(stage_.tensor)
                                 : s_.compute_root(stage_.tensor);
      case 1: return cache_read();
      case 2: s_.cache_write(stage_.tensor); return;
      case 3: return s_.store_root(stage_.tensor);
      case 4:
      case 5:
      case 6:
        if (!around.empty()) return s_.store_at(stage_.tensor, loop(dice_.pick(around)));
        [[fallthrough]];
      default:
        if (!places.empty()) s_.compute_at(stage_.tensor, dice_.pick(places));
    }
  }

  void cache_read() {
    if (stage_.reads.empty()) return;
    const Tensor source = dice_.pick(stage_.reads);
    std::vector<int> order(source.rank());
    std::iota(order.begin(), order.end(), 0);
    if (dice_.percent(50)) dice_.shuffle(order);
    const Expr panel = dice_.percent(35) ? Expr(dice_.between(1, 4)) : Expr();
    s_.cache_read(source, dice_.percent(50) ? std::vector{stage_.tensor} : std::vector<Tensor>{},
                  order, panel);
  }

  Dice& dice_;
  Schedule& s_;
  const ScheduleState state_;
  TensorId id_;
  const Stage& stage_;
};

}  // namespace

void take_random_step(Dice& dice, Schedule& schedule) { Stepper(dice, schedule).step(); }

}  // namespace tw::testing
