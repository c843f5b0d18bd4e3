"""Runs CUDA kernels on the stand-in driver while each access to shared memory is checked."""

import re
from pathlib import Path

import numpy as np

from programs import tilewright_run
from standin import build_kernels, environment


def run_watched(model, feeds, edit=str, status=0):
    """Gives the outputs, or the message of an expected failure. `edit` may change the source."""
    model.save("model.so")
    build_kernels(edit(model.source("device")), watches=True)
    np.savez("in.npz", **feeds)
    Path("log").write_text("")
    env = environment(arch=re.findall(r"sm_(\d+)", model.target)[0])
    options = ("--inputs", "in.npz", "--output", "out.npz")
    message = tilewright_run("run", "model.so", *options, env=env, status=status)
    return message if status else list(np.load("out.npz").values())


def count(name):
    """The "accesses" to shared memory in the last run, or their bank "conflicts"."""
    return int(re.search(rf"^{name} (\d+)", Path("log").read_text(), re.MULTILINE)[1])
