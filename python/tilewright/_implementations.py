"""The user's own implementations of operators."""

import difflib
from collections.abc import Callable
from typing import Any, TypeVar, overload

from tilewright import _core, _operators

Definition = TypeVar("Definition", bound=Callable[..., Any])

registered: dict[tuple[str, str, str], _core.Implementation] = {}


@overload
def register_implementation(
    op: str,
    define: Definition,
    *,
    target: str = "any",
    priority: int = 15,
    name: str | None = None,
    condition: Callable[..., object] | None = None,
) -> Definition: ...
@overload
def register_implementation(
    op: str,
    *,
    target: str = "any",
    priority: int = 15,
    name: str | None = None,
    condition: Callable[..., object] | None = None,
) -> Callable[[Definition], Definition]: ...
def register_implementation(
    op: str,
    define: Callable[..., Any] | None = None,
    *,
    target: str = "any",
    priority: int = 15,
    name: str | None = None,
    condition: Callable[..., object] | None = None,
) -> Any:
    """Adds an implementation, or replaces one of that name and target. Also a decorator.

    `define` takes a `te.Tensor` for each operand, and by keyword the attributes that it names. It
    returns the results as tensor expressions, or a `Schedule` of them. `condition` takes the same,
    and says whether the implementation suits a node.

    `target` is "any", "cpu", "gpu", "x86", "arm", "opencl" or "cuda". Tilewright's own best has
    the priority 10, and an outside library 20. Of those with 10 or more, the most specific target
    wins, and then the highest priority. One with less is used only where tuning finds it faster.
    """
    op = _known_operator(op)
    if define is None:
        return lambda function: register_implementation(
            op, function, target=target, priority=priority, name=name, condition=condition
        )
    if not callable(define) or not (condition is None or callable(condition)):
        raise _core.InvalidInput("`define` and `condition` must be functions")
    name = getattr(define, "__name__", "user") if name is None else name
    made = _core.Implementation(
        op,
        name,
        target,
        priority,
        _operators.lenient(define),
        condition and _operators.lenient(condition),
    )
    registered[op, name, target] = made
    return define


def _known_operator(op: str) -> str:
    known = [*_operators.BUILT_IN, *_operators.registered]
    if op in known:
        return op
    if op in ("dense", "batch_matmul"):
        return "matmul"
    nearest = difflib.get_close_matches(str(op).lower(), known, 1, 0)[0]
    raise _core.InvalidInput(f'there is no operator "{op}"; did you mean "{nearest}"?')


def offer_implementations(options: _core.Options) -> None:
    for implementation in list(registered.values()):
        implementation.offer(options)
