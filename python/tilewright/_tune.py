"""Searching for faster schedules by measuring them."""

import importlib.util
import math
import numbers
import os
import shlex
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from tilewright import _core
from tilewright._compile import Libraries, Source, import_model, options_among


def tune(
    source: Source | _core.Graph | _core.Schedule,
    *,
    records: str | os.PathLike[str],
    target: str | None = None,
    seconds: float | None = None,
    trials: int | None = None,
    only: str | Sequence[str] | None = None,
    runner: str | Sequence[str] | None = None,
    cluster: str | None = None,
    timeout: float = 10,
    sizes: Mapping[str, int] | None = None,
    inputs: Mapping[str, Any] | None = None,
    search: Literal["guided", "random"] = "guided",
    rules: bool = True,
    seed: int | None = None,
    precision: Literal["tf32", "float16", "bfloat16"] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, Any] | None = None,
    state: Mapping[str, str] | None = None,
    signature: str | None = None,
    layouts: Mapping[str, Sequence[str]] | None = None,
    libs: Libraries | None = None,
    offload: Libraries | None = None,
    offload_exclude: Sequence[str] | None = None,
    optimize: Literal["speed", "size", "none"] = "speed",
    weights: Literal["float16", "int8", "int4"] | None = None,
    threads: int | None = None,
) -> _core.TuneReport:
    """Tunes a model, or the kernel of a `Schedule`, and appends each trial to the file `records`.

    It ends after `seconds` or after `trials` candidates, and with neither after a minute. A later
    call goes on from the records. Give `compile` or `build` the same file and the same options.

    `only` narrows it to the kernels with one of these operators. `runner` is a command that starts
    `tilewright-run worker` on another machine, and `cluster` the address of a Ray cluster. A trial
    has hung after `timeout` seconds. `sizes` are the values at which to measure sizes that stay
    symbolic, and the shapes of `inputs` give more; the report has those that were chosen. `seed`
    fixes the search's random choices. With `rules=False` a schedule's kernel is searched from plain
    loops, and the default schedule has no part. `target` is by default a schedule's own, or the
    host. The other options are those of `compile`.

    The report's `gain` is measured on the whole model. Records that make it slower are withdrawn.
    """
    start = time.monotonic()
    _check_limits(seconds=seconds, trials=trials, timeout=timeout)
    if records is None:
        raise _core.InvalidInput("tuning needs a file for its `records`")
    if search not in ("guided", "random"):
        raise _core.InvalidInput(f'`search` is "guided" or "random", not {search!r}')
    if cluster and importlib.util.find_spec("ray") is None:
        raise _core.Unsupported("a cluster needs Ray: pip install 'tilewright[cluster]'")
    if not isinstance(source, _core.Graph | _core.Schedule):
        source = import_model(
            source, shapes=shapes, dims=dims, constants=constants, state=state, signature=signature
        )
        shapes = dims = constants = state = signature = None
    if target is None and isinstance(source, _core.Schedule):
        target = ""
    options = options_among(locals())
    return _core.tune(
        source,
        options,
        seconds=max(seconds - (time.monotonic() - start), seconds / 2) if seconds else 0.0,
        trials=trials or 0,
        only=only.split(",") if isinstance(only, str) else list(only or ()),
        timeout=float(timeout),
        guided=search == "guided",
        rules=bool(rules),
        seed=seed,
        sizes=sizes,
        inputs=inputs,
        runner=shlex.join(map(str, runner))
        if isinstance(runner, list | tuple)
        else str(runner or ""),
        cluster=cluster or "",
        python=sys.executable,
    )


def _check_limits(**limits: object) -> None:
    for name, limit in limits.items():
        if limit is None and name != "timeout":
            continue
        if not isinstance(limit, numbers.Real) or not 0 < float(limit) < math.inf:
            raise _core.InvalidInput(f"`{name}` must be a positive number, not {limit!r}")
