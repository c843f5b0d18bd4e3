"""ONNX's own node tests, and the cases in which other compilers went wrong."""

from pathlib import Path

import onnx
import pytest

import tilewright as tw
from onnx_models import check_stored_test

HERE = Path(__file__).parent
NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"

# This list may only grow.
PASSING = (HERE / "passing_node_tests.txt").read_text().split()
RANDOM = [folder.name for folder in NODE_TESTS.glob("test_bernoulli*")]  # They store one draw.
OTHERS = sorted({folder.name for folder in NODE_TESTS.iterdir()} - {*PASSING, *RANDOM})
CASES = sorted(folder.name for folder in (HERE / "cases").iterdir() if folder.is_dir())


@pytest.mark.parametrize("name", PASSING)
def test_node_test_passes(name):
    check_stored_test(NODE_TESTS / name)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["constant", "symbolic", "weights"])
@pytest.mark.parametrize("name", PASSING)
def test_node_test_passes_with_other_inputs(name, form):
    check_stored_test(NODE_TESTS / name, form)


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_node_test_is_refused(name):
    with pytest.raises(tw.Unsupported):
        check_stored_test(NODE_TESTS / name)


@pytest.mark.parametrize("optimize", ["speed", "none"])
@pytest.mark.parametrize("form", ["given", "constant", "symbolic", "weights"])
@pytest.mark.parametrize("name", CASES)
def test_case_passes(name, form, optimize):
    check_stored_test(HERE / "cases" / name, form, optimize=optimize)
