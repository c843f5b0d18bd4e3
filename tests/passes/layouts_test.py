"""Layouts on request change how tensors are stored, and never the results."""

import re

import numpy as np
import pytest

import tilewright as tw
from programs import tilewright
from random_networks import Network, assert_close, onnxruntime_outputs, seeds
from samples import save


def random_layout(random, letters, usual):
    """A usual layout or any order, often with a block, which need not divide its dimension."""
    parts = list(random.choice([*usual, "".join(random.permutation(list(letters)))]))
    for letter in letters:
        if random.random() < (0.5 if letter in "COI" else 0.08):
            place = len(parts) if random.random() < 0.8 else random.integers(len(parts))
            parts.insert(place, f"{random.choice([1, 2, 4, 4, 8])}{letter.lower()}")
    return "".join(parts)


def random_requests(random, spatial):
    axes = "DHW"[-spatial:]
    data = [random_layout(random, f"NC{axes}", [f"NC{axes}", f"N{axes}C"]) for _ in range(4)]
    kernel = random.choice(["default", random_layout(random, f"OI{axes}", [f"O{axes}I"])])
    requests = {f"conv{spatial}d": [data[0], str(kernel)]}
    others = {
        f"conv{spatial}d_transpose": [data[1], str(kernel)],
        str(random.choice(["pool", f"max_pool{spatial}d", f"avg_pool{spatial}d"])): [data[2]],
        "resize": [data[3]],
    }
    return requests | {key: value for key, value in others.items() if random.random() < 0.5}


def random_case(seed):
    spatial = (2, 2, 2, 1, 3)[seed % 5]
    network = Network(seed, spatial, batch="n" if seed % 4 == 3 else None)
    network.conv("x")
    return network, network.grow(9), spatial


@pytest.mark.parametrize("seed", seeds(8, 80))
def test_random_networks_compile_in_random_layouts(seed):
    network, model, spatial = random_case(seed)
    requests = random_requests(network.random, spatial)
    compiled = tw.compile(model, layouts=requests, optimize="none" if seed % 3 == 2 else "speed")
    assert_close(compiled.run(network.feeds), onnxruntime_outputs(model, network.feeds))
    graph = compiled.source("graph")
    found = set(re.findall(rf'= conv{spatial}d\(.*data_layout="?(\w+)', graph))
    assert found == {requests[f"conv{spatial}d"][0]}


@pytest.mark.parametrize("seed", seeds(8, 80))
def test_random_networks_convert_from_one_random_layout_to_another(seed):
    network, model, spatial = random_case(1000 + seed)
    graph = tw.import_model(model)
    for _ in range(3):
        requests = random_requests(network.random, spatial)
        graph = tw.convert_layout(graph, requests)
        found = {node.attrs["data_layout"] for node in graph.nodes if node.op == f"conv{spatial}d"}
        assert found == {requests[f"conv{spatial}d"][0]}
    compiled = tw.compile(graph, optimize="speed" if seed % 3 == 2 else "none")
    assert_close(compiled.run(network.feeds), onnxruntime_outputs(model, network.feeds))


def small_network():
    network = Network(0)
    return network, network.model([network.pool(network.activation(network.conv("x")))])


def test_the_command_line_takes_several_layouts(workdir):
    _, model = small_network()
    options = ["--layout", "conv2d=NCHW4c,default", "--layout", "pool=NHWC"]
    graph = tilewright("compile", save(model), *options, "--emit", "graph")
    assert re.findall(r'dst_layout="?(\w+)', graph) == ["NCHW4c", "NHWC", "NCHW"]
    assert "conv2d=NHWC,default" in tilewright("inspect", "model.onnx", "--layout=NHWC", status=2)
    assert "[data, kernel]" in tilewright("run", "model.onnx", "--layout=conv2d=NHWC", status=2)


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        ({"conv2d": ["default", "OIHW"]}, "such as NCHW, NHWC or NCHW8c"),
        ({"conv2d": ["NHWC"]}, r"2 layouts, \[data, kernel\].*given 1"),
        ({"conv2d": ["NHWC", "HWIO", "NHWC"]}, r"\[data, kernel\].*given 3"),
        ({"conv2d": "NHWC"}, "must be a list"),
        ({"pool": ["NHWC", "default"]}, r"1 layout, \[data\]"),
        ({"conv2": ["NHWC", "default"]}, 'quantized_conv2d, .*resize.*did you mean "conv2d"'),
        ({"conv3d": ["NHWC", "default"]}, "each of the letters NCDHW once"),
        ({"conv2d": ["NHWC", "NHWC"]}, "each of the letters OIHW once"),
        *(
            ({"conv2d": [layout, "default"]}, "is not a layout")
            for layout in ("", "nhwc", "NHWCC", "NCHW8", "NCHWc", "NCHW0c", "NCHW-8c", "NCHW8C")
        ),
        ({"conv2d": ["NCHW4c2c", "default"]}, "at most one block"),
        ({"conv2d": ["NCHW99999999999999999999c", "default"]}, "1 to 1024"),
    ],
)
def test_a_bad_request_says_what_is_accepted(requests, message):
    with pytest.raises(tw.InvalidInput, match=message):
        tw.compile(small_network()[1], layouts=requests)


def test_integer_division_never_sees_the_padding_of_a_block():
    network = Network(1)
    y = network.add(
        "Conv", ["x", network.constant(np.zeros((3, network.shapes["x"][1], 1, 1), "f"))]
    )
    y = network.add("Add", [y, network.constant(np.full((1, 3, 1, 1), 2, "f"))])
    y = network.add("Div", [network.constant(np.int32(7)), network.add("Cast", [y], to=6)])
    shape = [network.shapes["x"][0], 3, *network.shapes["x"][2:]]
    model = network.model([network.add("Cast", [y], shape, to=1)])
    (found,) = tw.compile(model, layouts={"conv2d": ["NCHW8c", "default"]}).run(network.feeds)
    np.testing.assert_array_equal(found, np.full(shape, 3))
