"""A random forest from scikit-learn, compiled once for any number of rows."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import tilewright as tw
from benchmarks.measure import compare
from benchmarks.peers import load_onnxruntime
from benchmarks.report import TOLERANCE, Table, relative_error
from benchmarks.settings import Settings, Tensor

TREES = 100
ROWS = (1, 16, 256, 4000)


def export(path: Path) -> Tensor:
    """Trains fully grown trees on 30 features and three classes. Gives rows that they never saw."""
    from skl2onnx import to_onnx
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier

    x, y = make_classification(2 * max(ROWS), 30, n_informative=20, n_classes=3, random_state=0)
    seen, unseen = np.split(x.astype(np.float32), 2)
    forest = RandomForestClassifier(TREES, random_state=0).fit(seen, y[: len(seen)])
    path.write_bytes(to_onnx(forest, seen[:1], options={"zipmap": False}).SerializeToString())
    return np.asarray(unseen)


def run(settings: Settings) -> bool:
    columns = ("threads", "error", "our µs", "onnxruntime µs", "speedup")
    table = Table(f"A random forest of {TREES} trees", "rows", *columns)
    agreed = True
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "forest.onnx")
        x = export(path)
        for threads in settings.threads:
            model = tw.compile(path, threads=threads)
            peer = load_onnxruntime(path, threads, Path(scratch))
            for rows in ROWS:
                ours, theirs = (partial(side, {"X": x[:rows]}) for side in (model.run, peer))
                # The order of the sum may break a tie between classes, so labels are not compared.
                error = relative_error(ours()[1:], theirs()[1:])
                agreed &= error <= TOLERANCE
                times = compare(ours, theirs, settings.rounds)
                microseconds = (1000 * ms for ms in times)
                table.row(str(rows), threads, f"{error:.0e}", *microseconds, times.speedup)
    return agreed
