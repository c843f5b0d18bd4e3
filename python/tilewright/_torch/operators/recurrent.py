"""LSTM, GRU and RNN layers, each as a loop of the graph."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright._core import Unsupported
from tilewright._torch.call import Call, Table
from tilewright._torch.terms import Iteration, Size, Term, concat, stack

table = Table()


class Cell(NamedTuple):
    op: str
    gates: Sequence[int]  # Where PyTorch keeps each of ONNX's.
    attrs: dict[str, Any]


def _run(
    cell: Cell, x: Term, initial: Sequence[Term], weights: Sequence[Term], reverse: bool
) -> list[Term]:
    """One direction of one layer: the output of each step, and then the last states."""

    def reordered(stacked: Term) -> Term:
        size = stacked.shape[0] // len(cell.gates)
        return concat([stacked.slice(0, gate * size, size) for gate in cell.gates], 0).unsqueeze(0)

    inner, recurrence, *biases = map(reordered, weights)
    inputs = [x, inner, recurrence, concat(biases, 1) if biases else None, None]
    y, *states = x.composer.onnx(
        cell.op,
        [*inputs, *(state.unsqueeze(0) for state in initial)],
        1 + len(initial),
        direction="reverse" if reverse else "forward",
        **cell.attrs,
    )
    return [y.squeeze(1), *(state.squeeze(0) for state in states)]


def _run_projected(
    x: Term, initial: Sequence[Term], weights: Sequence[Term], reverse: bool
) -> list[Term]:
    """The same for an LSTM whose output goes through a matrix, which ONNX lacks."""
    inner, recurrence, *biases, projection = (weight.move(0, -1) for weight in weights)
    inputs = x @ inner + (biases[0] + biases[1]) if biases else x @ inner
    steps, size = x.shape[0], projection.shape[0]

    def step(index: Size, state: list[Term]) -> Iteration:
        sums = state[0] @ recurrence + inputs.take(0, steps - 1 - index if reverse else index)
        admit, keep, news, show = (sums.slice(1, gate * size, size) for gate in range(4))
        memory = keep.map("sigmoid") * state[1] + admit.map("sigmoid") * news.map("tanh")
        output = (show.map("sigmoid") * memory.map("tanh")) @ projection
        return Iteration([output, memory], [output])

    *states, y = x.composer.loop(steps, initial, step)
    return [y.slice(0, steps - 1, steps, -1) if reverse else y, *states]


def _layers(
    cell: Cell,
    _: Call,
    x: Term,
    given: Term | Sequence[Term],
    parameters: Sequence[Term],
    _has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Term]:
    if training and dropout and layers > 1:
        raise Unsupported("dropout is for training; call the module's `eval()`")
    initial = [given] if isinstance(given, Term) else given
    directions = 2 if bidirectional else 1
    count = len(parameters) // (layers * directions)
    run = _run_projected if count % 2 else functools.partial(_run, cell)
    x = x.move(1, 0) if batch_first else x
    last = []
    for layer in range(layers):
        outputs = []
        for i in range(layer * directions, (layer + 1) * directions):
            weights = parameters[i * count : (i + 1) * count]
            y, *states = run(x, [s.take(0, i) for s in initial], weights, i % directions == 1)
            outputs.append(y)
            last.append(states)
        x = concat(outputs, 2)
    return [x.move(0, 1) if batch_first else x, *(stack(s, 0) for s in zip(*last, strict=True))]


for _name, _cell in {
    "lstm": Cell("LSTM", (0, 3, 1, 2), {}),
    "gru": Cell("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    "rnn_tanh": Cell("RNN", (0,), {}),
    "rnn_relu": Cell("RNN", (0,), {"activations": ["Relu"]}),
}.items():
    table(f"{_name}.input")(functools.partial(_layers, _cell))
