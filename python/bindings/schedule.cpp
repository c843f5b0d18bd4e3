#include "tilewright/schedule.h"

#include <algorithm>
#include <climits>

#include "expressions.h"
#include "options.h"
#include "schedule/state.h"
#include "support/text.h"
#include "tilewright/build.h"
#include "values.h"

namespace tw::python {
namespace {

using nb::arg;
using nb::handle;

struct NamedLoop {
  Loop loop;
  std::string name;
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

Loop loop_of(handle loop) {
  if (!nb::isinstance<NamedLoop>(loop)) reject_type(loop, "a loop", "one that a schedule gave");
  return nb::cast<const NamedLoop&>(loop).loop;
}

/// Takes the loops as arguments of their own, or as one list.
std::vector<Loop> loops_of(const nb::args& given) {
  std::vector<Loop> loops;
  for (const nb::object& item : to_items(given.size() == 1 ? handle(given[0]) : handle(given))) {
    loops.push_back(loop_of(item));
  }
  return loops;
}

NamedLoop named(const Schedule& s, Loop loop) {
  const Iter& iter = state_of(s).iters[loop.id];
  return {loop, state_of(s).stages[iter.stage].tensor.name() + "." + iter.name};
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

nb::list split(Schedule& s, handle loop, handle factors, handle tail) {
  const std::string how = to_text(tail, "`tail`");
  if (how != "peel" && how != "balance") {
    throw ScheduleError(R"(`tail` is "peel" or "balance", not )" + quote(how));
  }
  std::vector<std::optional<Expr>> sizes;
  if (try_expr(factors).defined()) sizes.emplace_back();
  const bool is_array = sizes.empty() && nb::hasattr(factors, "tolist");
  for (const nb::object& factor :
       to_items(is_array ? factors.attr("tolist")() : nb::borrow(factors))) {
    sizes.push_back(factor.is_none() ? std::nullopt : std::optional(to_expr(factor, "a factor")));
  }
  return named(s, s.split(loop_of(loop), sizes, how == "peel" ? Tail::Peel : Tail::Balance));
}

nb::list tile(Schedule& s, handle y, handle x, handle y_factor, handle x_factor) {
  return named(s, s.tile(loop_of(y), loop_of(x), to_expr(y_factor, "a factor"),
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
    if (loop_kind_name(bound_kind(candidate)) == name) return s.bind(loop_of(loop), candidate);
  }
  throw ScheduleError(
      R"(a loop is bound to "blockIdx.x", "threadIdx.x" or their like for y and z, not )" +
      quote(name) + "\n\n" + outline(state_of(s)));
}

nb::object replay(nb::pointer_and_handle<Schedule> self, handle trace) {
  self.p->replay(nb::isinstance<Trace>(trace) ? nb::cast<const Trace&>(trace).json
                                              : to_text(trace, "a trace"));
  return nb::borrow(self.h);
}

auto on_loop(void (Schedule::*step)(Loop)) {
  return [step](Schedule& s, handle loop) { (s.*step)(loop_of(loop)); };
}

auto on_stage(void (Schedule::*step)(const Tensor&)) {
  return [step](Schedule& s, handle stage) { (s.*step)(stage_of(s, stage)); };
}

auto on_both(void (Schedule::*step)(const Tensor&, Loop)) {
  return [step](Schedule& s, handle stage, handle loop) {
    (s.*step)(stage_of(s, stage), loop_of(loop));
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
      .def("__repr__",
           [](const NamedLoop& self) { return to_python("Loop(" + quote(self.name) + ")"); });
  nb::class_<Trace>(module, "Trace", "The steps that a schedule had taken.")
      .def("to_json", [](const Trace& self) { return to_python(self.json); })
      .def("__repr__", [](const Trace& self) { return to_python(self.json); })
      .def(
          "__eq__", [](const Trace& a, const Trace& b) { return a.json == b.json; },
          nb::is_operator())
      .def("__hash__", [](const Trace& self) { return std::hash<std::string>()(self.json) >> 1; })
      .def("__len__", [](const Trace& self) { return self.steps; });
}

void bind_steps(nb::class_<Schedule>& schedule) {
  schedule
      .def(
          "split", split, arg("loop"), arg("factors"), arg("tail") = "peel",
          "Gives a loop for each factor, from the outside in. One may be None, and takes the rest.")
      .def("tile", tile, arg("y"), arg("x"), arg("y_factor"), arg("x_factor"),
           "Splits two loops, and gives the outer halves of both, followed by the inner ones.")
      .def(
          "fuse",
          [](Schedule& s, const nb::args& loops) { return named(s, s.fuse(loops_of(loops))); },
          "Joins adjacent loops, given from the outside in.")
      .def(
          "reorder", [](Schedule& s, const nb::args& loops) { s.reorder(loops_of(loops)); },
          "Puts loops of one stage in this order, in the places that they hold now.")
      .def("compute_at", on_both(&Schedule::compute_at), arg("stage"), arg("loop"),
           "Computes, in each iteration of the loop, the part of the stage that it reads.")
      .def("compute_root", on_stage(&Schedule::compute_root), arg("stage"),
           "Computes the stage whole.")
      .def("compute_inline", on_stage(&Schedule::compute_inline), arg("stage"),
           "Replaces each read of the stage by its formula.")
      .def(
          "store_at", on_both(&Schedule::store_at), arg("stage"), arg("loop"),
          "Keeps the stage's elements for a whole iteration, so that a sliding window reuses them.")
      .def("store_root", on_stage(&Schedule::store_root), arg("stage"),
           "Keeps the stage's elements for the whole run.")
      .def("cache_read", cache_read, arg("tensor"), arg("readers") = nb::none(), nb::kw_only(),
           arg("order") = nb::none(), arg("panel") = nb::none(),
           "Gives a new stage that copies the tensor, and which its readers read.")
      .def(
          "cache_write",
          [](Schedule& s, handle stage) { return s.cache_write(stage_of(s, stage)); }, arg("stage"),
          "Moves the computation to a new stage, which this one then copies.")
      .def(
          "rfactor",
          [](Schedule& s, handle loop, handle axis) {
            return s.rfactor(loop_of(loop), to_axis(axis));
          },
          arg("loop"), arg("axis") = 0,
          "Gives a new stage with a partial result for each iteration of a reduction loop.")
      .def("vectorize", on_loop(&Schedule::vectorize), arg("loop"))
      .def("unroll", on_loop(&Schedule::unroll), arg("loop"))
      .def("parallel", on_loop(&Schedule::parallel), arg("loop"))
      .def("bind", bind, arg("loop"), arg("axis"),
           R"(Ties a loop to a GPU's "blockIdx.x" or its like.)")
      .def(
          "tensorize",
          [](Schedule& s, handle loop, handle multiplier) {
            s.tensorize(loop_of(loop), to_text(multiplier, "`multiplier`"));
          },
          arg("loop"), arg("multiplier"),
          "Computes the nest from the loop inward with the multiplier of this name.")
      .def(
          "pipeline",
          [](Schedule& s, handle loop, handle buffers) {
            s.pipeline(loop_of(loop), to_int(buffers, "`buffers`"));
          },
          arg("loop"), arg("buffers") = 2,
          "On a GPU, makes the copies that are computed at the loop ahead of their use.")
      .def(
          "prefetch",
          [](Schedule& s, handle tensor, handle ahead, handle within) {
            s.prefetch(stage_of(s, tensor), loop_of(ahead),
                       loop_of(within.is_none() ? ahead : within));
          },
          arg("tensor"), arg("ahead"), arg("within") = nb::none(),
          "Fetches the block of an input after the one that an iteration of `ahead` reads.");
}

}  // namespace

void bind_schedule(nb::module_& module) {
  bind_records(module);
  nb::class_<Schedule> schedule(
      module, "Schedule", "How the loops of tensor expressions are arranged; at first, plainly.");
  bind_steps(schedule);
  schedule
      .def(
          "__init__",
          [](Schedule* self, handle inputs, handle outputs) {
            new (self) Schedule(to_tensors(inputs, "an input"), to_tensors(outputs, "an output"));
          },
          arg("inputs"), arg("outputs"))
      .def(
          "get_loops",
          [](const Schedule& s, handle stage) { return named(s, s.get_loops(stage_of(s, stage))); },
          arg("stage"), "The loops around a stage, then its own, from the outside in.")
      .def_prop_ro("trace",
                   [](const Schedule& s) { return Trace{s.trace(), state_of(s).trace.size()}; })
      .def("replay", replay, arg("trace"),
           "Repeats a trace or its JSON, and returns this schedule.")
      .def("__copy__", [](const Schedule& s) { return s; })
      .def("__deepcopy__", [](const Schedule& s, handle) { return s; })
      .def("__str__", [](const Schedule& s) { return to_python(to_string(s)); });

  module.def(
      "auto_schedule",
      [](handle inputs, handle outputs, handle target) {
        return auto_schedule(to_tensors(inputs, "an input"), to_tensors(outputs, "an output"),
                             to_text(target, "`target`"));
      },
      arg("inputs"), arg("outputs"), arg("target") = "host",
      "The default schedule for a target. It is made of ordinary steps, and more can follow.");
  module.def(
      "build",
      [](handle given, handle target, handle threads, handle records) {
        if (!nb::isinstance<Schedule>(given)) reject_type(given, "`schedule`", "a Schedule");
        const auto s = nb::cast<Schedule>(given);
        CompileOptions options;
        options.target = target.is_none() ? state_of(s).target : to_text(target, "`target`");
        options.threads = to_threads(threads);
        use_records(options, records);
        return without_gil([&] { return build(s, options); });
      },
      arg("schedule"), arg("target") = nb::none(), arg("threads") = nb::none(), nb::kw_only(),
      arg("records") = nb::none(),
      "A model of one kernel, whose inputs and outputs have the names of their tensors.");
}

}  // namespace tw::python
