"""Regions are as large as they can be without a cycle, and keep the results."""

import itertools

import numpy as np
import pytest

import tilewright as tw
from random_networks import Network, assert_close, onnxruntime_outputs, seeds
from samples import X, dense, dense_of

FORMULAS = {
    "add": np.add,
    "subtract": np.subtract,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "tanh": np.tanh,
    "sin": np.sin,
    "abs": np.abs,
}


def random_graph(random, size):
    """A graph, its inputs and numpy's outputs. Operands are recent, so diamonds abound."""
    graph = tw.Graph()
    feeds = {name: random.standard_normal((3, 5), np.float32) for name in "xy"}
    values = [(graph.input(name, ("n", 5)), array) for name, array in feeds.items()]
    unread = set()
    for index in range(2, size + 2):
        op = str(random.choice(list(FORMULAS)))
        picks = random.integers(max(index - 5, 0), index, FORMULAS[op].nin)
        operands, arrays = zip(*(values[pick] for pick in picks), strict=True)
        values.append((getattr(tw.ops, op)(*operands), FORMULAS[op](*arrays)))
        unread = unread - set(picks) | {index}
    outputs = [*sorted(unread), *random.integers(0, len(values), 3)]
    for position, index in enumerate(outputs):
        graph.output(f"out{position}", values[index][0])
    return graph, feeds, [values[index][1] for index in outputs]


def ops_inside(node):
    return [inner.op for inner in node.regions[0].nodes]


def assert_no_two_regions_could_merge(graph):
    nodes = graph.nodes
    makers = {value: index for index, node in enumerate(nodes) for value in node.outputs}
    reads = [{makers[value] for value in node.inputs if value in makers} for node in nodes]
    ancestors = []
    for index, direct in enumerate(reads):
        assert all(maker < index for maker in direct)
        ancestors.append(direct.union(*(ancestors[maker] for maker in direct)))
    for first, second in itertools.combinations(range(len(nodes)), 2):
        if nodes[first].op == nodes[second].op == "region" and first in reads[second]:
            assert any(first in ancestors[other] for other in reads[second])


@pytest.mark.parametrize("seed", seeds(12, 100))
def test_random_graphs_keep_their_results_under_random_support(seed):
    random = np.random.default_rng(seed)
    graph, feeds, expected = random_graph(random, 24)
    supported = {op for op in FORMULAS if random.random() < 0.65}
    parts = tw.partition(graph, supported)
    regions = [node for node in parts.nodes if node.op == "region"]
    inside = [op for region in regions for op in ops_inside(region)]
    assert sorted(inside) == sorted(node.op for node in graph.nodes if node.op in supported)
    assert len(inside) + len(parts.nodes) - len(regions) == len(graph.nodes)
    assert_no_two_regions_could_merge(parts)
    assert_close(tw.compile(parts).run(feeds), expected)

    # The same through a real library, which refuses sines and is refused some nodes.
    excluded = [node.name for node in graph.nodes if random.random() < 0.2]
    parts = tw.partition(graph, "dnnl", excluded)
    outside = [node.name for node in parts.nodes if node.op != "region"]
    assert set(outside) == {node.name for node in graph.nodes if node.op == "sin"} | set(excluded)
    assert_no_two_regions_could_merge(parts)
    assert_close(tw.compile(parts, dims={"n": 3} if seed % 2 else None).run(feeds), expected)


@pytest.mark.parametrize("seed", seeds(3, 30))
def test_a_partitioned_network_compiles_for_its_library(seed):
    network = Network(seed, batch="n")
    network.conv("x")
    model = network.grow(10)
    parts = tw.partition(tw.import_model(model), ["dnnl"])
    compiled = tw.compile(parts, shapes={"x": network.shapes["x"]} if seed % 2 else None)
    assert "dnnl" in [kernel.device for kernel in compiled.kernels]
    assert_close(compiled.run(network.feeds), onnxruntime_outputs(model, network.feeds))


def test_a_pattern_matches_whole_and_only_where_nothing_else_needs_its_inside():
    graph = tw.Graph()
    x = graph.input("x", (4,))
    shared = tw.ops.exp(x)
    graph.output("a", tw.ops.relu(shared))
    graph.output("b", tw.ops.sin(shared))
    graph.output("c", tw.ops.relu(tw.ops.exp(tw.ops.sin(x))))
    graph.output("d", tw.ops.relu(tw.ops.abs(tw.ops.tanh(x))))
    for patterns in (["exp|tanh abs? relu"], {"short": ("exp", "relu"), "long": "tanh abs relu"}):
        found = [ops_inside(n) for n in tw.partition(graph, patterns).nodes if n.op == "region"]
        assert found == [["exp", "relu"], ["tanh", "abs", "relu"]]


def test_the_given_graph_is_left_as_it_was():
    graph = tw.import_model(dense())
    before = str(graph)
    (region,) = tw.partition(graph, "dnnl").nodes
    assert (region.attrs["library"], ops_inside(region)) == ("dnnl", ["matmul", "relu"])
    assert str(graph) == before
    np.testing.assert_array_equal(tw.compile(graph).run({"x": X})[0], dense_of(X))


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (["matmull"], 'did you mean "matmul"'),
        (["add? relu"], "not optional"),
        ([""], "is not a pattern"),
        ([7], "pattern"),
        (7, "list of patterns"),
        ("dnn", 'did you mean "dnnl"'),
    ],
)
def test_bad_patterns_are_explained(patterns, message):
    with pytest.raises(tw.Error, match=message):
        tw.partition(tw.import_model(dense()), patterns)
