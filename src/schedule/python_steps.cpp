// A schedule as Python. It takes the steps again, and names what each one makes.
#include <fmt/format.h>

#include <algorithm>

#include "schedule/python_text.h"
#include "schedule/step_forms.h"
#include "schedule/steps.h"
#include "target/multipliers.h"
#include "tilewright/explain.h"

namespace tw {
namespace {

struct PythonModule {
  std::string functions;  ///< Each after those that it calls.
  int variants = 0;
  bool uses_te = false;
};

std::vector<Expr> factors_of(const std::vector<Step>& steps) {
  std::vector<Expr> factors;
  for (const Step& step : steps) {
    if (step.factor.defined()) factors.push_back(step.factor);
  }
  return factors;
}

template <class Items>
std::string listed(const Items& items) {
  return fmt::format("{}", fmt::join(items, ", "));
}

/// The left side of an assignment that unpacks a list.
std::string unpacked(const std::vector<std::string>& names) {
  return names.size() == 1 ? "(" + names[0] + ",)" : listed(names);
}

bool is_shared(const ScheduleState& state, const std::string& name) {
  std::int64_t bearers = 0;
  for (const Stage& stage : state.stages)
    bearers += std::ranges::count(stage.tensors(), name, &Tensor::name);
  return bearers > 1;
}

/// A stage by its name, if no other tensor has that and it is plain ASCII, and else by its place.
std::string look_up(const ScheduleState& state, TensorId id) {
  const std::string& name = state.stages[id].tensor.name();
  const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~'; };
  if (is_shared(state, name) || !std::ranges::all_of(name, is_plain))
    return fmt::format("s.stages[{}]", id);
  return fmt::format("s.stage({:?})", name);
}

/// Writes the function for one schedule.
class StepPrinter {
 public:
  StepPrinter(const ScheduleState& schedule, PythonModule& module)
      : schedule_(schedule),
        module_(module),
        plain_(plain_state(schedule.inputs, schedule.outputs)),
        state_(plain_),
        sizes_(symbols_of(plain_)),
        formulas_(
            factors_of(schedule.trace), [this](const Expr& symbol) { return size(symbol); },
            [this](const std::string& text) { return assign(text); }) {}

  void print(std::string_view function, std::string_view target) {
    for (const Step& step : schedule_.trace) take(step);
    std::string start = target == "host"
                            ? "    s = tw.Schedule(inputs, outputs)\n"
                            : fmt::format("    s = tw.Schedule(inputs, outputs, {:?})\n", target);
    for (const auto& [id, name] : stages_) {
      if (id < std::ssize(plain_.stages))
        start += fmt::format("    {} = {}\n", name, look_up(plain_, id));
    }
    if (!size_names_.empty()) start += fmt::format("    {} = s.sizes\n", unpacked(size_names_));
    module_.functions +=
        fmt::format("\n\ndef {}(inputs, outputs):\n{}{}    return s\n", function, start, body_);
    module_.uses_te = module_.uses_te || formulas_.uses_te();
  }

 private:
  void write(std::string_view line) { body_ += fmt::format("    {}\n", line); }

  std::string assign(const std::string& text) {
    const std::string name = names_.fresh(fmt::format("f{}", ++assigned_), "f");
    write(name + " = " + text);
    return name;
  }

  std::string size(const Expr& symbol) {
    if (same(symbol, threads())) return "s.threads";
    while (size_names_.size() < sizes_.size())
      size_names_.push_back(names_.fresh(sizes_[size_names_.size()]->name, "size"));
    const auto is_it = [&](const Expr& other) { return same(other, symbol); };
    return size_names_.at(std::ranges::find_if(sizes_, is_it) - sizes_.begin());
  }

  const std::string& name_stage(TensorId id) {
    const std::string& name = state_.stages[id].tensor.name();
    return stages_[id] = names_.fresh(
               is_shared(state_, name) ? fmt::format("{}{}", name, id) : name, "stage");
  }

