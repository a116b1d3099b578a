"""What kiln and its peers have in common."""

import abc
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypedDict

import numpy as np
import onnx
from onnx_graph import Tensors

PREFIX = Path(sys.prefix)  # the conda environment


class Settings(TypedDict):
    threads: int
    scratch: str
    kiln: str | None
    database: str | None
    autotune: bool


class Runnable(Protocol):
    """A model bound to its inputs."""

    def loop(self, calls: int) -> float:
        """Makes that many calls and returns the seconds that they took."""

    def results(self, poison: int) -> Sequence[np.ndarray]:
        """Makes one call. Outputs are in the order of `output_names` if any, or of the model."""


Variants = Iterator[tuple[str, Callable[[], Runnable]]]


class Contender(abc.ABC):
    subtract_overhead = True  # whether its calls go through Python

    def __init__(self, settings: Settings) -> None:
        self.settings, self.threads = settings, settings["threads"]
        self.version = self.start()

    @abc.abstractmethod
    def start(self) -> str:
        """Returns the version; raises if the contender is not installed."""

    @abc.abstractmethod
    def variants(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> Variants:
        """Yields (name, build) for each way that an expert might run the model."""

    def directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.settings["scratch"]))


def library(name: str) -> Path:
    found = sorted(PREFIX.glob(f"lib/{name}.so*"))
    if not found:
        raise ImportError(f"no {name}")
    return found[0]


def package_version(name: str) -> str:
    return next((p.name.rsplit("-", 2)[1] for p in PREFIX.glob(f"conda-meta/{name}-[0-9]*")), "?")
