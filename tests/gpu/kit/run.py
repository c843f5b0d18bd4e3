#!/usr/bin/env python3
"""Checks and times Tilewright on this machine's NVIDIA GPU, and writes one report.

It needs the driver, Python and numpy. It also uses compute-sanitizer and PyTorch where they are
installed. The exit status is 1 if anything failed or was left out for lack of time.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

KIT = Path(__file__).absolute().parent
STAGES = ["instructions", "kernels", "networks"]

# By each of these shares of the time, a step must have ended, so that the later ones get theirs.
CHECKS_END, SANITIZERS_END = 0.3, 0.6

LOG_LETTERS = 3000

Case = dict[str, Any]


def call(command: Sequence[object], deadline: float, folder: Path = KIT) -> tuple[str, str]:
    """Gives "ok", "FAILED" or "OUT OF TIME", and the output."""
    if time.monotonic() >= deadline:
        return "OUT OF TIME", ""
    with subprocess.Popen(
        list(map(str, command)),
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=deadline - time.monotonic())
        except subprocess.TimeoutExpired as late:
            return "OUT OF TIME", (late.output or b"").decode(errors="replace")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode < 0:
        output += f"\nKilled by {signal.Signals(-process.returncode).name}."
    return "FAILED" if process.returncode else "ok", output


def findings(output: str) -> dict[str, Any]:
    """What worker.py has printed, among the messages of drivers and tools."""
    lines = re.findall(r'^{".*}$', output, re.MULTILINE)
    return {key: value for line in lines for key, value in json.loads(line).items()}


def shortened(output: str) -> str:
    """A sanitizer's first error explains the others, and a traceback's last line does."""
    if len(output) <= 2 * LOG_LETTERS:
        return output.strip()
    return f"{output[:LOG_LETTERS]}\n...\n{output[-LOG_LETTERS:]}".strip()


class Report:
    def __init__(self, path: Path) -> None:
        self.path, self.text, self.logs = path, "", ""
        self.problems = 0
        self.verdict = "The run was cut short."

    def add(self, text: str) -> None:
        print(text, flush=True)
        self.text += text + "\n"
        self.save()

    def save(self) -> None:
        draft = self.path.with_name(self.path.name + ".part")
        text = f"# Tilewright on a GPU\n\n{self.verdict}\n{self.text}{self.logs}"
        draft.write_text(text, encoding="utf-8")
        draft.replace(self.path)

    def table(self, title: str, *columns: str) -> None:
        self.add(f"\n## {title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")

    def row(self, name: str, status: str, output: str, *cells: object) -> None:
        if status != "ok":
            self.problems += 1
        if status != "ok" and output:
            self.logs += f"\n## What {name} printed\n\n```\n{shortened(output)}\n```\n"
        texts = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
        self.add(f"| {' | '.join([name, status, *texts])} |")


class Kit:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.start = time.monotonic()
        self.report = Report(options.report)
        self.about = json.loads((KIT / "kit.json").read_text())
        self.cases: list[Case] = [
            case for case in self.about["cases"] if options.only in case["name"]
        ]
        self.finished: list[Case] = []  # Even a wrong result is worth timing.
        self.pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))

    def deadline(self, share: float) -> float:
        return float(self.start + share * self.options.seconds)

    def worker(self, *arguments: object) -> list[object]:
        return [sys.executable, KIT / "worker.py", *arguments]

    def describe_machine(self) -> None:
        self.report.add(f"\n## Machine\n\nThe kit is of {self.about['built']}.\n\n```")
        commands: list[list[object]] = [self.worker("describe")]
        if shutil.which("nvidia-smi"):
            query = "--query-gpu=name,driver_version,memory.total,power.limit,clocks.max.sm"
            commands.append(["nvidia-smi", query, "--format=csv"])
        for command in commands:
            self.report.add(call(command, self.deadline(0.1))[1].strip())
        self.report.add("```")

    def check(self, stage: str) -> None:
        """Each case has a process of its own, since a fault spoils the whole of one."""

        def check_one(case: Case) -> tuple[str, str]:
            with zipfile.ZipFile(KIT / "cases" / f"{case['name']}.zip") as archive:
                archive.extractall(self.folder / case["name"])
            return call(self.worker("check", case["name"]), deadline, self.folder)

        deadline = self.deadline(CHECKS_END * (STAGES.index(stage) + 2) / (len(STAGES) + 1))
        cases = [case for case in self.cases if case["stage"] == stage]
        self.report.table(stage.title(), "case", "result", "error", "allowed", "instructions")
        for case, (status, output) in zip(cases, self.pool.map(check_one, cases), strict=True):
            error = findings(output).get("error", "")
            uses = ", ".join(case["instructions"]) if stage == STAGES[0] or status != "ok" else ""
            self.report.row(case["name"], status, output, error, case["tolerance"], uses)
            if error != "":
                self.finished.append(case)

    def sanitize(self) -> None:
        homes = [os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin", os.environ["PATH"]]
        program = shutil.which("compute-sanitizer", path=os.pathsep.join(reversed(homes)))
        if program is None:
            self.report.add("\n## Sanitizers\n\ncompute-sanitizer is not installed.")
            return

        def names(stage: str) -> list[str]:
            return [c["name"] for c in self.cases if c["stage"] == stage and c["is_sanitized"]]

        def run(job: tuple[str, str]) -> tuple[str, str]:
            # The runtime asks about pointers and images that the driver may refuse.
            quiet = ["--report-api-errors", "no"] if job[0] == "memcheck" else []
            command = [program, "--tool", job[0], "--error-exitcode", 1, *quiet]
            command += ["--show-backtrace", "device"]  # That of Python would bury the errors.
            command += self.worker("exercise", *names(job[1]))
            return call(command, self.deadline(SANITIZERS_END), self.folder)

        tools = ["memcheck", "racecheck", "synccheck", "initcheck"]
        jobs = [(tool, stage) for stage in STAGES[:2] for tool in tools] + [(tools[0], STAGES[2])]
        jobs = [job for job in jobs if names(job[1])]
        self.report.table("Sanitizers", "tool", "result", "cases")
        for job, (status, output) in zip(jobs, self.pool.map(run, jobs), strict=True):
            self.report.row(" on ".join(job), status, output, len(names(job[1])))

    def time(self) -> None:
        cases = [case for case in self.finished if case["peer"]]
        columns = ("case", "result", "ms", "PyTorch ms", "speedup", "TFLOP/s", "spread", "note")
        self.report.table("Times", *columns)
        for case in cases:
            command = self.worker("time", case["name"], self.options.torch_device)
            status, output = call(command, self.deadline(1), self.folder)
            found = findings(output)
            ours, theirs = found.get("ms"), found.get("peer_ms")
            speedup = theirs / ours if ours and theirs else ""
            rate = 1e-9 * case["flops"] / ours if ours and case["flops"] else ""
            rest = found.get("spread", ""), found.get("note", "")
            self.report.row(
                case["name"], status, output, ours or "", theirs or "", speedup, rate, *rest
            )
        self.report.add(
            "\nEach time is the median of rounds that take turns with PyTorch's, on tensors that "
            "stay on the device. The spread is the range of our rounds over their median. The host "
            "waits after each run of a network, and after 20 products, which PyTorch gives to "
            "cuBLAS. PyTorch is eager, and uses tf32 only where the case does. A language model's "
            "time is for a prompt and the tokens after it."
        )

    def run(self) -> int:
        self.describe_machine()
        for stage in STAGES:
            self.check(stage)
        self.sanitize()
        self.time()
        outcome = f"{self.report.problems} rows are not ok" if self.report.problems else "All is ok"
        self.report.verdict = f"{outcome}, after {time.monotonic() - self.start:.0f} seconds."
        self.report.save()
        print(f"\n{self.report.verdict} The report is {self.options.report}.")
        return int(self.report.problems > 0)


def main(arguments: Iterable[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, nargs="?", default=Path("gpu-report.md"))
    parser.add_argument("--seconds", type=float, default=540, help="the most that it may take")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the cases with this in the name"
    )
    parser.add_argument("--torch-device", default="cuda", help='where PyTorch runs, or "none"')
    with tempfile.TemporaryDirectory() as folder:
        kit = Kit(parser.parse_args(list(arguments)), Path(folder))
        if not kit.cases:
            parser.error("no case has such a name")
        return kit.run()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
