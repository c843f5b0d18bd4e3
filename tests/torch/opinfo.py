"""Runs the samples of PyTorch's own tests of its operators, and prints what became of them as JSON.

Importing them changes PyTorch's global settings, so this is a program of its own.
"""

import argparse
import collections
import json
import random
import sys
import warnings
from dataclasses import dataclass

import torch
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import tilewright as tw
from tilewright._torch import private
from tilewright._torch.decompose import decompositions, kept_whole
from tilewright._torch.importer import import_graph
from tilewright._torch.operators import is_random

SAMPLES_PER_MODEL = 24
DECOMPOSITIONS = decompositions()

# Where elements are equal, these may give the index of any of them.
ANY_AMONG_EQUALS = {"topk", "sort", "argsort", "kthvalue", "median"}


@dataclass
class Case:
    name: str
    index: int
    function: object
    tensors: list
    expected: list
    module: object = None


def results_of(function, tensors):
    """As a flat list of real tensors."""
    results = [x for x in pytree.tree_leaves(function(*tensors)) if x is not None]
    results = [x if isinstance(x, torch.Tensor) else as_tensor(x) for x in results]
    return [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in results]


def as_tensor(number):
    kinds = {torch.bool: bool | torch.SymBool, torch.int64: int | torch.SymInt}
    dtype = next((d for d, kind in kinds.items() if isinstance(number, kind)), torch.float64)
    return torch.scalar_tensor(number, dtype=dtype)


def as_function(op, sample):
    leaves, spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))

    def function(*tensors):
        given = iter(tensors)
        filled = [next(given) if isinstance(x, torch.Tensor) else x for x in leaves]
        first, args, kwargs = pytree.tree_unflatten(filled, spec)
        return op(first, *args, **kwargs)

    return function, [x.detach() for x in leaves if isinstance(x, torch.Tensor)]


def copies(tensors):
    return [x.clone(memory_format=torch.contiguous_format) for x in tensors]


def trace(case, mode):
    def traced(function):
        return make_fx(function, DECOMPOSITIONS, tracing_mode=mode)(*copies(case.tensors))

    module = traced(lambda *tensors: results_of(case.function, tensors))
    if any(private.is_mutating(node.target) for node in module.graph.nodes):
        impure = module
        module = traced(torch.func.functionalize(lambda *xs: impure(*[x.clone() for x in xs])))
    module.graph.eliminate_dead_code()
    return module


def joined(cases):
    """One graph that holds them all, since each compilation has a fixed cost."""
    graph, root, results = torch.fx.Graph(), torch.nn.Module(), []
    for case in cases:
        copied = {}
        results += graph.graph_copy(case.module.graph, copied)
        for node in copied.values():
            if node.op == "get_attr":
                root.register_buffer(node.name, getattr(case.module, node.target))
            if node.op in ("get_attr", "placeholder"):
                node.target = node.name
    graph.output(results)
    return torch.fx.GraphModule(root, graph)


def names_of(tensors):
    return [f"x{i}" for i in range(len(tensors))]


def run(cases):
    tensors = copies([x for case in cases for x in case.tensors])
    model = tw.compile(import_graph(joined(cases), names_of(tensors)), threads=1)
    arrays = iter(model.run(dict(zip(names_of(tensors), tensors, strict=True))))
    return [[from_array(next(arrays)) for _ in case.expected] for case in cases]


def from_array(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def is_close(actual, expected, **tolerances):
    try:
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)
    except AssertionError:
        return False
    return True


def is_as_accurate(case, position, actual):
    """Against a run in float64, for sums in another order and halves that are rounded later."""
    eager = case.expected[position]
    if not actual.is_floating_point() or (actual.shape, actual.dtype) != (eager.shape, eager.dtype):
        return False
    wide = [x.double() if x.is_floating_point() else x for x in copies(case.tensors)]
    exact = results_of(case.function, wide)[position].double()
    if is_close(actual, exact.to(actual.dtype)):
        return True
    own_error = (eager - exact).abs().nan_to_num(0, 0, 0).max()
    allowed = max(4 * own_error, 1e-5 * exact.abs().nan_to_num(0, 0, 0).max())
    return is_close(actual.double(), exact, atol=float(allowed), rtol=0)


