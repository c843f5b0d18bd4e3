"""Random programs that are large enough for the default's special rules, against plain loops."""

import random

import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from kernels import run, targets, whole_numbers
from tilewright import te


def window(dice, T, axis, others):
    """A stencil along one axis, which may shrink, halve or double it."""
    size, taps = T.shape[axis], dice.choice([2, 3, 5])
    new_size, place = dice.choice(
        [
            (te.maximum(size - taps + 1, 0), lambda i, k: i + k),
            (size, lambda i, k: te.clamp(i + k - 1, 0, size - 1)),
            (size, lambda i, k: te.minimum(i + k, size - 1)),
            (size, lambda i, k: te.abs(te.minimum(i + k, size - 1) - 1)),
            (size, lambda i, k: (i + k - 2) % size),
            (size + 5, lambda i, k: te.minimum(i // 3 + k, size - 1)),
            (size // 2, lambda i, k: te.minimum(2 * i + k, size - 1)),
            (size + 9, lambda i, k: te.minimum(i // 2 + k, size - 1)),
        ]
    )
    k, is_sum, other = te.reduce_axis(taps), dice.random() < 0.5, dice.choice(others)

    def element(*i):
        def tap(k):
            return T[(*i[:axis], place(i[axis], k), *i[axis + 1 :])]

        value = te.sum(tap(k), k) if is_sum else sum(tap(k) * (k + 2) for k in range(taps))
        if other is None or other.ndim != T.ndim:
            return value
        return value ^ other[[te.minimum(a, n - 1) for a, n in zip(i, other.shape, strict=True)]]

    return te.compute((*T.shape[:axis], new_size, *T.shape[axis + 1 :]), element)


def product(dice, T):
    """Contracts one axis with a small table, and puts the new axis anywhere."""
    axis, place = dice.randrange(T.ndim), dice.randrange(T.ndim)
    k, count = te.reduce_axis(T.shape[axis]), dice.choice([17, 40])
    table = te.compute((T.shape[axis], count), lambda a, b: (a * a + b * 3).astype(T.dtype) // 7)
    rest = [*T.shape[:axis], *T.shape[axis + 1 :]]

    def element(*i):
        kept = [*i[:place], *i[place + 1 :]]
        return te.sum(T[(*kept[:axis], k, *kept[axis:])] * table[k, i[place]], k)

    return te.compute((*rest[:place], count, *rest[place:]), element)


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 200))]
)
def test_the_default_agrees_with_plain_loops(seed):
    dice = random.Random(seed)
    shape = [dice.randrange(250, 400), dice.randrange(250, 400)]
    if dice.random() < 0.6:
        shape.insert(dice.choice([0, 1, 2, 2]), dice.choice([1, 2, 3, 3]))
    data = whole_numbers(shape, dice.choice(["int32", "uint16", "int64"]), limit=100)
    sizes = [
        te.var(f"n{i}") if size > 3 and dice.random() < 0.2 else size
        for i, size in enumerate(shape)
    ]
    stages = [te.placeholder(sizes, data.dtype)]
    for _ in range(dice.randint(1, 4)):
        T = stages[-1]
        axes = [a for a, size in enumerate(T.shape) if isinstance(size, te.Expr) or size > 12]
        is_product = dice.random() < 0.15 or not axes
        stages.append(
            product(dice, T)
            if is_product
            else window(dice, T, dice.choice(axes), [None, None, *stages])
        )
    target = dice.choice(targets())
    found = run(tw.auto_schedule(stages[:1], stages[-1:], target), data, target=target)
    assert_array_equal(found, run(tw.Schedule(stages[:1], stages[-1:]), data))
