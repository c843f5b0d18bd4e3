"""Writes a folder that checks and times Tilewright on a machine with an NVIDIA GPU."""

import argparse
import io
import json
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import cases
import numpy as np

import tilewright as tw
from programs import BUILD, ROOT, call

MAX_BYTES = 64 << 20
SCRIPTS = ["run.py", "worker.py", "driver.py", "networks.py"]

# The instructions that only an emulation vouches for, until a GPU has run them.
SPECIAL = re.compile(
    rb"\b(?:mma\.sync|ldmatrix|cp\.async|shfl|dp4a|ex2|cvt\.[\w.]*f(?:16|32\.f16)|cvt\.rna)[\w.]*"
)

# What a case without a `peer` in PyTorch says about timing.
DEFAULTS = {"peer": "", "product_size": 0, "flops": 0, "is_small": False, "precision": None}


def write_case(path: Path, stage: str, case: cases.Case) -> dict[str, Any]:
    data = {}
    for i, (feeds, outputs) in enumerate(case.steps):
        data |= {f"{i}.in{k}": feeds[info.name] for k, info in enumerate(case.model.inputs)}
        data |= {f"{i}.out{k}": output for k, output in enumerate(outputs)}
    np.savez(arrays := io.BytesIO(), **data)
    case.model.save(file := path.with_suffix(".so"))
    library = file.read_bytes()
    file.unlink()
    ptx = library[library.rindex(b"\n.version ") :]
    about = DEFAULTS | case.timing
    about |= {"name": path.stem, "stage": stage, "tolerance": case.tolerance}
    about["steps"] = len(case.steps)
    about["instructions"] = sorted({name.decode() for name in SPECIAL.findall(ptx)})
    about["is_sanitized"] = not about["product_size"]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.so", library)
        archive.writestr("model.cu", case.model.source("device"))
        archive.writestr("data.npz", arrays.getvalue())
        archive.writestr("case.json", json.dumps(about))
    return about


def write_kit(folder: Path, options: argparse.Namespace) -> None:
    target = f"cuda -arch={options.arch}"
    stages = {
        "instructions": cases.instructions(target),
        "kernels": cases.kernels(target, options.small),
        "networks": cases.whole_networks(target, options.small),
    }
    (folder / "cases").mkdir(parents=True)
    listed = []
    for stage, makers in stages.items():
        for name, make in makers:
            if re.search(options.only, name):
                print(name, file=sys.stderr, flush=True)
                listed.append(write_case(folder / "cases" / f"{name}.zip", stage, make()))
    commit = (ROOT / ".git").exists() and call("git", "describe", "--always", "--dirty", cwd=ROOT)
    built = f"Tilewright {tw.__version__} {commit or ''}".strip() + f", for {options.arch}"
    (folder / "kit.json").write_text(json.dumps({"built": built, "cases": listed}, indent=1))
    for script in SCRIPTS:
        shutil.copy(Path(__file__).with_name(script), folder)
    for program in (BUILD / "libtilewright_runtime.so", BUILD / "bin/tilewright-run"):
        call("strip", "-o", folder / program.name, program)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-kit", description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=BUILD / "gpu-kit")
    parser.add_argument("--arch", default="sm_90", help="that of the GPU, or an older one")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases of such names")
    parser.add_argument("--small", action="store_true", help="shrink networks and products")
    options = parser.parse_args()
    folder = options.folder.absolute()
    if folder.exists() and not (folder / "kit.json").exists() and any(folder.iterdir()):
        parser.error(f"{folder} holds something other than a kit")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "kit")
        write_kit(draft, options)
        size = sum(path.stat().st_size for path in draft.rglob("*"))
        if size >= MAX_BYTES:
            sys.exit(f"error: the kit would take {size >> 20} MiB, and may take {MAX_BYTES >> 20}")
        for report in folder.glob("*.md"):  # A GPU is too rare to lose what it found.
            shutil.copy(report, draft)
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        draft.rename(folder)
    print(f"Copy {folder} ({size / 2**20:.1f} MiB) to the machine, and run `python3 run.py` in it.")


if __name__ == "__main__":
    main()
