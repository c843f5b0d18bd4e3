"""Runs models for CUDA on the CPU, in processes whose driver is tests/gpu/standin."""

import inspect
import os
import re
import sys
import tempfile
import textwrap
from functools import cache
from pathlib import Path

import numpy as np

from programs import BUILD, ROOT, call, tilewright_run

SOURCES = ROOT / "tests/gpu/standin"


@cache
def _driver():
    folder = tempfile.TemporaryDirectory()
    call("cc", "-shared", "-fPIC", SOURCES / "cuda.c", "-o", Path(folder.name, "libcuda.so.1"))
    return folder


@cache
def _watcher():
    path = Path(_driver().name, "watch.o")
    call("cc", "-c", "-fPIC", "-O1", SOURCES / "watch.c", "-o", path)
    return path


def environment(**device):
    """The keywords describe the device, as in `arch=90`."""
    paths = [BUILD / "python", SOURCES, Path(__file__).parent]
    return os.environ | {
        "LD_LIBRARY_PATH": _driver().name,
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "STANDIN_KERNELS": "./kernels.so",
        "STANDIN_LOG": "log",
        **{f"STANDIN_{name.upper()}": str(value) for name, value in device.items()},
    }


def build_kernels(source, folder=Path(), watches=False):
    """Compiles a model's CUDA C for the CPU, as the driver expects it in the current folder."""
    source = source.replace("extern __shared__", "extern")
    for name, parameters in re.findall(r"^(tw_\w+)\(([^)]*)\)", source, re.MULTILINE):
        source += f'extern "C" const int {name}_arguments = {parameters.count(",") + 1};\n'
        source += f"int {name}_shared_limit = 48 << 10;\n"
    (folder / "kernels.cpp").write_text(source)
    checks = "-fsanitize=alignment,bounds,signed-integer-overflow,shift" + ",thread" * watches
    call(
        *("c++", "-c", "-fPIC", "-include", SOURCES / "kernels.h", "kernels.cpp", checks),
        "-fsanitize-undefined-trap-on-error",
        cwd=folder,
    )
    call(
        *("c++", "-shared", "kernels.o", *[_watcher()] * watches, "-o", "kernels.so"),
        *(f"-L{_driver().name}", "-l:libcuda.so.1"),
        cwd=folder,
    )


class Standin:
    """One model, as model.so in the current folder."""

    def __init__(self, model):
        model.save("model.so")
        build_kernels(model.source("device"))
        self.env = environment()

    def run(self, feeds, status=0, **device):
        np.savez("in.npz", **feeds)
        options = ("--inputs", "in.npz", "--output", "out.npz")
        env = environment(**device)
        message = tilewright_run("run", "model.so", *options, env=env, status=status)
        return message if status else list(np.load("out.npz").values())

    def execute(self, function, *arguments, **device):
        """Calls the function with the model, where it has `np`, `tw` and only what it imports."""
        script = "import numpy as np, tilewright as tw\n"
        script += textwrap.dedent(inspect.getsource(function))
        script += f"{function.__name__}(tw.load('model.so'), *{arguments!r})\n"
        Path("script.py").write_text(script)
        return call(sys.executable, "script.py", env=environment(**device))

    def calls(self, name):
        return [int(n) for n in re.findall(rf"^{name} (\d+)", Path("log").read_text(), re.M)]
