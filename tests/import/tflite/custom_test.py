"""A custom operator of the user's gets the options that the file stores for it."""

import json

import numpy as np
import pytest
from flatbuffers import flexbuffers
from numpy.testing import assert_array_equal

import tilewright as tw
from tflite_models import Tensor, Writer
from tilewright import _operators, te

X = np.arange(4, dtype=np.float32)
OPTIONS = {"shift": 1, "scale": 2.5}


@pytest.fixture(autouse=True)
def affine(monkeypatch):
    monkeypatch.setattr(_operators, "registered", {})

    @tw.register_op("Affine")
    def _(x, shift=0, scale=1.0):
        return te.compute(x.shape, lambda i: x[(i + shift) % 4] * scale)


def custom(options):
    writer = Writer()
    writer.add("Affine", [Tensor("float32", X.shape)], None, flexbuffers.Dumps(options))
    return writer


@pytest.mark.parametrize("others", [{}, {"T": 1, "name": "unread"}])
def test_the_options_that_it_names_replace_its_defaults(others):
    model = tw.compile(custom(OPTIONS | others).finish())
    assert_array_equal(model.run({"t0": X})[0], np.roll(X, -1) * 2.5)


def test_options_may_lie_after_the_flatbuffer():
    writer = custom(OPTIONS)
    (operator,) = writer.graph.operators
    options, operator.customOptions = bytes(operator.customOptions), None
    operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = 4097, len(options)
    model = writer.finish().ljust(4097, b"\0") + options
    assert_array_equal(tw.compile(model).run({"t0": X})[0], np.roll(X, -1) * 2.5)
    with pytest.raises(tw.InvalidModel, match="past the end"):
        tw.import_model(model[:-1])


def test_each_kind_of_option_arrives():
    plain = {"big": 2**60 + 1, "whole": 2.0, "mode": "edge", "axes": [1, 2], "gains": [1, 0.5]}
    seen = {}

    @tw.register_op("Affine")
    def _(x, **options):
        seen.update(options)
        return x

    others = {"on": True, "blob": b"\1\xff", "nested": {"a": ["b"]}, "none": None}
    tw.import_model(custom(plain | others).finish())
    assert json.loads(seen.pop("nested")) == {"a": ["b"]}
    assert seen == plain | {"on": 1, "blob": [1, 255]}
    assert isinstance(seen["whole"], float)
