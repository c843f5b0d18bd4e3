#include "tilewright/schedule.h"

#include <algorithm>
#include <climits>

#include "codegen/codegen.h"
#include "expressions.h"
#include "options.h"
#include "schedule/state.h"
#include "schedule/variants.h"
#include "support/text.h"
#include "target/multipliers.h"
#include "tilewright/build.h"
#include "tilewright/explain.h"
#include "values.h"

namespace tw::python {
namespace {

using nb::arg;
using nb::handle;

struct NamedLoop {
  Loop loop;
  std::string stage, name;
};

/// What `specialize` gives. Its steps also reach the schedule that holds it.
struct Variant : Schedule {
  nb::object parent;
  std::size_t step;  ///< Its place in the parent's trace.
  int level;
};

/// Follows each step.
struct UpdateParents {
  static void precall(PyObject** /*args*/, std::size_t /*count*/, nb::detail::cleanup_list*) {}
  static void postcall(PyObject** args, std::size_t /*count*/, handle /*result*/) {
    for (handle self = args[0]; nb::isinstance<Variant>(self);) {
      const auto& variant = nb::cast<const Variant&>(self);
      self = variant.parent;
      auto& parent = nb::cast<Schedule&>(self);
      parent = with_variant(parent, variant.step, variant);
    }
  }
};

struct Trace {
  std::string json;
  std::size_t steps;
};

Tensor stage_of(const Schedule& s, handle stage) {
  if (nb::isinstance<nb::str>(stage)) return s.stage(to_text(stage, "a stage"));
  if (!nb::isinstance<Tensor>(stage)) reject_type(stage, "a stage", "a te.Tensor or its name");
  return nb::cast<Tensor>(stage);
}

/// A copy or a variant shares the loops that it started with, but may number later ones alike.
Loop loop_of(const Schedule& s, handle loop) {
  if (!nb::isinstance<NamedLoop>(loop))
    reject_type(loop, "a loop", "one from `get_loops` or from a step");
  const auto& given = nb::cast<const NamedLoop&>(loop);
  const std::vector<Iter>& iters = state_of(s).iters;
  const bool is_own = given.loop.id < std::ssize(iters) && iters[given.loop.id].name == given.name;
  return is_own ? given.loop : Loop{};
}

/// Takes the loops as arguments of their own, or as one list.
std::vector<Loop> loops_of(const Schedule& s, const nb::args& given) {
  std::vector<Loop> loops;
  for (const nb::object& item : to_items(given.size() == 1 ? handle(given[0]) : handle(given))) {
    loops.push_back(loop_of(s, item));
  }
  return loops;
}

NamedLoop named(const Schedule& s, Loop loop) {
  const Iter& iter = state_of(s).iters[loop.id];
  return {loop, state_of(s).stages[iter.stage].tensor.name(), iter.name};
}

nb::list named(const Schedule& s, std::span<const Loop> loops) {
  nb::list list;
  for (const Loop loop : loops) list.append(named(s, loop));
  return list;
}

int to_int(handle number, const char* role) {
  return static_cast<int>(std::clamp<std::int64_t>(to_integer(number, role), INT_MIN, INT_MAX));
}

int to_axis(handle axis) { return to_int(axis, "an axis"); }

nb::list split(Schedule& s, handle loop, handle factors, handle tail, handle factor,
               handle nparts) {
  if (std::ranges::count(std::array{factors, factor, nparts}, false, &handle::is_none) != 1)
    throw InvalidInput("a split takes one of `factors`, `factor` and `nparts`");
  const std::string how = to_text(tail, "`tail`");
  if (how != "peel" && how != "balance") {
    throw ScheduleError(R"(`tail` is "peel" or "balance", not )" + quote(how));
  }
  std::vector<std::optional<Expr>> sizes;
  if (!nparts.is_none()) {
    sizes = {to_expr(nparts, "`nparts`"), std::nullopt};
  } else if (!factor.is_none() || try_expr(factors).defined()) {
    sizes = {std::nullopt, to_expr(factor.is_none() ? factors : factor, "`factor`")};
  } else {
    const bool is_array = nb::hasattr(factors, "tolist");
    for (const nb::object& size :
         to_items(is_array ? factors.attr("tolist")() : nb::borrow(factors))) {
      sizes.push_back(size.is_none() ? std::nullopt : std::optional(to_expr(size, "a factor")));
    }
  }
  return named(s, s.split(loop_of(s, loop), sizes, how == "peel" ? Tail::Peel : Tail::Balance));
}

nb::list tile(Schedule& s, handle y, handle x, handle y_factor, handle x_factor) {
  return named(s, s.tile(loop_of(s, y), loop_of(s, x), to_expr(y_factor, "a factor"),
                         to_expr(x_factor, "a factor")));
}

Tensor cache_read(Schedule& s, handle tensor, handle readers, handle order, handle panel) {
  std::vector<Tensor> stages;
  std::vector<int> axes;
  if (!readers.is_none()) {
    for (const nb::object& reader : to_items(readers)) stages.push_back(stage_of(s, reader));
  }
  if (!order.is_none()) {
    for (const nb::object& axis : to_items(order)) axes.push_back(to_axis(axis));
  }
  return s.cache_read(stage_of(s, tensor), stages, axes,
                      panel.is_none() ? Expr() : to_expr(panel, "`panel`"));
}

void bind(Schedule& s, handle loop, handle axis) {
  const std::string name = to_text(axis, "`axis`");
  for (int code = 0; code <= static_cast<int>(GpuAxis::ThreadZ); ++code) {
    const auto candidate = static_cast<GpuAxis>(code);
    if (loop_kind_name(bound_kind(candidate)) == name) return s.bind(loop_of(s, loop), candidate);
  }
  throw ScheduleError(
      R"(a loop is bound to "blockIdx.x", "threadIdx.x" or their like for y and z, not )" +
      quote(name) + "\n\n" + outline(state_of(s)));
}

Variant specialize(nb::pointer_and_handle<Schedule> self, handle condition, handle given) {
  if (!given.is_none() && !nb::isinstance<Schedule>(given))
    reject_type(given, "`variant`", "a Schedule");
  const Schedule start = given.is_none() ? without_variants(*self.p) : nb::cast<Schedule>(given);
  const int level = nb::isinstance<Variant>(self.h) ? nb::cast<const Variant&>(self.h).level : 0;
  check_nesting(state_of(start), level + 1);
  self.p->specialize(to_expr(condition, "`condition`"), start);
  return {start, nb::borrow(self.h), state_of(*self.p).trace.size() - 1, level + 1};
}

void start(Schedule* self, handle inputs, handle outputs, handle target) {
  ScheduleState state =
      plain_state(to_tensors(inputs, "an input"), to_tensors(outputs, "an output"));
  state.target = to_targets(target);
  new (self) Schedule(schedule_of(std::move(state)));
}

nb::list all_stages(const Schedule& s) {
  nb::list list;
  for (const Stage& stage : state_of(s).stages) list.append(Tensor(stage.tensor));
  return list;
}

nb::list all_sizes(const Schedule& s) {
  return to_list(symbols_of(plain_state(state_of(s).inputs, state_of(s).outputs)));
}

nb::dict multipliers_of(handle text) {
  const std::string name = to_text(text, "`target`");
  const Target target = without_gil([&] { return resolve_target(name); });
  nb::dict found;
  for (const Multiplier& row : multipliers()) {
    if (row.form_on(target) == nullptr || row.saturates() || row.by_warp != target.is_gpu())
      continue;
    found[to_python(row.name)] =
        nb::make_tuple(to_python(dtype_name(row.data)), to_python(dtype_name(row.weights)),
                       to_python(dtype_name(row.sum)));
  }
  return found;
}

nb::object replay(nb::pointer_and_handle<Schedule> self, handle trace) {
  self.p->replay(nb::isinstance<Trace>(trace) ? nb::cast<const Trace&>(trace).json
                                              : to_text(trace, "a trace"));
  return nb::borrow(self.h);
}

auto on_loop(void (Schedule::*step)(Loop)) {
  return [step](Schedule& s, handle loop) { (s.*step)(loop_of(s, loop)); };
}

auto on_stage(void (Schedule::*step)(const Tensor&)) {
  return [step](Schedule& s, handle stage) { (s.*step)(stage_of(s, stage)); };
}

auto on_both(void (Schedule::*step)(const Tensor&, Loop)) {
  return [step](Schedule& s, handle stage, handle loop) {
    (s.*step)(stage_of(s, stage), loop_of(s, loop));
  };
}

void bind_records(nb::module_& module) {
  nb::class_<NamedLoop>(module, "Loop", "A loop of one schedule. A split or a fuse makes it stale.")
      .def(
          "__eq__",
          [](const NamedLoop& a, const NamedLoop& b) {
            return a.loop.id == b.loop.id && a.loop.schedule == b.loop.schedule;
          },
          nb::is_operator())
      .def("__hash__", [](const NamedLoop& self) { return self.loop.id; })
      .def("__repr__", [](const NamedLoop& self) {
        return to_python("Loop(" + quote(self.stage + "." + self.name) + ")");
      });
  nb::class_<Trace>(module, "Trace", "The steps that a schedule had taken.")
      .def("to_json", [](const Trace& self) { return to_python(self.json); })
      .def("__repr__", [](const Trace& self) { return to_python(self.json); })
      .def(
          "__eq__", [](const Trace& a, const Trace& b) { return a.json == b.json; },
          nb::is_operator())
      .def("__hash__", [](const Trace& self) { return std::hash<std::string>()(self.json) >> 1; })
      .def("__len__", [](const Trace& self) { return self.steps; });
}

/// Binds a method that changes a schedule.
template <class Function, class... Extras>
void bind_step(nb::class_<Schedule>& schedule, const char* name, Function function,
               const Extras&... extras) {
  schedule.def(name, function, extras..., nb::call_policy<UpdateParents>());
}

void bind_loop_steps(nb::class_<Schedule>& schedule) {
  bind_step(schedule, "split", split, arg("loop"), arg("factors") = nb::none(),
            arg("tail") = "peel", nb::kw_only(), arg("factor") = nb::none(),
            arg("nparts") = nb::none(),
            "Gives a loop for each factor, from the outside in. One may be None, and takes the "
            "rest. `factor=n` is `[None, n]`, and `nparts=n` is `[n, None]`.");
  bind_step(schedule, "tile", tile, arg("y"), arg("x"), arg("y_factor"), arg("x_factor"),
            "Splits two loops, and gives the outer halves of both, followed by the inner ones.");
  bind_step(
      schedule, "fuse",
      [](Schedule& s, const nb::args& loops) { return named(s, s.fuse(loops_of(s, loops))); },
      arg("loops"), "Joins adjacent loops, given from the outside in.");
  bind_step(
      schedule, "reorder",
      [](Schedule& s, const nb::args& loops) { s.reorder(loops_of(s, loops)); }, arg("loops"),
      "Puts loops of one stage in this order, in the places that they hold now.");
  bind_step(schedule, "vectorize", on_loop(&Schedule::vectorize), arg("loop"));
  bind_step(schedule, "unroll", on_loop(&Schedule::unroll), arg("loop"));
  bind_step(schedule, "parallel", on_loop(&Schedule::parallel), arg("loop"));
  bind_step(schedule, "bind", bind, arg("loop"), arg("axis"),
            R"(Ties a loop to a GPU's "blockIdx.x" or its like.)");
  bind_step(
      schedule, "tensorize",
      [](Schedule& s, handle loop, handle multiplier) {
        s.tensorize(loop_of(s, loop), to_text(multiplier, "`multiplier`"));
      },
      arg("loop"), arg("multiplier"),
      "Computes the nest from the loop inward with the multiplier of this name.");
  bind_step(
      schedule, "pipeline",
      [](Schedule& s, handle loop, handle buffers) {
        s.pipeline(loop_of(s, loop), to_int(buffers, "`buffers`"));
      },
      arg("loop"), arg("buffers") = 2,
      "On a GPU, makes the copies that are computed at the loop ahead of their use.");
  bind_step(
      schedule, "prefetch",
      [](Schedule& s, handle tensor, handle ahead, handle within) {
        s.prefetch(stage_of(s, tensor), loop_of(s, ahead),
                   loop_of(s, within.is_none() ? ahead : within));
      },
      arg("tensor"), arg("ahead"), arg("within") = nb::none(),
      "Fetches the block of an input after the one that an iteration of `ahead` reads.");
}

void bind_stage_steps(nb::class_<Schedule>& schedule) {
  bind_step(schedule, "compute_at", on_both(&Schedule::compute_at), arg("stage"), arg("loop"),
            "Computes, in each iteration of the loop, the part of the stage that it reads.");
  bind_step(schedule, "compute_root", on_stage(&Schedule::compute_root), arg("stage"),
            "Computes the stage whole.");
  bind_step(schedule, "compute_inline", on_stage(&Schedule::compute_inline), arg("stage"),
            "Replaces each read of the stage by its formula.");
  bind_step(schedule, "store_at", on_both(&Schedule::store_at), arg("stage"), arg("loop"),
            "Keeps the stage's elements for a whole iteration, so that a sliding window reuses "
            "them.");
  bind_step(schedule, "store_root", on_stage(&Schedule::store_root), arg("stage"),
            "Keeps the stage's elements for the whole run.");
  bind_step(schedule, "cache_read", cache_read, arg("tensor"), arg("readers") = nb::none(),
            nb::kw_only(), arg("order") = nb::none(), arg("panel") = nb::none(),
            "Gives a new stage that copies the tensor, and which its readers read.");
  bind_step(
      schedule, "cache_write",
      [](Schedule& s, handle stage) { return s.cache_write(stage_of(s, stage)); }, arg("stage"),
      "Moves the computation to a new stage, which this one then copies.");
  bind_step(
      schedule, "rfactor",
      [](Schedule& s, handle loop, handle axis) {
        return s.rfactor(loop_of(s, loop), to_axis(axis));
      },
      arg("loop"), arg("axis") = 0,
      "Gives a new stage with a partial result for each iteration of a reduction loop.");
  bind_step(schedule, "narrow_search", on_stage(&Schedule::narrow_search), arg("stage"),
            "Lets an argmin or argmax read only one block of its row a second time.");
}

}  // namespace

void bind_schedule(nb::module_& module) {
  bind_records(module);
  nb::class_<Schedule> schedule(
      module, "Schedule", "How the loops of tensor expressions are arranged; at first, plainly.");
  bind_loop_steps(schedule);
  bind_stage_steps(schedule);
  bind_step(schedule, "specialize", specialize, arg("condition"), arg("variant") = nb::none(),
            "Gives a schedule that runs in place of this one where the condition holds for the "
            "sizes of a run. It starts as a copy of `variant`, or else of the steps so far.");
  bind_step(schedule, "replay", replay, arg("trace"),
            "Repeats a trace or its JSON, and returns this schedule.");
  schedule
      .def("__init__", start, arg("inputs"), arg("outputs"), arg("target") = "host",
           "`target` is what `build` compiles for, unless it is told otherwise.")
      .def(
          "stage", [](const Schedule& s, handle name) { return s.stage(to_text(name, "`name`")); },
          arg("name"), "The one stage or input of this name.")
      .def_prop_ro("stages", all_stages,
                   "The inputs, the stages with producers first, and then those that steps made.")
      .def_prop_ro("sizes", all_sizes, "The symbolic sizes, for factors and conditions.")
      .def_prop_ro(
          "threads", [](const Schedule&) { return threads(); },
          "The number of threads of a run, for factors and conditions.")
      .def(
          "to_python", [](const Schedule& s) { return to_python(python_steps(s)); },
          "A module whose function `schedule(inputs, outputs)` takes the same steps.")
      .def(
          "get_loops",
          [](const Schedule& s, handle stage) { return named(s, s.get_loops(stage_of(s, stage))); },
          arg("stage"), "The loops around a stage, then its own, from the outside in.")
      .def_prop_ro("trace",
                   [](const Schedule& s) { return Trace{s.trace(), state_of(s).trace.size()}; })
      .def("__copy__", [](const Schedule& s) { return s; })
      .def("__deepcopy__", [](const Schedule& s, handle) { return s; })
      .def("__str__", [](const Schedule& s) { return to_python(to_string(s)); });
  // NOLINTNEXTLINE(bugprone-unused-raii)
  nb::class_<Variant, Schedule>(module, "Variant", "A schedule for some sizes, within another.");

  module.def("multipliers", multipliers_of, arg("target") = "host",
             "What `tensorize` can use on a target, with the types of data, weights and sums.");
  module.def(
      "auto_schedule",
      [](handle inputs, handle outputs, handle target) {
        return auto_schedule(to_tensors(inputs, "an input"), to_tensors(outputs, "an output"),
                             to_targets(target));
      },
      arg("inputs"), arg("outputs"), arg("target") = "host",
      "The default schedule for a target. It is made of ordinary steps, and more can follow.");
  module.def(
      "build",
      [](handle given, handle target, handle threads, handle records) {
        if (!nb::isinstance<Schedule>(given)) reject_type(given, "`schedule`", "a Schedule");
        if (std::ranges::any_of(to_items(target),
                                [](handle item) { return nb::isinstance<Tensor>(item); })) {
          throw InvalidInput(
              "a schedule knows its tensors, so call `tw.build(s, target)` with no list of them");
        }
        const auto s = nb::cast<Schedule>(given);
        CompileOptions options;
        options.target = target.is_none() ? state_of(s).target : to_targets(target);
        options.threads = to_threads(threads);
        use_records(options, records);
        return without_gil([&] { return build(s, options); });
      },
      arg("schedule"), arg("target") = nb::none(), arg("threads") = nb::none(), nb::kw_only(),
      arg("records") = nb::none(),
      "A model of one kernel, whose inputs and outputs have the names of their tensors.");
}

}  // namespace tw::python
