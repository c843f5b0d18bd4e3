"""The backend of `torch.compile`."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

import tilewright as tw
from tilewright._torch import origins, private
from tilewright._torch.backend_partition import partition
from tilewright._torch.backend_piece import Piece
from tilewright._torch.decompose import decompositions, kept_whole
from tilewright._torch.operators import operator_name

log = logging.getLogger("tilewright")

OPTIONS = ("cache", "optimize", "precision", "records", "weights")


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Compiles one graph that Dynamo has captured. `options` are keywords of `tw.compile`.

    `mode` and `name` mean something only to Inductor.
    """
    settings = checked_options(options or {})

    def compile_inference(graph: fx.GraphModule) -> Callable[..., Any]:
        restate_casts(graph)
        frozen = private.frozen_inputs(graph)
        whole, refusals = partition(graph, lambda part: Piece(part, frozen, settings).run)
        report(refusals)
        return whole.forward  # type: ignore[no-any-return]

    try:
        if not needs_gradients(module):
            composites = kept_whole(private.autocast_devices(module))
            fast = private.lower_for_inference(
                module, example_inputs, compile_inference, decompositions(), composites
            )
            return lambda *inputs: (module.forward if private.tracks_tangents() else fast)(*inputs)
        reason = "it needs gradients; call it under torch.no_grad() to compile it"
    except Exception as error:
        if private.is_restart(error):
            raise
        log.debug("The traceback:", exc_info=True)
        reason = f"it could not be lowered: {type(error).__name__}: {error}"
    log.warning("Tilewright runs a whole graph in PyTorch: %s", reason)
    return module.forward  # type: ignore[no-any-return]


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Raises any mistake now, since a later error would only send the graph to PyTorch."""
    if unknown := sorted(set(options) - set(OPTIONS)):
        raise tw.InvalidInput(
            f"the backend has no option {unknown[0]!r}; choose among {', '.join(OPTIONS)}"
        )
    settings = {"cache": True, **options}
    if options:
        trial = tw.Graph()
        trial.output("y", trial.input("x", (1,), "float32"))
        tw.compile(trial, **settings)
    return settings


def needs_gradients(module: fx.GraphModule) -> bool:
    """Whether autograd records any step. The graph may switch it on or off by itself."""
    return any(
        isinstance(value := node.meta.get("example_value"), torch.Tensor)
        and value.grad_fn is not None
        for node in module.graph.nodes
        if node.op != "placeholder"
    )


def restate_casts(module: fx.GraphModule) -> None:
    """A float that changes becomes a tensor after decomposition, with a cast that is not ATen's."""
    cast = torch.ops.prims.convert_element_type.default
    for node in module.graph.nodes:
        if node.target is cast:
            node.target = private.TO_COPY
            node.args, node.kwargs = node.args[:1], {"dtype": node.args[1]}


def report(refusals: Iterable[tuple[fx.Node, str]]) -> None:
    """Logs a line for each operator and reason."""
    nodes: dict[tuple[str, str], list[fx.Node]] = {}
    for node, reason in refusals:
        nodes.setdefault((operator_name(node.target), reason), []).append(node)
    for (operator, reason), alike in nodes.items():
        more = f"\n  and {len(alike) - 1} more" if len(alike) > 1 else ""
        places = origins.place(alike[0]) + more
        log.warning("Tilewright runs %s in PyTorch: %s\n  %s", operator, reason, places)
