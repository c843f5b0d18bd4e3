#include "schedule/factors.h"

#include <algorithm>
#include <ranges>

#include "ir/polynomial.h"
#include "ir/simplify.h"
#include "ir/words.h"
#include "schedule/staging.h"
#include "schedule/steps.h"
#include "schedule/tensorize.h"
#include "target/multipliers.h"

namespace tw {
namespace {

bool uses_some(const Expr& expr, const Indices& axes) {
  return std::ranges::any_of(axes, [&](const Expr& axis) { return uses(expr, axis); });
}

/// Flipping its top bit moves an integer into the type of the other sign.
bool needs_flip(DType narrow, DType wanted) { return !holds(wanted, narrow); }

bool fits(DType narrow, DType wanted) {
  return holds(wanted, narrow) ||
         (is_integer(narrow) && is_integer(wanted) && size_of(narrow) == size_of(wanted));
}

/// An expression as a stage: its `element` at `axes` is its value where those are `indices`.
struct Domain {
  Indices indices, axes;
  Expr element;

  Expr add(const Expr& index, const Expr& size) {
    const auto is_it = [&](const Expr& other) { return same(other, index); };
    const auto place = std::ranges::find_if(indices, is_it) - indices.begin();
    if (place == std::ssize(indices)) {
      indices.push_back(index);
      axes.push_back(axis_variable(index->kind == Kind::Var ? index->name : "i", size));
    }
    return axes[place];
  }

  void add_used(const Expr& expr, const Indices& all) {
    for (const Expr& axis : all) {
      if (uses(expr, axis)) add(axis, axis->extent);
    }
  }
};

/// The axes that a factor uses, in the order of its memory. A lone load through a window keeps the
/// axes of its tensor, so that no element is stored twice.
Domain domain_of(const Expr& factor, const Indices& all, const Expr& depth) {
  Domain domain;
  const auto is_window = [&](const Expr& index) {
    const auto is_linear = [&](const Expr& axis) {
      return as_integer(linear_stride(index, axis).value_or(axis)).has_value();
    };
    return same(index, depth) ||
           (!index->reads_memory && !uses(index, depth) && std::ranges::all_of(all, is_linear));
  };
  if (factor->kind == Kind::Load && std::ranges::all_of(factor->args, is_window)) {
    Indices at = factor->args;
    for (int axis = 0; axis < std::ssize(at); ++axis) {
      Expr& index = at[axis];
      if (!uses_some(index, all)) continue;
      index =
          domain.add(index, is_among(index, all) ? index->extent : factor->tensor.shape()[axis]);
    }
    domain.element = factor->tensor(at);
    return domain;
  }
  std::vector<Expr> loads;
  visit(factor, [&](const Expr& node) {
    if (node->kind == Kind::Load) loads.push_back(node);
  });
  std::ranges::stable_sort(loads, std::greater{}, [](const Expr& e) { return e->args.size(); });
  for (const Expr& load : loads) {
    for (const Expr& index : load->args) domain.add_used(index, all);
  }
  domain.add_used(factor, all);
  domain.element = substitute(factor, domain.indices, domain.axes);
  return domain;
}

/// With x = x' + z, the sum of x * y is that of x' * y', plus z times that of y', and so on.
class FactorStager {
 public:
  FactorStager(ScheduleState& state, TensorId id, Expr depth, const Multiplier& multiplier)
      : state_(state),
        id_(id),
        given_(*state.stages[id].definition),
        depth_(std::move(depth)),
        multiplier_(multiplier) {
    for (const Expr& axis : all_axes(given_)) has_terms_ = has_terms_ & (axis->extent > 0);
  }

  /// `data` is the side that the multiplier takes as its data.
  void stage(int data) {
    cache_write(state_, id_);
    const auto local = static_cast<TensorId>(state_.stages.size()) - 1;
    const Expr step =
        axis_variable(depth_->name, simplify(ceil_div(depth_->extent, multiplier_.k)));
    std::array<Expr, 2> words;
    std::array<Expr, 2> offsets;
    for (const int side : {0, 1}) {
      const auto [narrow, offset] = narrow_factor(given_, side);
      const DType type = side == data ? multiplier_.data : multiplier_.weights;
      const std::int64_t half = std::int64_t{1} << (8 * size_of(type) - 1);
      words[side] = add_words(narrow, type, step, local, side == 0 ? "_left" : "_right");
      offsets[side] = offset;
      if (needs_flip(narrow.dtype(), type))
        offsets[side] = offset + (is_signed(type) ? half : -half);
    }
    Definition products = given_;
    *std::ranges::find_if(products.reduction->axes,
                          [&](const Expr& axis) { return same(axis, depth_); }) = step;
    products.value = dot(multiplier_, words[data], words[1 - data]);
    state_.redefine(local, std::move(products));

    Definition total = *state_.stages[id_].definition;
    for (const int side : {0, 1}) {
      if (is_constant(offsets[side], 0)) continue;
      const Expr& other = given_.value->args[1 - side];
      const Expr more = offsets[side] * add_sum(side == 0 ? other - offsets[1] : other);
      total.value = total.value + substitute(more, given_.axes, total.axes);
    }
    state_.redefine(id_, std::move(total));
  }

 private:
  Tensor add(const char* suffix, Definition definition, TensorId successor) {
    // An empty sum may have indices that are out of bounds.
    definition.where = simplify(has_terms_);
    return add_stage(state_, state_.stages[id_].tensor.name() + suffix, std::move(definition),
                     successor, none);
  }

