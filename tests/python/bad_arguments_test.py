"""No call of the package answers a bad argument with a native signature or a name from C++."""

import inspect
import itertools
import pickle
import re

import numpy as np
import pytest

import tilewright as tw
from kernels import blur
from tilewright import ops, te

NATIVE = re.compile(r"incompatible function|::|nanobind|\bnb_|bad_cast|\barg\d|->")

# None of them names a file, a host or a model.
VALUES = [None, object(), -1.5, [None], {1: 2}, 2**70]
CALLS = [((value,) * count, {}) for value in VALUES for count in range(1, 5)]
CALLS += [((), {}), ((None,) * 9, {}), ((), {"no_such_keyword": 1})]


def objects():
    A, _, C = blur(2, 2)
    s = tw.Schedule([A], [C])
    model = tw.build(s, threads=1)
    graph = tw.Graph()
    value = ops.relu(graph.input("x", [2]))
    builder = te.Builder(2)
    return {
        "tw": tw,
        "te": te,
        "ops": ops,
        "tensor": A,
        "expr": A[0, 0],
        "schedule": s,
        "variant": tw.Schedule([A], [C]).specialize(True),
        "trace": s.trace,
        "loop": s.get_loops(C)[0],
        "model": model,
        "session": model.session(),
        "graph": graph,
        "value": value,
        "node": graph.nodes[0],
        "builder": builder,
        "buffer": builder.local(),
    }


def callables(owner):
    if inspect.ismodule(owner):
        return [getattr(owner, name) for name in getattr(owner, "__all__", dir(owner))]
    own = [name for kind in type(owner).__mro__[:-1] for name in vars(kind)]
    public = [name for name in own if name[0] != "_" or name.endswith("__")]
    bound = [getattr(owner, name) for name in public if name not in ("__init__", "__new__")]
    return bound + [item.fget for item in vars(type(owner)).values() if isinstance(item, property)]


def keyword_calls(function):
    """Each keyword by itself, after a bad first argument or none."""
    try:
        names = inspect.signature(function).parameters
    except ValueError:
        names = re.findall(r"(\w+): ", (function.__doc__ or "").partition("\n")[0])
    return [(first, {name: object()}) for name in names for first in ((), (object(),))]


def test_no_error_shows_a_native_signature(workdir):
    refusals = 0
    for function in filter(callable, itertools.chain(*map(callables, objects().values()))):
        name = getattr(function, "__name__", "")
        for arguments, keywords in CALLS + keyword_calls(function):
            if name in ("benchmark", "profile", "explain") and arguments in ((), (None,)):
                continue
            try:
                result = function(*arguments, **keywords)
                if hasattr(result, "__enter__"):
                    result.__enter__()
            except Exception as error:
                refusals += 1
                assert not isinstance(error, IndexError | SystemError), (name, arguments, keywords)
                assert not NATIVE.search(str(error)), (name, arguments, keywords)
    assert refusals > 5000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda o: o["schedule"].unroll(), "unroll() cannot take (); it takes (loop)"),
        (
            lambda o: o["schedule"].rfactor(o["loop"], factor_axis=np.int8(0)),
            "rfactor() cannot take (Loop, factor_axis=int8); it takes (loop, axis=0)",
        ),
        (
            lambda o: o["session"].truncate("1"),
            "truncate() cannot take (str); it takes (length: int)",
        ),
        (
            lambda o: tw.Schedule(o["tensor"]),
            "Schedule() cannot take (Tensor); it takes (inputs, outputs, target='host')",
        ),
        (lambda o: te.minimum(None, 1), "minimum() cannot take (None, int)"),
    ],
)
def test_the_error_says_what_was_given_and_what_is_taken(call, message):
    with pytest.raises(tw.InvalidArgument) as error:
        call(objects())
    copy = pickle.loads(pickle.dumps(error.value))
    assert str(copy) == message
    assert isinstance(copy, TypeError)
    assert isinstance(copy, tw.InvalidInput)
