"""The errors for names that TVM has and we lack. Each shows our spelling."""

import functools
from collections.abc import Callable, Mapping
from typing import NoReturn, ParamSpec, TypeVar

from tilewright import _core
from tilewright._arguments import InvalidArgument
from tilewright._core import te as _te

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_SCHEDULE = "use `tw.Schedule(inputs, outputs)`, or `tw.auto_schedule(inputs, outputs)`"
_LOOPS = "`s.get_loops(T)` gives the loops of a tensor, with those of its reduction last"
_ARRAYS = "`model.run({name: array})` takes numpy or DLPack arrays, and returns the outputs"
_TUNE = "use `tw.tune`"
_MODELS = "use `tw.compile` for a model's file, and `tw.Graph` with `tw.ops` to write one"

PACKAGE = {
    "lower": '`print(schedule)` shows the loops, and so does `model.source("loops")`',
    "target": 'a target is a string, as in `tw.build(s, target="llvm -mcpu=skylake-avx512")`',
    "runtime": "`tw.load` opens a saved library, and " + _ARRAYS,
    "tir": "`te` has the functions, `te.Builder` writes statements, and `tw.Schedule` the steps",
    "topi": "`tw.ops` has the operators, and `tw.auto_schedule` the schedules",
    **dict.fromkeys(("nd", "cpu", "cuda", "gpu", "device"), _ARRAYS),
    **dict.fromkeys(("relay", "relax", "IRModule"), _MODELS),
    **dict.fromkeys(("autotvm", "auto_scheduler", "meta_schedule"), _TUNE),
}
TE = {
    **dict.fromkeys(("create_schedule", "create_prim_func"), _SCHEDULE),
    **dict.fromkeys(("extern", "scan", "hybrid"), "write the statements with `te.Builder`"),
    "thread_axis": 'give its name, as in `s.bind(loop, "threadIdx.x")`',
    "nearbyint": "use `te.round`",
    "ceildiv": "use `(a + b - 1) // b`",
    "exp2": "use `te.pow(2.0, x)`",
    "log2": "use `te.log(x) / math.log(2)`",
    "log10": "use `te.log(x) / math.log(10)`",
    "isinf": "use `te.abs(x) == math.inf`",
    "isfinite": "use `te.abs(x) < math.inf`",
}
_TENSOR = {
    "op": f"a tensor names its own stage, as in `tw.Schedule([A], [T])`, and {_LOOPS}",
    "axis": _LOOPS,
}
_STEPS = {
    **dict.fromkeys(("get_block", "get_sblock"), "use `s.stage(name)`, or give a step the name"),
    "mod": "give the schedule itself to `print` or to `tw.build`",
    "show": "use `print(s)`, or `print(s.to_python())` for the steps",
    "decompose_reduction": "leave it out, since lowering places the start of each reduction",
    "set_scope": "leave it out, since `s.compute_at` decides the memory of a stage",
    "reverse_compute_at": "use `s.compute_at(producer, loop)` with a loop of the consumer",
    "reverse_compute_inline": "use `s.compute_inline(producer)`, or `s.compute_at`",
    "storage_align": "leave it out, since lowering pads a GPU's shared memory",
    "double_buffer": "use `s.pipeline(loop, 2)`",
    **dict.fromkeys(("pragma", "annotate"), "use a step such as `s.unroll` or `s.pipeline`"),
}
_MODEL = {
    "time_evaluator": "use `model.benchmark(feeds)`",
    "export_library": "use `model.save(path)`",
    **dict.fromkeys(("get_source", "imported_modules"), 'use `model.source("asm")` or its like'),
    **dict.fromkeys(("set_input", "get_output"), _ARRAYS),
}
_KEYWORDS = {
    "fcompute": "use `element=`",
    "dom": "use `extent=`",
    "init": "add the first value to the result, or give `te.reduce` an `identity`",
    **dict.fromkeys(("tag", "attrs", "varargs_names", "thread_tag"), "leave it out"),
}


def hinting(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Has a function answer the keywords that TVM's function of its name takes."""

    @functools.wraps(function)
    def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        if name := next((name for name in keywords if name in _KEYWORDS), None):
            message = f"{function.__name__}() has no `{name}=`, which is TVM's; {_KEYWORDS[name]}"
            raise InvalidArgument(message)
        return function(*arguments, **keywords)

    return checked


def no_attribute(owner: str, name: str, hints: Mapping[str, str]) -> AttributeError:
    hint = f", which is TVM's; {hints[name]}" if name in hints else ""
    return AttributeError(f"{owner} has no attribute {name!r}{hint}")


def _missing(hints: Mapping[str, str]) -> Callable[[object, str], NoReturn]:
    def method(self: object, name: str) -> NoReturn:
        raise no_attribute(f"{type(self).__name__!r} object", name, hints)

    return method


def _refuse(message: str) -> Callable[..., NoReturn]:
    def method(*_arguments: object, **_keywords: object) -> NoReturn:
        raise _core.InvalidInput(message)

    return method


def add_hints() -> None:
    """Gives the native classes their errors."""
    by_stage = (
        "TVM's `s[T].split(x, factor=8)` is `s.split(x, factor=8)` here, and "
        f"`s[T].compute_at(s[U], x)` is `s.compute_at(T, x)`; {_LOOPS}"
    )
    methods: list[tuple[type, str, object]] = [
        (_te.Tensor, "__getattr__", _missing(_TENSOR)),
        (_core.Schedule, "__getattr__", _missing(_STEPS)),
        (_core.Schedule, "__getitem__", _refuse(by_stage)),
        (_core.Schedule, "__iter__", None),
        (_core.Model, "__getattr__", _missing(_MODEL)),
        (_core.Model, "__call__", _refuse("a model is not called; " + _ARRAYS)),
    ]
    for owner, name, method in methods:
        setattr(owner, name, method)
