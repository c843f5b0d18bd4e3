"""What pip installs works away from the checkout: a wheel on old systems, and a git URL here."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

from programs import ROOT, call
from samples import X, dense, dense_of, save

pytestmark = pytest.mark.slow

PYTHON = "{}.{}".format(*sys.version_info)

WITH_ONNX = """
import numpy as np, tilewright as tw

model = tw.compile("model.onnx")
np.save("y.npy", model.run({"x": np.load("x.npy")})[0])
try:
    model.run({"x": np.zeros((1, 4), np.float32)})
except tw.InvalidInput:
    print("refused")
"""

WITH_TORCH = """
import torch

torch.manual_seed(0)
layers = torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(288, 10)
module, x = torch.nn.Sequential(*layers).eval(), torch.randn(2, 3, 8, 8)
with torch.no_grad():
    compiled = torch.compile(module, backend="tilewright", fullgraph=True)
    torch.testing.assert_close(compiled(x), module(x), rtol=1e-4, atol=1e-4)
    with torch.profiler.profile() as profile:
        compiled(x)
print(*(event.name for event in profile.events()))
"""


@pytest.fixture(autouse=True)
def without_the_build(monkeypatch):
    for name in ("PYTHONPATH", "TILEWRIGHT_PYTHON"):
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    return huggingface_hub.snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        allow_patterns=["*config.json", "tokenizer.json", "model.safetensors"],
        local_dir=tmp_path_factory.mktemp("language"),
    )


def check_onnx(run):
    np.save("x.npy", X)
    run("tilewright", "compile", save(dense()), "-o", "model.so")
    run("tilewright-run", "run", "model.so", "--input", "x=x.npy", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), dense_of(X))
    assert "absent.onnx" in run("tilewright", "inspect", "absent.onnx", status=1)
    assert run("python", "-c", WITH_ONNX) == "refused\n"
    np.testing.assert_array_equal(np.load("y.npy"), dense_of(X))


def check_chat(run, model):
    question = ("--prompt", "What is the capital of France?", "--max-tokens", 20)
    assert "Paris" in run("tilewright", "chat", model, *question, "--temperature", 0)


def check_torch(run):
    """PyTorch takes gigabytes, so the tests' own is put last on the path."""
    packages = run("python", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
    (Path(packages.strip()) / "torch.pth").write_text(sysconfig.get_path("purelib"))
    assert "aten::conv" not in run("python", "-c", WITH_TORCH)


def old_system(folder, glibc, wheel, *shared):
    """Runs commands in a root that holds only that glibc, a Python, the wheel and `shared`."""
    env, libraries, downloads = folder / "env", folder / "lib64", folder / "downloads"
    packages = (f"sysroot_linux-64={glibc}", f"python={PYTHON}", "pip", "libstdcxx")
    call("micromamba", "create", "-yp", env, "--override-channels", "-c", "conda-forge", *packages)
    shutil.copytree(env / "x86_64-conda-linux-gnu/sysroot/lib64", libraries, symlinks=True)
    # Every system that takes a manylinux wheel has these.
    for name in ("libgcc_s.so.1", "libstdc++.so.6", "libz.so.1"):
        shutil.copy(env / "lib" / name, libraries)
    tags = ("manylinux2014_x86_64", f"manylinux_{glibc.replace('.', '_')}_x86_64")
    wanted = ("--only-binary=:all:", *(f"--platform={tag}" for tag in tags), wheel)
    call(sys.executable, "-m", "pip", "download", "--dest", downloads, *wanted)

    root = ["bwrap", "--unshare-all", "--clearenv", "--setenv", "USER", "user"]
    root += ["--setenv", "HOME", folder, "--ro-bind", libraries, "/lib64", "--proc", "/proc"]
    root += ["--dev", "/dev", "--tmpfs", "/tmp", "--ro-bind", "/sys", "/sys"]
    for path in (folder, Path.cwd()):
        root += ["--bind", path, path]
    for path in shared:
        root += ["--ro-bind", path, path]

    def run(program, *arguments, **options):
        return call(*root, env / "bin" / program, *arguments, **options)

    run("python", "-m", "pip", "install", "--no-index", "--find-links", downloads, "tilewright")
    found = run("python", "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))")
    assert found == f"glibc {glibc}\n"
    return run


def test_the_wheel_needs_only_an_old_glibc(workdir, tmp_path_factory, language_model):
    """TILEWRIGHT_TEST_WHEEL may give the absolute path of one that is built already."""
    wheel = os.environ.get("TILEWRIGHT_TEST_WHEEL")
    if not wheel:
        call(ROOT / "dev", "wheel", workdir / "dist", PYTHON)
        (wheel,) = workdir.glob("dist/*.whl")
    run = old_system(tmp_path_factory.mktemp("oldest"), "2.17", wheel, language_model)
    check_onnx(run)
    check_chat(run, language_model)
    # PyTorch itself needs this one.
    packages = sysconfig.get_path("purelib")
    check_torch(old_system(tmp_path_factory.mktemp("torch"), "2.28", wheel, packages))


def test_pip_installs_the_last_commit_from_its_url(workdir, language_model):
    def run(program, *arguments, **options):
        return call(f"env/bin/{program}", *arguments, **options)

    call(sys.executable, "-m", "venv", "env")
    run("python", "-m", "pip", "install", f"git+{ROOT.as_uri()}")
    check_onnx(run)
    check_chat(run, language_model)
    check_torch(run)
