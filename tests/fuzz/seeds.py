"""Writes valid files for each fuzzer to start from, into FOLDER/NAME: seeds.py FOLDER"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from safetensors.numpy import save_file

TESTS = Path(__file__).parents[1]


def arrays(folder):
    samples = {
        "scalar": np.float16(1.5),
        "empty": np.zeros((2, 0), bool),
        "columns": np.asfortranarray(np.arange(12, dtype=">i4").reshape(2, 3, 2)),
    }
    for name, array in samples.items():
        np.save(folder / name, array)
    np.savez(folder / "stored", **samples)
    np.savez_compressed(folder / "deflated", **samples)


def checkpoint(folder):
    sys.path.append(str(TESTS / "common"))
    from gguf_files import plain_llama, write_gguf

    write_gguf(folder / "gguf", "llama", *plain_llama(width=4, vocabulary=2))
    save_file({"norm.weight": np.ones((2, 3), np.float16)}, folder / "safetensors")
    (folder / "config").write_text('{"a": {"b": [1, 2.5], "c": ["d"]}, "e": null, "f": true}')


def library(folder):
    flags = ["-shared", "-fPIC", "-Os", "-s", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro"]
    subprocess.run(["cc", *flags, TESTS / "runtime/format1.c", "-o", folder / "seed"], check=True)


def model(folder):
    for tests in (TESTS / "import/cases", Path(onnx.__file__).parent / "backend/test/data/node"):
        for file in tests.glob("*/model.onnx"):
            if file.stat().st_size < 2000:
                shutil.copyfile(file, folder / file.parent.name)


if __name__ == "__main__":
    for write in (arrays, checkpoint, library, model):
        folder = Path(sys.argv[1], write.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        write(folder)
