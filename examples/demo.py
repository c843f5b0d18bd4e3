"""Compiles a MobileNetV2, checks it against ONNX Runtime and times it: demo.py FOLDER"""

import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from mobilenet_v2 import IMAGE, mobilenet_v2

import tilewright as tw

TOLERANCE = 1e-4


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    source, library = folder / "mobilenet_v2.onnx", folder / "mobilenet_v2.so"
    network = mobilenet_v2()
    onnx.save(network, source)
    image = np.random.default_rng(1).standard_normal(IMAGE, np.float32)
    np.save(folder / "image.npy", image)
    print(f"wrote     {source}: {len(network.graph.node)} nodes with seeded weights")

    start = time.perf_counter()
    tw.compile(source).save(library)
    seconds = time.perf_counter() - start
    model = tw.load(library)
    print(f"compiled  {library}: {len(model.kernels)} kernels in {seconds:.1f} s")

    (logits,) = model.run({"image": image})
    (expected,) = onnxruntime.InferenceSession(source).run(None, {"image": image})
    error = np.abs(logits - expected).max() / np.abs(expected).max()
    if not error <= TOLERANCE:
        sys.exit(
            f"error: the result differs from ONNX Runtime's by {error:.1e} of its largest value"
        )
    print(f"checked   against ONNX Runtime: the largest error is {error:.1e} of the largest output")

    timing = model.benchmark({"image": image})
    print(f"latency   median {timing.median_ms:.2f} ms, min {timing.min_ms:.2f} ms")
    print(f"\nNext, try: build/bin/tilewright profile {library}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
