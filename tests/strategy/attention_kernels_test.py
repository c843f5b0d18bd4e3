"""Both variants of the attention kernel, against the definition in numpy."""

import numpy as np
import pytest

import tilewright as tw
from attention_cases import CASES, Case, by_definition


@pytest.mark.parametrize("name", CASES)
def test_one_library_serves_every_number_of_queries_and_keys(name):
    model = CASES[name].compile()
    assert [kernel.implementation for kernel in model.kernels] == ["attention"]
    for queries, keys in [(1, 0), (1, 1), (1, 1100), (3, 513), (9, 3), (50, 50), (29, 300), (0, 4)]:
        CASES[name].check(model, queries, keys)


@pytest.mark.parametrize(
    ("name", "queries", "keys"),
    [("cache", 2, 200), ("window", 45, 70), ("static cache", 11, 29), ("masks", 1, 21)],
)
@pytest.mark.parametrize("options", [{}, {"target": "opencl"}, {"optimize": "none"}], ids=str)
def test_fixed_sizes_agree_in_every_build(name, queries, keys, options):
    CASES[name].check(CASES[name].compile(queries, keys, **options), queries, keys)


@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (2, 0), (12, 1), (12, 2), (1, 1)])
def test_the_smallest_fixed_sizes_work(queries, keys):
    case = Case((2, 1), (3, 1), causal=queries % 2)
    case.check(case.compile(queries, keys), queries, keys)


def test_results_do_not_depend_on_the_threads(tmp_path):
    case, path = CASES["cache"], tmp_path / "attention.so"
    case.compile().save(path)
    for queries in (1, 70):
        feeds = case.feeds(queries, 900)
        one, three = (tw.load(path, threads=n).run(feeds)[0] for n in (1, 3))
        np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_what_lies_beyond_the_length_is_ignored(target):
    case = Case((2, 1), (8, 8), extras=("length",))
    model = case.compile(target=target)
    for queries in (1, 9):
        feeds = case.feeds(queries, 40) | {"length": np.full((2, 1, 1, 1), 21)}
        expected = by_definition(feeds["q"], feeds["k"], feeds["v"], feeds, **case.attributes)
        feeds["k"][:, :, 21:] = feeds["v"][:, :, 21:] = np.nan
        np.testing.assert_allclose(model.run(feeds)[0], expected, atol=2e-5)


def test_heads_that_cannot_be_shared_are_refused():
    with pytest.raises(tw.InvalidModel, match="4 heads of queries cannot share 3"):
        Case((4, 3), (8, 8)).compile()
