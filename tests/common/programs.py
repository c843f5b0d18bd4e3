"""Runs the built commands as a user would."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"


def call(*command, status=0, **options):
    """Gives the standard output of a success, and the message of an expected failure."""
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, errors="replace", **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    if status == 0:
        return result.stdout
    assert result.stdout == ""
    assert result.stderr.startswith("error: ")
    return result.stderr


def tilewright(*arguments, **options):
    return call(BUILD / "bin/tilewright", *arguments, timeout=300, **options)


def tilewright_run(*arguments, **options):
    return call(BUILD / "bin/tilewright-run", *arguments, timeout=300, **options)
