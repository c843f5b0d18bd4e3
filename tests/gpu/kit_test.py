"""The kit for a machine with a GPU, reduced until the stand-in driver can run it."""

import json
import re
import runpy
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from gpus import require
from programs import BUILD, ROOT, call
from standin import build_kernels, environment

# It notes its tool and runs the program, and as racecheck it finds something.
SANITIZER = """#!/bin/sh
tool=$2
while [ "${1#--}" != "$1" ]; do shift 2; done
"$@" || exit
[ "$tool" != racecheck ] || { echo "a planted hazard"; exit 1; }
"""


def make_kit(only, runs=True):
    require("nvrtc")
    paths = {"PYTHONPATH": f"{BUILD / 'python'}:{ROOT / 'tests/common'}"}
    options = ("kit", "--arch", "sm_80", "--small", "--only", only)
    call(sys.executable, ROOT / "tests/gpu/kit/build.py", *options, env=environment() | paths)
    for path in Path("kit/cases").iterdir() if runs else []:
        with zipfile.ZipFile(path, "a") as archive:
            build_kernels(archive.read("model.cu").decode())
            archive.write("kernels.so")


def run_kit(*options, **variables):
    """Gives the exit status, the report, and the cells of its rows by section and first cell."""
    env = environment() | {"PYTHONPATH": ""} | variables
    status = subprocess.run([sys.executable, "kit/run.py", *options], env=env).returncode
    report = Path("gpu-report.md").read_text()
    rows = {}
    for section in report.split("\n## "):
        for line in re.findall(r"^\| (.*) \|$", section, re.MULTILINE)[1:]:
            name, *cells = line.split(" | ")
            rows[section.split()[0], name] = cells
    return status, report, rows


def test_a_kit_checks_sanitizes_and_times_and_tells_what_fails(workdir):
    make_kit("^(launch|convolution|product_float32)$")
    status, report, rows = run_kit("--torch-device", "none")
    assert status == 0, report
    assert "All is ok" in report
    assert "Stand-in 0, sm_80" in report
    assert [*rows][:3] == [
        ("Instructions", "launch"),
        ("Kernels", "convolution"),
        ("Kernels", "product_float32"),
    ]
    assert 0 < float(rows["Kernels", "convolution"][1]) < 1e-5
    assert float(rows["Times", "product_float32"][1]) > 0

    # Another kernel of the same name stands for a GPU that computes something else.
    path = Path("kit/cases/launch.zip")
    with zipfile.ZipFile(path) as archive:
        archive.extractall("launch")
        build_kernels(archive.read("model.cu").decode().replace(") - ", ") + "), Path("launch"))
    with zipfile.ZipFile(path, "w") as archive:
        for file in Path("launch").iterdir():
            archive.write(file, file.name)
    Path("bin").mkdir()
    Path("bin/compute-sanitizer").write_text(SANITIZER)
    Path("bin/compute-sanitizer").chmod(0o755)
    status, report, rows = run_kit("--only", "launch", PATH=str(workdir / "bin"))
    assert status == 1
    assert {name: cells[0] for (_, name), cells in rows.items()} == {
        "launch": "FAILED",
        "memcheck on instructions": "ok",
        "racecheck on instructions": "FAILED",
        "synccheck on instructions": "ok",
        "initcheck on instructions": "ok",
    }
    assert "2 rows are not ok" in report
    assert "a planted hazard" in report

    status, _, rows = run_kit("--seconds", "0")
    assert (status, rows["Kernels", "convolution"][0]) == (1, "OUT OF TIME")


def test_a_kit_tries_a_graph_with_a_copy_alone(workdir):
    make_kit("^graph$")
    status, report, _ = run_kit(STANDIN_LOG=workdir / "log", CUDA_HOME="none", PATH="")
    assert status == 0, report
    calls = Path("log").read_text().splitlines()
    assert calls.count("graph 5") >= 3
    assert {"update 1", "update 4", "update 5"} <= set(calls)


def test_what_a_tool_printed_first_is_kept_when_its_time_runs_out(workdir):
    script = runpy.run_path(str(ROOT / "tests/gpu/kit/run.py"))
    command = ["sh", "-c", "echo first hazard; seq 9999; sleep 600"]
    status, output = script["call"](command, time.monotonic() + 2)
    script["Report"](Path("report.md")).row("racecheck", status, output)
    report = Path("report.md").read_text()
    assert "| racecheck | OUT OF TIME |" in report
    assert "first hazard" in report
    assert len(report) < len(output)


def test_a_kit_has_a_case_of_each_multiplier_alone(workdir):
    table = (ROOT / "src/target/multipliers.cpp").read_text()
    make_kit(r"^mma\.", runs=False)
    cases = json.loads(Path("kit/kit.json").read_text())["cases"]
    used = [name for case in cases for name in case["instructions"] if not name.startswith("cvt")]
    assert used == re.findall(r'"(mma\.sync[^"]*)"', table) != []


@pytest.mark.slow
def test_every_case_of_a_small_kit_is_right_and_is_timed_beside_pytorch(workdir):
    make_kit("")
    status, report, rows = run_kit("--torch-device", "cpu", "--seconds", "3000")
    assert status == 0, report
    times = [cells for (section, _), cells in rows.items() if section == "Times"]
    assert len(times) == 14
    assert all(float(cells[3]) > 0 for cells in times)
