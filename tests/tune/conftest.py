from functools import partial

import pytest

import tilewright as tw
from samples import save
from tilewright import _implementations
from tuning import classifier


@pytest.fixture(autouse=True)
def no_implementations(monkeypatch):
    monkeypatch.setattr(_implementations, "registered", {})


@pytest.fixture(autouse=True)
def seeded_search(monkeypatch):
    monkeypatch.setattr(tw, "tune", partial(tw.tune, seed=0))


@pytest.fixture
def feeds(workdir):
    """Writes model.onnx, and gives its input."""
    model, feeds = classifier()
    save(model)
    return feeds
