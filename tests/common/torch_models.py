"""Comparing a compiled PyTorch module with the module itself."""

import numpy as np
import torch
from torch.utils import _pytree as pytree


class Function(torch.nn.Module):
    """Its inputs are named x_0, x_1 and so on."""

    def __init__(self, function, *modules):
        super().__init__()
        self.function = function
        self.parts = torch.nn.ModuleList(modules)

    def forward(self, *x):
        return self.function(*self.parts, *x)


def run(model, *inputs):
    tensors = pytree.tree_leaves(inputs)
    return model.run({info.name: x for info, x in zip(model.inputs, tensors, strict=True)})


def tensors_of(result):
    return [x for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor)]


def assert_same(arrays, result, tolerance=1e-5):
    """The tolerance is a share of the largest element."""
    for actual, expected in zip(arrays, tensors_of(result), strict=True):
        assert (actual.shape, f"torch.{actual.dtype}") == (expected.shape, str(expected.dtype))
        wide = expected.detach().double().numpy()
        allowed = tolerance * np.abs(wide).max(initial=0, where=np.isfinite(wide))
        np.testing.assert_allclose(actual.astype(np.float64), wide, rtol=0, atol=allowed)


def assert_agrees(model, module, *inputs, tolerance=1e-5):
    arrays = run(model, *inputs)
    with torch.no_grad():
        assert_same(arrays, module(*inputs), tolerance)
