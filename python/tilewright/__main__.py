"""Starts the native commands, which are installed inside the package."""

import os
import signal
import sys
from typing import NoReturn

from tilewright import _core


def _start(name: str) -> NoReturn:
    # Python ignores this signal, and a program that it starts would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.environ.setdefault("TILEWRIGHT_PYTHON", sys.executable)  # For `chat` and `tune --cluster`.
    os.execv(os.path.join(os.path.dirname(_core.__file__), "bin", name), [name, *sys.argv[1:]])


def tilewright() -> NoReturn:
    _start("tilewright")


def tilewright_run() -> NoReturn:
    _start("tilewright-run")


if __name__ == "__main__":
    tilewright()