  /// Gives the word of a `step`. Where the depth ends, the last one is filled with zeros.
  Expr add_words(const Expr& narrow, DType type, const Expr& step, TensorId reader,
                 const char* suffix) {
    Domain domain = domain_of(narrow, all_axes(given_), depth_);
    const Expr k = domain.add(depth_, depth_->extent);
    const Expr own_step = axis_variable(step->name, step->extent);
    for (Expr& axis : domain.axes) axis = same(axis, k) ? own_step : axis;
    for (Expr& index : domain.indices) index = same(index, depth_) ? step : index;

    const bool flips = needs_flip(narrow.dtype(), type);
    const DType raw = flips ? narrow.dtype() : type;
    const Expr zero =
        flips ? cast(raw, integer(DType::Int32, 1 << (8 * size_of(raw) - 1))) : constant(raw, 0.0);
    Expr word = make_word(raw, multiplier_.k, [&](int part) {
      const Expr at = simplify(own_step * multiplier_.k + part);
      return select(simplify(at < depth_->extent), cast(raw, substitute(domain.element, {{k, at}})),
                    zero);
    });
    if (flips) word = word ^ make_word(raw, multiplier_.k, [&](int) { return zero; });
    if (multiplier_.k == 1) word = cast(type, word);
    return add(suffix, {.axes = domain.axes, .value = word}, reader)(domain.indices);
  }

  Expr add_sum(const Expr& term) {
    Domain domain;
    domain.add_used(term, given_.axes);
    Definition sums{domain.axes, substitute(term, domain.indices, domain.axes), given_.reduction};
    const Tensor tensor = add("_sums", std::move(sums), id_);
    return select(simplify(has_terms_), tensor(domain.indices), 0);
  }

  ScheduleState& state_;
  TensorId id_;
  Definition given_;
  Expr depth_;
  const Multiplier& multiplier_;
  Expr has_terms_ = true;
};

}  // namespace

bool holds(DType wide, DType narrow) {
  if (wide == narrow) return true;
  return size_of(narrow) < size_of(wide) && is_float(narrow) == is_float(wide) &&
         (is_float(wide) || is_signed(wide) || !is_signed(narrow));
}

bool is_sum_of_products(const Definition& definition) {
  const Reduction& reduction = *definition.reduction;
  return definition.value->kind == Kind::Mul && reduction.combine->kind == Kind::Add &&
         is_among(reduction.left, reduction.combine->args) &&
         is_among(reduction.right, reduction.combine->args);
}

NarrowFactor narrow_factor(const Definition& definition, int side) {
  const DType type = definition.value.dtype();
  const Expr factor = unwidened(definition.value->args[side]);
  const auto varies = [&](int i) { return uses_some(factor->args[i], definition.reduction->axes); };
  const bool adds = factor->kind == Kind::Add;
  if (is_integer(type) && factor.dtype() == type && (adds || factor->kind == Kind::Sub)) {
    const std::vector<Expr>& args = factor->args;
    if (!varies(1)) return {unwidened(args[0]), adds ? args[1] : 0 - args[1]};
    if (adds && !varies(0)) return {unwidened(args[1]), args[0]};
  }
  return {factor, constant(type, 0.0)};
}

bool stage_factors(ScheduleState& state, IterId loop, const Multiplier& multiplier) {
  const TensorId id = state.iters[loop].stage;
  const Stage stage = state.stages[id];
  const auto reduces = [&](IterId inner) { return state.iters[inner].reduces; };
  if (multiplier.by_warp ||
      !std::ranges::all_of(stage.loops | std::views::drop(state.position(loop)), reduces)) {
    return false;
  }
  const auto expect = [&](bool condition, std::string_view why) {
    demand(condition, "the loop {} cannot be computed by {}: {}", loop_name(state, loop),
           multiplier.name, why);
  };
  const Definition& definition = *stage.definition;
  const auto root = std::ranges::find(stage.roots, loop);
  expect(root != stage.roots.end(), "it is not a whole axis of the sum");
  expect(!multiplier.saturates(), "that saturates, which would change the sums");
  expect(multiplier.m == 1, "that takes several rows at once");
  expect(is_sum_of_products(definition) && is_constant(definition.reduction->identity, 0) &&
             is_constant(definition.reduction->where, 1),
         "its stage is not a plain sum of products");

  // A flip costs a sum of the other factor, which is usually the smaller if it lacks the last axis.
  const auto narrow = [&](int side) { return narrow_factor(definition, side).narrow; };
  const auto cost = [&](int side, DType type) {
    const bool is_wide = definition.axes.empty() || uses(narrow(side), definition.axes.back());
    return !needs_flip(narrow(side).dtype(), type) ? 0 : is_wide ? 2 : 3;
  };
  std::vector<int> sides{0, 1};
  std::erase_if(sides, [&](int data) {
    return definition.value.dtype() != multiplier.sum ||
           !fits(narrow(data).dtype(), multiplier.data) ||
           !fits(narrow(1 - data).dtype(), multiplier.weights);
  });
  expect(!sides.empty(),
         fmt::format("that multiplies {} by {} in {}, and the stage {} by {} in {}",
                     dtype_name(multiplier.data), dtype_name(multiplier.weights),
                     dtype_name(multiplier.sum), dtype_name(narrow(0).dtype()),
                     dtype_name(narrow(1).dtype()), dtype_name(definition.value.dtype())));
  FactorStager(state, id, all_axes(definition)[root - stage.roots.begin()], multiplier)
      .stage(std::ranges::min(sides, {}, [&](int data) {
        return cost(data, multiplier.data) + cost(1 - data, multiplier.weights);
      }));
  return true;
}

}  // namespace tw
