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


def tflite(folder):
    sys.path.append(str(TESTS / "common"))
    from tflite_models import Tensor, constant, options, single

    image = Tensor("int8", (1, 4, 4, 2), 0.1)
    weights = constant(np.ones((3, 1, 1, 2), np.int8), [0.1, 0.2, 0.3])
    for name, inputs, settings in (
        ("CONV_2D", [image, weights], options("Conv2D", strideH=1, strideW=1)),
        ("RESHAPE", [image], options("Reshape", newShape=[-1, 8])),
        ("VAR_HANDLE", [], options("VarHandle", container="a", sharedName="b")),
        ("Convolution2DTransposeBias", [image, weights], np.int32([1, 2, 2]).tobytes()),
    ):
        (folder / name).write_bytes(single(name, inputs, Tensor("int8", None, 0.5), settings))


def tokenizer(folder):
    from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

    sys.path.append(str(TESTS / "common"))
    from text_models import tokenizer_keys, write_text_gguf

    tokens = ["<s>", "</s>", "<unk>", "<0x22>", "a", "t", "\u2581", "at", "\u2581at"]
    ids = {token: index for index, token in enumerate(tokens)}
    merges = [("a", "t"), ("\u2581", "at")]
    made = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    made.add_tokens([AddedToken("id", lstrip=True, single_word=True)])
    made.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Replace(",", " ")])
    words = pre_tokenizers.Split(Regex(r"\s+|[a-z]"), "merged_with_next")
    for pre, last in ((None, pre_tokenizers.Metaspace()), ("qwen2", pre_tokenizers.ByteLevel())):
        made.pre_tokenizer = pre_tokenizers.Sequence([words, last])
        (folder / f"{pre}.json").write_text(made.to_str())
        write_text_gguf(folder / f"{pre}.gguf", tokenizer_keys(made, pre), has_weights=False)


if __name__ == "__main__":
    for write in (arrays, checkpoint, library, model, tflite, tokenizer):
        folder = Path(sys.argv[1], write.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        write(folder)