  /// The first stages are fetched at the start, and one that a step made on the side when it is
  /// due.
  const std::string& stage(TensorId id) {
    if (stages_.contains(id)) return stages_[id];
    const std::string& name = name_stage(id);
    if (id >= std::ssize(plain_.stages)) write(name + " = " + look_up(state_, id));
    return name;
  }

  const std::string& name_loop(IterId id) {
    const Iter& iter = state_.iters[id];
    return loops_[id] = names_.fresh(stage(iter.stage) + "_" + iter.name, "loop");
  }

  /// A loop that no step has given is fetched, with the others of its stage, before its first use.
  std::string loop(IterId id) {
    if (loops_.contains(id)) return loops_[id];
    const TensorId owner = state_.iters[id].stage;
    body_ += "\n";
    const std::string source = stage(owner);
    bool skips = !state_.loops_around(owner).empty();
    std::vector<std::string> names;
    for (const IterId own : state_.stages[owner].loops) {
      if (!loops_.contains(own)) {
        names.push_back(name_loop(own));
      } else if (names.empty()) {
        skips = true;
      } else {
        names.emplace_back("_");
      }
    }
    if (skips) names.insert(names.begin(), "*_");
    write(fmt::format("{} = s.get_loops({})", unpacked(names), source));
    return loops_[id];
  }

  std::vector<std::string> operands(const Step& step) {
    const StepForm& form = form_of(step.kind);
    std::vector<std::string> list;
    for (const TensorId id : step.tensors) list.push_back(stage(id));
    if (form.stages == StepForm::any && list.size() > 1)
      list = {list[0], "[" + listed(std::span(list).subspan(1)) + "]"};
    for (const IterId id : step.loops) list.push_back(loop(id));
    if (step.kind == StepKind::Bind)
      list.push_back(fmt::format("{:?}", loop_kind_name(bound_kind(step.axis))));
    if (step.multiplier != nullptr) list.push_back(fmt::format("{:?}", step.multiplier->name));

    const auto add = [&](std::string_view keyword, std::string_view value) {
      list.push_back(fmt::format("{}={}", keyword, value));
    };
    if (!step.axes.empty())
      add(form.axes_keyword, form.axes == 1 ? listed(step.axes) : "[" + listed(step.axes) + "]");
    if (step.factor.defined()) add(form.factor_keyword, formulas_.print(step.factor));
    if (step.tail == Tail::Balance) add("tail", R"("balance")");
    if (step.variant) {
      const std::string function = fmt::format("variant_{}", ++module_.variants);
      StepPrinter(*step.variant, module_).print(function, "host");
      add("variant", function + "(inputs, outputs)");
    }
    return list;
  }

  void take(const Step& step) {
    const StepForm& form = form_of(step.kind);
    const std::string call = fmt::format("s.{}({})", form.method.empty() ? form.name : form.method,
                                         listed(operands(step)));
    auto made = static_cast<IterId>(state_.iters.size());
    state_ = apply_step(std::move(state_), step);
    std::vector<std::string> results;
    if (form.gives == StepForm::Gives::Stage)
      results.push_back(name_stage(static_cast<TensorId>(state_.stages.size()) - 1));
    for (; form.gives == StepForm::Gives::Loops && made < std::ssize(state_.iters); ++made)
      results.push_back(name_loop(made));
    write(results.empty() ? call : listed(results) + " = " + call);
  }

  const ScheduleState& schedule_;
  PythonModule& module_;
  const ScheduleState plain_;
  ScheduleState state_;  ///< After the steps that have been printed.
  const std::vector<Expr> sizes_;

  PythonNames names_;
  PythonFormulas formulas_;
  std::map<TensorId, std::string> stages_;
  std::map<IterId, std::string> loops_;
  std::vector<std::string> size_names_;
  int assigned_ = 0;
  std::string body_;
};

}  // namespace

std::string python_steps(const Schedule& schedule) {
  PythonModule module;
  StepPrinter(state_of(schedule), module).print("schedule", state_of(schedule).target);
  return fmt::format("import tilewright as tw\n{}{}",
                     module.uses_te ? "from tilewright import te\n" : "", module.functions);
}

}  // namespace tw
