#include "driver/shift_reads.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "ir/polynomial.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "lower/gpu/pack_arguments.h"
#include "schedule/state.h"

namespace tw {
namespace {

/// With fewer starts there is little to gain, and the code keeps what it knows of them.
constexpr std::size_t min_starts = 3;

/// By the identity of an input, a number for each axis.
using Starts = std::map<std::uint64_t, Ints>;

/// The least constant that the indices of each input have, where any is not 0.
Starts find_starts(const ScheduleState& state) {
  Starts starts;
  const auto note = [&](const Expr& load) {
    if (!load->tensor.defined() || !is_among(load->tensor, state.inputs)) return;
    Ints constants;
    for (const Expr& index : load->args) constants.push_back(Polynomial(index).constant_term());
    Ints& least = starts.try_emplace(load->tensor->id, constants).first->second;
    std::ranges::transform(least, constants, least.begin(), std::ranges::min);
  };
  for (const Stage& stage : state.stages) {
    if (stage.definition) visit_distinct(te::as_statement(*stage.definition), note);
  }
  std::erase_if(starts, [](const auto& entry) {
    return std::ranges::count(entry.second, 0) == std::ssize(entry.second);
  });
  return starts;
}

ScheduleState shifted(ScheduleState state, const Starts& starts) {
  const auto shift = [&](const Expr& load) {
    const auto found = load->tensor.defined() ? starts.find(load->tensor->id) : starts.end();
    if (found == starts.end()) return load;
    Indices at = load->args;
    for (std::size_t axis = 0; axis < at.size(); ++axis)
      at[axis] = (Polynomial(at[axis]) - found->second[axis]).to_expr();
    return with_args(load, std::move(at));
  };
  for (Stage& stage : state.stages) {
    if (!stage.definition) continue;
    stage.definition = std::make_shared<const Definition>(
        map_exprs(*stage.definition, [&](const Expr& expr) { return transform(expr, shift); }));
  }
  for (Step& step : state.trace) {
    if (step.variant)
      step.variant = std::make_shared<const ScheduleState>(shifted(*step.variant, starts));
  }
  return state;
}

/// How far each input's address moves; nothing if a tensor is not laid out by strides.
std::optional<Exprs> offsets_of(const ScheduleState& state, const Starts& starts) {
  Exprs offsets;
  for (const Tensor& input : state.inputs) {
    const auto found = starts.find(input->id);
    const Shape start = to_shape(found == starts.end() ? Ints(input.rank()) : found->second);
    const Indices at = te::axes_of(input.shape());
    Indices moved = at;
    std::ranges::transform(at, start, moved.begin(), std::plus());
    offsets.push_back(simplify(element_offset(input, moved) - element_offset(input, at)));
    if (uses_any(offsets.back(), as_set(at))) return std::nullopt;
  }
  return offsets;
}

struct Shift {
  Action* action;
  ScheduleState state;
  Exprs offsets;
};

struct Family {
  std::vector<Shift> members;
  std::set<std::vector<Ints>> starts;
};

void find_families(Body& body, std::unordered_map<std::string, Family>& families) {
  for (Action& action : body.actions) {
    for (Body& inner : action.inner_graphs) find_families(inner, families);
    if (!action.kernel) continue;
    const ScheduleState& state = state_of(action.kernel->schedule);
    const Starts starts = find_starts(state);
    const std::optional<Exprs> offsets = starts.empty() ? std::nullopt : offsets_of(state, starts);
    if (!offsets) continue;
    Shift shift{&action, shifted(state, starts), *offsets};
    Family& family = families[structural_key(shift.state)];
    family.members.push_back(std::move(shift));
    std::vector<Ints> numbers;
    for (const auto& [input, start] : starts) numbers.push_back(start);
    family.starts.insert(std::move(numbers));
  }
}

}  // namespace

void shift_reads(Program& program, const Target& target) {
  std::unordered_map<std::string, Family> families;
  find_families(program.body, families);
  for (auto& [key, family] : families) {
    if (family.starts.size() < min_starts) continue;
    for (auto& [action, state, offsets] : family.members) {
      // An address on a GPU cannot lie before its buffer.
      const auto is_forward = [](const Expr& offset) { return can_prove(offset >= 0); };
      if (target.is_gpu() && !std::ranges::all_of(offsets, is_forward)) continue;
      // A tensor that is packed is copied from its address for its whole length.
      if (target.is_gpu() && offsets.size() >= gpu::max_unpacked_tensors / 2) continue;
      action->kernel->schedule = schedule_of(std::move(state));
      for (std::size_t i = 0; i < offsets.size(); ++i)
        action->inputs[i].offset = action->inputs[i].offset + offsets[i];
    }
  }
}

}  // namespace tw
