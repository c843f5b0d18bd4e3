"""Markdown tables, printed a row at a time as they are measured."""

from collections.abc import Sequence

import numpy as np

from benchmarks.settings import Tensor

TOLERANCE = 1e-3


class Table:
    def __init__(self, title: str, *columns: str) -> None:
        self.widths = [max(len(name), 8 if index else 20) for index, name in enumerate(columns)]
        print(f"\n## {title}\n")
        self.row(*columns)
        self.row(*("-" * width for width in self.widths))

    def row(self, first: str, *rest: object) -> None:
        """Cells that are left out at the end stay empty."""
        texts = [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in rest]
        texts += [""] * (len(self.widths) - 1 - len(texts))
        cells = [first.ljust(self.widths[0]), *map(str.rjust, texts, self.widths[1:])]
        print("|", " | ".join(cells), "|", flush=True)


def relative_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest difference as a share of its output's largest element. NaN counts as infinite."""
    if [output.shape for output in found] != [output.shape for output in expected]:
        return np.inf
    errors = [
        np.abs(a.astype(np.float64) - b).max() / max(float(np.abs(b).max()), 1e-30)
        for a, b in zip(found, expected, strict=True)
    ]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())
