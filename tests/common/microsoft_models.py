"""Models of one of ONNX Runtime's own operators, and their comparison with its kernels."""

import numpy as np
from onnx import helper

import tilewright as tw
from onnx_models import assert_agree, make_model, reference_session

DOMAIN = "com.microsoft"


def node_model(op, operands, outputs=1, fixed=(), sizes=None, domain=DOMAIN, **attributes):
    """The model and its feeds.

    `operands` are arrays by position, with None for one that is left out, and those at the
    positions `fixed` are constants. `outputs` is a count or a list of positions. `sizes` gives, by
    position, a letter for each open axis and a dot for each other.
    """
    if isinstance(operands, dict):
        operands = [operands.get(i) for i in range(max(operands) + 1)]
    arrays = {i: np.asarray(x) for i, x in enumerate(operands) if x is not None}
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    node = helper.make_node(
        op,
        [f"x{i}" if i in arrays else "" for i in range(len(operands))],
        [f"y{i}" if i in wanted else "" for i in range(max(wanted) + 1)],
        domain=domain,
        **attributes,
    )
    feeds = {f"x{i}": x for i, x in arrays.items() if i not in fixed}
    constants = {f"x{i}": x for i, x in arrays.items() if i in fixed}
    model = make_model([node], feeds, [f"y{i}" for i in wanted], constants)
    model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    for value in model.graph.input:
        letters = (sizes or {}).get(int(value.name[1:]), "")
        for dim, letter in zip(value.type.tensor_type.shape.dim, letters, strict=False):
            if letter != ".":
                dim.dim_param = letter
    return model, feeds


def check_node(op, operands, tolerance=1e-4, **options):
    """Takes the arguments of `node_model`, and gives the compiled model."""
    model, feeds = node_model(op, operands, **options)
    compiled = tw.compile(model)
    assert_agree(compiled.run(feeds), reference_session(model).run(None, feeds), tolerance)
    return compiled


def integers(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    bounds = limits.min if low is None else low, limits.max + 1 if high is None else high
    return np.asarray(np.random.randint(*bounds, shape), dtype)


def scales(*shape, dtype=np.float32):
    return np.asarray((np.random.random(shape) + 0.5) / 64, dtype)
