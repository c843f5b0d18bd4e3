"""The other runtimes, each in float32 with its best settings for latency."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.settings import Feeds, Tensor

Runner = Callable[[Feeds], Sequence[Tensor]]


def load_onnxruntime(model: Path, threads: int, scratch: Path) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def load_openvino(model: Path, threads: int, scratch: Path) -> Runner:
    # Without this module, importing OpenVINO reports nothing to its makers.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # It would take bfloat16 where the CPU has it.
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


def load_tvm(model: Path, threads: int, scratch: Path) -> Runner:
    """TVM's default build for this CPU, with no tuning."""
    os.environ["TVM_NUM_THREADS"] = str(threads)
    os.environ["TVM_BIND_THREADS"] = "0"  # It would pin the thread that runs our side too.
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    library = scratch / f"{model.stem}.tvm.so"
    if not library.exists():
        target = tvm.target.Target(
            {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
        )
        tvm.compile(from_onnx(onnx.load(model)), target).export_library(str(library))
    main = tvm.relax.VirtualMachine(tvm.runtime.load_module(str(library)), tvm.cpu())["main"]

    def run(feeds: Feeds) -> list[Tensor]:
        result = main(*map(tvm.runtime.tensor, feeds.values()))
        return [output.numpy() for output in ([result] if hasattr(result, "numpy") else result)]

    return run


PEERS: dict[str, Callable[[Path, int, Path], Runner]] = {
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
    "tvm": load_tvm,
}
