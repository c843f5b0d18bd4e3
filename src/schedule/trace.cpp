#include "schedule/trace.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "schedule/formula_json.h"
#include "schedule/step_forms.h"
#include "schedule/steps.h"
#include "support/json_numbers.h"
#include "support/text.h"
#include "target/multipliers.h"

namespace tw {
namespace {

using Json = nlohmann::json;

constexpr int trace_version = 1;
constexpr std::size_t max_steps = 10'000;
constexpr int max_nesting = 100;

/// The numbers of spatial and of reduction axes of each stage, which give loops their ids.
Json signature(const ScheduleState& plain) {
  Json stages = Json::array();
  for (const Stage& stage : plain.stages) {
    const std::size_t spatial = stage.definition ? stage.definition->axes.size() : 0;
    stages.push_back(Json::array({spatial, stage.roots.size() - spatial}));
  }
  return stages;
}

Json write_steps(const ScheduleState& state, const std::vector<Expr>& sizes);

Json write_step(const Step& step, const std::vector<Expr>& sizes) {
  Json result{{"step", form_of(step.kind).name}};
  if (!step.tensors.empty()) result["stages"] = step.tensors;
  if (!step.loops.empty()) result["loops"] = step.loops;
  if (!step.axes.empty()) result["axes"] = step.axes;
  if (step.factor.defined()) result["factor"] = write_formula(step.factor, sizes);
  if (step.tail == Tail::Balance) result["tail"] = "balance";
  if (step.kind == StepKind::Bind) result["to"] = loop_kind_name(bound_kind(step.axis));
  if (step.multiplier != nullptr) result["multiplier"] = step.multiplier->name;
  if (step.variant) result["steps"] = write_steps(*step.variant, sizes);
  return result;
}

Json write_steps(const ScheduleState& state, const std::vector<Expr>& sizes) {
  Json steps = Json::array();
  for (const Step& step : state.trace) steps.push_back(write_step(step, sizes));
  return steps;
}

std::vector<int> read_ids(const Json& step, const char* key, int count) {
  std::vector<int> ids;
  if (step.contains(key)) {
    for (const Json& id : step.at(key).get_ref<const Json::array_t&>()) {
      ids.push_back(read_integer<int>(id));
    }
  }
  demand(count == StepForm::any || std::ssize(ids) == count,
         "a step of the trace has {} {} in place of {}", ids.size(), key, count);
  return ids;
}

GpuAxis read_gpu_axis(const std::string& name) {
  for (int code = 0; code <= static_cast<int>(GpuAxis::ThreadZ); ++code) {
    const auto axis = static_cast<GpuAxis>(code);
    if (loop_kind_name(bound_kind(axis)) == name) return axis;
  }
  throw ScheduleError("the trace binds a loop to the unknown axis " + quote(name));
}

const Multiplier* read_multiplier(const std::string& name) {
  const auto found = std::ranges::find(multipliers(), name, &Multiplier::name);
  demand(found != multipliers().end(), "the trace has the unknown multiplier {}", quote(name));
  return &*found;
}

Step read_step(const Json& json, const std::vector<Expr>& sizes) {
  const auto name = json.at("step").get<std::string>();
  const auto* form = std::ranges::find(step_forms, name, &StepForm::name);
  demand(form != step_forms.end(), "the trace has the unknown step {}", quote(name));
  Step step{form->kind, read_ids(json, "stages", form->stages),
            read_ids(json, "loops", form->loops)};
  demand(form->stages == 0 || !step.tensors.empty(), "a {} in the trace has no stage", name);
  step.axes = read_ids(json, "axes", form->axes);
  if (!form->factor_keyword.empty() && (!form->may_lack_factor || json.contains("factor")))
    step.factor = read_formula(json.at("factor"), sizes);
  const std::string tail = json.value("tail", "peel");
  demand(tail == "peel" || tail == "balance", "the trace has the unknown tail {}", quote(tail));
  if (form->has_tail && tail == "balance") step.tail = Tail::Balance;
  if (step.kind == StepKind::Bind) step.axis = read_gpu_axis(json.at("to").get<std::string>());
  if (step.kind == StepKind::Tensorize)
    step.multiplier = read_multiplier(json.at("multiplier").get<std::string>());
  return step;
}

/// `budget` counts down the steps of all variants together.
std::vector<Step> read_steps(const Json& holder, const ScheduleState& plain, std::size_t& budget) {
  const auto& listed = holder.at("steps").get_ref<const Json::array_t&>();
  demand(listed.size() <= budget, "the trace has more than {} steps", max_steps);
  budget -= listed.size();
  const std::vector<Expr> sizes = symbols_of(plain);
  std::vector<Step> steps;
  for (const Json& json : listed) {
    Step& step = steps.emplace_back(read_step(json, sizes));
    if (step.kind != StepKind::Specialize) continue;
    ScheduleState variant = plain;
    for (const Step& own : read_steps(json, plain, budget))
      variant = apply_step(std::move(variant), own);
    step.variant = std::make_shared<const ScheduleState>(std::move(variant));
  }
  return steps;
}

}  // namespace

std::string write_trace(const ScheduleState& state) {
  const ScheduleState plain = plain_state(state.inputs, state.outputs);
  const Json steps = write_steps(state, symbols_of(plain));
  return Json{{"version", trace_version}, {"ranks", signature(plain)}, {"steps", steps}}.dump();
}

std::vector<Step> read_trace(const ScheduleState& plain, std::string_view text) try {
  const Json trace = Json::parse(text, [](int depth, Json::parse_event_t, Json& value) {
    demand(depth <= max_nesting, "the trace is nested more than {} deep", max_nesting);
    restore_integer(value);
    return true;
  });
  const auto version = read_integer<std::int64_t>(trace.at("version"));
  demand(version == trace_version, "the trace has version {}, but this Tilewright reads version {}",
         version, trace_version);
  demand(trace.at("ranks") == signature(plain), "the trace is for other tensor expressions");
  std::size_t budget = max_steps;
  return read_steps(trace, plain, budget);
} catch (const Json::exception&) {
  throw ScheduleError("the trace is not JSON with the expected fields");
}

}  // namespace tw
