import os
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def seed():
    np.random.seed(0)


@pytest.fixture(scope="session")
def models():
    """The folder of pretrained models and photos, which the repository does not hold."""
    folder = os.environ.get("TILEWRIGHT_TEST_MODELS")
    if not folder:
        pytest.skip("TILEWRIGHT_TEST_MODELS is not set")
    return Path(folder).absolute()


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty current folder, whose name has a space and another script as users' do."""
    folder = tmp_path / "мои модели 模型"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder
