import os
import sys
from pathlib import Path

import numpy as np
import pytest

from programs import BUILD


@pytest.fixture(autouse=True)
def seed():
    np.random.seed(0)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Keeps compiled libraries out of the user's cache, but lets other tools use theirs."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute()
    folder = tmp_path_factory.mktemp("cache")
    for tool in ("ccache", "huggingface", "pip", "pocl"):
        if (usual / tool).is_dir():
            (folder / tool).symlink_to(usual / tool)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield


@pytest.fixture(autouse=True, scope="session")
def own_python():
    """Commands that start Python get this one and this build, whatever is on the path."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", str(BUILD / "python"), prepend=os.pathsep)
        yield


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