def picks_equal_elements(case, actual, expected):
    x = case.tensors[0]
    return case.name in ANY_AMONG_EQUALS and any(
        is_close(*(x.take_along_dim(i, axis) for i in pair))
        for axis in range(x.dim())
        for pair in [[i if i.dim() == x.dim() else i.unsqueeze(axis) for i in (actual, expected)]]
        if all(size == x.shape[a] for a, size in enumerate(pair[0].shape) if a != axis)
        and max(pair[0].max(), pair[1].max()) < x.shape[axis]
    )


def judge(case, results):
    for i, (actual, expected) in enumerate(zip(results, case.expected, strict=True)):
        if is_close(actual, expected) or is_as_accurate(case, i, actual):
            continue
        if actual.dtype != torch.int64 or not picks_equal_elements(case, actual, expected):
            return "wrong", f"{actual.flatten()[:8]} for {expected.flatten()[:8]}"
    return "right", ""


def outcomes(cases):
    try:
        results = run(cases)
    except tw.Error as error:
        if len(cases) == 1:
            return [("failed", str(error))]
        return outcomes(cases[: len(cases) // 2]) + outcomes(cases[len(cases) // 2 :])
    return list(map(judge, cases, results))


def prepare(op, index, sample, symbolic):
    """A case that can be imported, or an outcome."""
    function, tensors = as_function(op, sample)
    if any(x.layout != torch.strided for x in tensors):
        return "unsupported", "it is sparse"
    try:
        case = Case(op.full_name, index, function, tensors, results_of(function, copies(tensors)))
    except Exception as error:
        return "no answer", repr(error)
    if "empty" in op.name or not case.expected:
        return "no answer", "it gives no defined elements"
    try:
        case.module = trace(case, "symbolic" if symbolic else "fake")
    except Exception as error:
        return "untraceable", repr(error)
    if any(map(is_random, case.module.graph.nodes)):
        return "no answer", "it is random"
    try:
        import_graph(case.module, names_of(tensors))
    except tw.Error as error:
        return "unsupported" if isinstance(error, tw.Unsupported) else "failed", str(error)
    return case


def each_outcome(dtype, ops, choose, symbolic):
    waiting = []

    def flush():
        done = [(c.name, c.index, *o) for c, o in zip(waiting, outcomes(waiting), strict=True)]
        waiting.clear()
        return done

    for op in ops:
        torch.manual_seed(0)
        # `sample_inputs` gives the same, but spends 0.1 s on looking for the calling test.
        samples = op.sample_inputs_func(op, "cpu", dtype, requires_grad=False)
        for index, sample in choose(list(enumerate(samples))):
            case = prepare(op, index, sample, symbolic)
            if isinstance(case, Case):
                waiting.append(case)
            else:
                yield op.full_name, index, *case
            # The symbols of different traces have the same names.
            if len(waiting) == (1 if symbolic else SAMPLES_PER_MODEL):
                yield from flush()
    yield from flush() if waiting else ()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the operators; by default all")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--operators", type=int, help="draw only so many")
    parser.add_argument("--samples", type=int, help="draw at most so many of each operator")
    parser.add_argument("--symbolic", action="store_true", help="trace with open sizes")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    dice, dtype = random.Random(options.seed), getattr(torch, options.dtype)

    def draw(items, count):
        return dice.sample(items, count) if count and count < len(items) else items

    ops = [op for op in op_db if op.supports_dtype(dtype, "cpu")]
    ops = [op for op in ops if not options.names or op.full_name in options.names]
    counts, faults = collections.Counter(), []
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with _override_composite_implicit_decomp(kept_whole([])):
        chosen = draw(ops, options.operators)
        for name, index, outcome, detail in each_outcome(
            dtype, chosen, lambda samples: draw(samples, options.samples), options.symbolic
        ):
            counts[outcome] += 1
            print(outcome, name, index, " ".join(detail.split())[:300], file=sys.stderr)
            if outcome in ("wrong", "failed"):
                faults.append(f"{name}, sample {index}: {detail}")
    print(json.dumps({"counts": counts, "faults": faults}))


if __name__ == "__main__":
    main()
