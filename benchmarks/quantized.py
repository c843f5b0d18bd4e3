"""Networks that ONNX Runtime's tools have quantized, beside our float32 and ONNX Runtime."""

import logging
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import tilewright as tw
from benchmarks.measure import Round, compare, isolated
from benchmarks.peers import load_onnxruntime
from benchmarks.report import Table, relative_error
from benchmarks.settings import Settings, read_feeds

# As ONNX Runtime advises: static for convolutional networks, and dynamic for transformers.
FORMS = {"resnet50": ("qdq", "qoperator"), "minilm": ("dynamic",)}

# Our distance from the float32 outputs may be this many times ONNX Runtime's.
MAX_ERROR_RATIO = 2


def quantize(model: Path, form: str, result: Path) -> None:
    """Unsigned activations and signed weights, which suit ONNX Runtime best on x86."""
    from onnxruntime import quantization as tools

    logging.disable(logging.WARNING)
    unfinished = result.with_suffix(".part")
    if form == "dynamic":
        tools.quantize_dynamic(model, unfinished)
    else:
        samples = iter([read_feeds(model)])
        tools.quantize_static(
            model,
            unfinished,
            SimpleNamespace(get_next=lambda: next(samples, None)),
            tools.QuantFormat.QDQ if form == "qdq" else tools.QuantFormat.QOperator,
            activation_type=tools.QuantType.QUInt8,
        )
    unfinished.rename(result)


def quantized_file(model: Path, form: str) -> Path:
    """It lies beside the model, with the same inputs, and is made if it is missing."""
    result = model.with_stem(f"{model.stem}_{form}")
    if not result.exists():
        isolated(quantize, model, form, result)
    shutil.copyfile(model.with_suffix(".npz"), result.with_suffix(".npz"))
    return result


def duels(
    model: Path, quantized: Path, scratch: Path, threads: int, rounds: int
) -> tuple[float, float, Round, Round]:
    """Both sides' errors, and our times against float32 and against ONNX Runtime."""
    feeds = read_feeds(model)
    ours = tw.load(scratch / "int8.so", threads=threads).run
    floats = tw.load(scratch / "float32.so", threads=threads).run
    theirs = load_onnxruntime(quantized, threads, scratch)
    return (
        relative_error(ours(feeds), floats(feeds)),
        relative_error(theirs(feeds), floats(feeds)),
        compare(lambda: ours(feeds), lambda: floats(feeds), rounds),
        compare(lambda: ours(feeds), lambda: theirs(feeds), rounds),
    )


def run(settings: Settings) -> bool:
    models = settings.model_files(*(settings.networks or FORMS))
    table = Table(
        "Quantized ONNX",
        *("network", "threads", "error", "ms", "float32 ms", "speedup"),
        *("onnxruntime error", "onnxruntime ms", "speedup"),
    )
    agreed = True
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            tw.compile(model).save(scratch / "float32.so")
            for form in FORMS.get(model.stem, ("qdq",)):
                quantized = quantized_file(model, form)
                tw.compile(quantized).save(scratch / "int8.so")
                for threads in settings.threads:
                    error, their_error, floats, peer = isolated(
                        duels, model, quantized, scratch, threads, settings.rounds
                    )
                    agreed &= error <= MAX_ERROR_RATIO * their_error
                    table.row(
                        *(quantized.stem, threads, f"{error:.0e}", *floats, floats.speedup),
                        *(f"{their_error:.0e}", peer.theirs_ms, peer.speedup),
                    )
    return agreed
