"""Seeded random ONNX graphs. A recipe proposes a node, which stays if ONNX Runtime can run it."""

import random

import numpy as np
from onnx import helper

from graph_recipes import RECIPES
from onnx_models import make_model, reference_session

MAX_ELEMENTS = 20_000


class Discard(Exception):
    """The proposed node is invalid, or a poor test."""


class RandomGraph:
    def __init__(self, seed, steps, recipes=RECIPES):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.values = {}
        self.operands = {}  # What may be a constant or an input.
        self.rounded = set()  # What two correct programs may round differently.
        self.nodes = []
        self.data = {"x": self.floats(self.shape())}
        self.values.update(self.data)
        self.tensors = ["x"]
        done = 0
        for _ in range(40 * steps):
            done += self._attempt(self.random.choice(recipes))
            if done == steps:
                break
        read = {name for node in self.nodes for name in [*node.input, *_captured(node)]}
        results = [name for node in self.nodes for name in node.output if name]
        self.outputs = [name for name in results if name not in read or self.chance(0.1)] or ["x"]
        self.operands = {name: x for name, x in self.operands.items() if name in read}

    def variant(self, constants):
        """The model with these operands as constants, and the feeds for the rest."""
        fixed = {name: self.operands[name] for name in constants}
        feeds = self.data | {name: x for name, x in self.operands.items() if name not in fixed}
        return make_model(self.nodes, feeds, self.outputs, fixed), feeds

    def expected(self):
        return [self.values[name] for name in self.outputs]

    def _attempt(self, recipe):
        kept = len(self.nodes)
        name = self.tensors[-1] if self.chance(0.75) else self.random.choice(self.tensors)
        try:
            result = recipe(self, name, self.values[name].shape)
        except (Discard, IndexError, ValueError):
            del self.nodes[kept:]
            return False
        if self.values[result].dtype == np.float32:
            self.tensors.append(result)
        return True

    # What follows is for recipes.

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def between(self, low, high):
        return self.random.randint(low, high)

    def axis(self, shape):
        return self.between(-len(shape), len(shape) - 1)

    def axes(self, shape):
        chosen = self.random.sample(range(len(shape)), self.between(1, len(shape)))
        return [axis - len(shape) * self.chance() for axis in chosen]

    def size(self):
        return self.pick(1, 1, 2, 3, 4, 5, 6, 8, 9, 16, 17, 24)

    def shape(self):
        shape = [self.size() for _ in range(self.pick(0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 4, 5))]
        while np.prod(shape) > MAX_ELEMENTS / 4:
            shape[self.axis(shape)] = self.pick(1, 2, 3)
        if shape and self.chance(0.03):
            shape[self.axis(shape)] = 0
        return shape

    def floats(self, shape):
        return self.numbers.standard_normal(shape).astype(np.float32)

    def operand(self, value, dtype=None):
        name = f"operand{len(self.operands)}"
        self.operands[name] = self.values[name] = np.asarray(value, dtype)
        return name

    def weights(self, *shape, scale=1.0):
        return self.operand(self.floats(shape) * scale, np.float32)

    def integers(self, value):
        return self.operand(value, np.int64)

    def like(self, shape):
        """An earlier tensor of this shape, or a new one that broadcasts to it."""
        matches = [name for name in self.tensors if self.values[name].shape == tuple(shape)]
        if matches and self.chance():
            return self.random.choice(matches)
        return self.weights(*[self.pick(1, size) for size in shape[self.between(0, len(shape)) :]])

    def require(self, condition):
        if not condition:
            raise Discard

    def exact(self, name):
        """For an operator with jumps, which would magnify a difference in rounding."""
        self.require(name not in self.rounded)
        return name

    def add(self, op, *inputs, outputs=1, rounds=True, **attributes):
        names = [f"{op}{len(self.values)}_{i}" for i in range(outputs)]
        node = helper.make_node(op, inputs, names, **attributes)
        feeds = {name: self.values[name] for name in [*inputs, *_captured(node)] if name}
        try:
            results = reference_session(make_model([node], feeds, names)).run(None, feeds)
        except Exception as error:
            raise Discard from error
        self.require(all(x.size <= MAX_ELEMENTS and x.ndim <= 6 for x in results))
        self.require(all(np.all(np.abs(x.astype(float)) < 1e4) for x in results))
        self.values.update(zip(names, results, strict=True))
        if rounds or self.rounded & feeds.keys():
            self.rounded.update(names)
        self.nodes.append(node)
        return names[0]

    def move(self, op, *inputs, **attributes):
        """Adds a node whose results are exact."""
        return self.add(op, *inputs, rounds=False, **attributes)


def _captured(node):
    for attribute in node.attribute:
        graph = attribute.g
        own = {value.name for value in graph.input} | {n for x in graph.node for n in x.output}
        yield from (name for inner in graph.node for name in inner.input if name not in own)
