"""Passes over a graph. Each returns a new one."""

import os
from collections.abc import Iterable, Mapping, Sequence

from tilewright import _core

Pattern = str | os.PathLike[str] | Sequence[str]


def convert_layout(graph: _core.Graph, layouts: Mapping[str, Sequence[str]]) -> _core.Graph:
    """Gives operators the layouts that are asked for, such as `{"conv2d": ["NHWC", "default"]}`.

    Their neighbours follow, and the graph's inputs and outputs keep their layout.
    """
    return _core.convert_layout(checked(graph), _core.Options(layouts=layouts))


def partition(
    graph: _core.Graph,
    patterns: str | os.PathLike[str] | Iterable[Pattern] | Mapping[str, Pattern],
    exclude: Sequence[str] = (),
) -> _core.Graph:
    """Merges the nodes that are accepted into the largest `region` nodes that form no cycle.

    `patterns` is a library, as `compile` takes for `offload`, or a collection of libraries and
    patterns. A pattern is an operator, or several in a row: `"conv2d add? relu|clip"` or
    `("conv2d", "relu")`. The source nodes named in `exclude` stay outside.
    """
    graph = checked(graph)
    if isinstance(patterns, str | os.PathLike):
        return _core.partition(graph, _core.Options(offload=patterns, offload_exclude=exclude), [])
    if not isinstance(patterns, Iterable):
        raise _core.InvalidInput(
            f"`patterns` must be a library or a list of patterns, not {type(patterns).__name__}"
        )
    libraries: list[str | os.PathLike[str]] = []
    chains: list[object] = []
    for item in patterns.values() if isinstance(patterns, Mapping) else patterns:
        if isinstance(item, os.PathLike) or (isinstance(item, str) and is_library(item)):
            libraries.append(item)
        else:
            chains.append(" ".join(map(str, item)) if isinstance(item, list | tuple) else item)
    return _core.partition(graph, _core.Options(offload=libraries, offload_exclude=exclude), chains)


def is_library(name: str) -> bool:
    return name in ("dnnl", "cblas") or name.endswith(".so")


def checked(graph: object) -> _core.Graph:
    if not isinstance(graph, _core.Graph):
        raise _core.InvalidInput(
            f"a pass takes a Graph, such as import_model gives, not {type(graph).__name__}"
        )
    return graph
