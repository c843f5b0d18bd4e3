"""What the command line chose, and the model files that follow from it."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Tensor = npt.NDArray[Any]
Feeds = dict[str, Tensor]


@dataclass(frozen=True)
class Settings:
    networks: list[str] | None
    peers: list[str]
    threads: list[int]
    rounds: int
    models: Path
    release: Path | None = None
    families: list[str] | None = None
    kernels: list[str] | None = None
    seconds: float | None = None

    def model_files(self, *names: str) -> list[Path]:
        """The networks' ONNX files, after exporting those that are missing."""
        paths = [self.models.absolute() / f"{name}.onnx" for name in names]
        if missing := [path.stem for path in paths if not path.with_suffix(".npz").exists()]:
            dev = Path(__file__).parent.parent / "dev"
            subprocess.run([dev, "export", self.models.absolute(), *missing], check=True)
        return paths


def read_feeds(model: Path) -> Feeds:
    """The inputs that were saved beside a model."""
    with np.load(model.with_suffix(".npz")) as archive:
        return dict(archive)
