"""Does one job for run.py on the cases in the current folder, and prints its findings as JSON."""

import contextlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from driver import Array, Cuda, Session, Tensor

Step = tuple[list[Array], list[Array]]

# A large product is checked on every 67th row, which meets each place in a tile.
ROW_STEP = 67
PRODUCTS_PER_WAIT = 20
ROUNDS, ROUND_SECONDS = 7, 0.05


def tell(**findings: object) -> None:
    print(json.dumps(findings), flush=True)


def read_steps(about: dict[str, Array]) -> list[Step]:
    """The inputs and the right outputs of each run of a stream."""
    if size := about["product_size"]:
        random = np.random.default_rng(0)
        a, b = (
            random.standard_normal((size, size), np.float32).astype(about["dtype"]) for _ in "ab"
        )
        product = np.zeros_like(a)
        product[::ROW_STEP] = a[::ROW_STEP].astype(np.float32) @ b.astype(np.float32)
        return [([a, b], [product])]
    with np.load("data.npz") as data:

        def listed(prefix: str) -> list[Array]:
            return [data[name] for name in data.files if name.startswith(prefix)]

        return [(listed(f"{i}.in"), listed(f"{i}.out")) for i in range(about["steps"])]


def error_of(ours: Array, right: Array) -> float:
    """The largest, as a share of the largest element. Integers must be equal."""
    if np.array_equal(ours, right):
        return 0.0
    error = np.abs(ours.astype(np.float64) - right).max() / np.abs(right).max()
    return float(error) if right.dtype.kind == "f" and np.isfinite(error) else float("inf")


class Case:
    def __init__(self) -> None:
        self.about = json.loads(Path("case.json").read_text())
        self.steps = read_steps(self.about)
        self.session = Session("model.so")

    def tensors(self, cuda: Cuda | None) -> list[tuple[list[Tensor], list[Tensor]]]:
        """The outputs start as NaN, or with every bit set."""
        return [
            (
                [Tensor(x, cuda) for x in inputs],
                [
                    Tensor(np.frombuffer(b"\xff" * y.nbytes, y.dtype).reshape(y.shape), cuda)
                    for y in outputs
                ],
            )
            for inputs, outputs in self.steps
        ]

    def error(self, cuda: Cuda | None, frees: bool = False) -> float:
        """Runs on new tensors: the host's, or else the device's on a stream of ours."""
        self.session.reset()
        tensors = self.tensors(cuda)
        for inputs, outputs in tensors:
            self.session.bind(inputs, outputs, cuda.stream if cuda else None)()
        errors = [0.0]
        for (_, outputs), (_, expected) in zip(tensors, self.steps, strict=True):
            for output, right in zip(outputs, expected, strict=True):
                rows = slice(None, None, ROW_STEP) if self.about["product_size"] else ...
                errors.append(error_of(output.read()[rows], right[rows]))
        for inputs, outputs in tensors if frees else []:
            for tensor in inputs + outputs:
                tensor.free()
        return max(errors)


@contextlib.contextmanager
def opened(name: str) -> Iterator[Case]:
    os.chdir(name)
    case = Case()
    yield case
    case.session.close()
    os.chdir("..")


def check(name: str) -> None:
    """The first runs launch each kernel, and the later ones build a graph and then change it.

    The last is likely to get new memory at the addresses of the one before, as a framework's may.
    """
    cuda = Cuda()
    with opened(name) as case:
        errors = [case.error(place) for place in (None, None, cuda, cuda)]
        errors += [case.error(cuda, frees=True) for _ in range(2)]
    tell(error=max(errors))
    if max(errors) > case.about["tolerance"]:
        sys.exit(f"The errors of two runs from the host and four on a stream are {errors}.")


def exercise(*names: str) -> None:
    for name in names:
        print(name, flush=True)
        with opened(name) as case:
            case.error(None)


def round_ms(action: Callable[[], None]) -> float:
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS or count == 0:
        action()
        count += 1
    return 1e3 * elapsed / count


def measure(name: str, torch_device: str) -> None:
    cuda = Cuda()
    with opened(name) as case:
        repeats = PRODUCTS_PER_WAIT if case.about["product_size"] else 1
        tensors = case.tensors(cuda)
        stream = cuda.stream if repeats > 1 else None
        runs = [case.session.bind(*pair, stream) for pair in tensors]

        def ours() -> None:
            case.session.reset()
            for run in runs:
                for _ in range(repeats):
                    run()
                if stream:
                    cuda.wait()

        actions = [ours]
        if torch_device != "none":
            try:
                import networks

                inputs = [step[0] for step in case.steps]
                device = f"cuda:{cuda.ordinal}" if torch_device == "cuda" else torch_device
                peer = networks.eager(case.about, inputs, repeats, device)
                peer()
                actions.append(peer)
                tell(note=f"PyTorch {networks.torch.__version__} on {device}")
            except Exception as error:
                tell(note=f"no PyTorch: {str(error).splitlines()[0][:80]}")
        for action in actions * 3:
            action()
        rounds = [[round_ms(action) / repeats for action in actions] for _ in range(ROUNDS)]
    times = list(zip(*rounds, strict=True))
    medians = dict(zip(("ms", "peer_ms"), map(statistics.median, times), strict=False))
    tell(**medians, spread=(max(times[0]) - min(times[0])) / medians["ms"])


if __name__ == "__main__":
    jobs = {
        "describe": lambda: print(Cuda()),
        "check": check,
        "exercise": exercise,
        "time": measure,
    }
    jobs[sys.argv[1]](*sys.argv[2:])
