"""A contender's process. measure.py runs this file once for each, and talks to it in JSON lines."""

import json
import os
import sys
import warnings

import compilers
import frameworks
import libraries
import onnx
import onnx_graph
import reference
import timing
from contender import Contender, Runnable, Settings
from kiln_runner import Kiln
from onnx_graph import Tensors

PEERS: dict[str, type[Contender]] = dict(
    ort=frameworks.Ort,
    openvino=frameworks.OpenVino,
    torch=frameworks.Torch,
    inductor=frameworks.Inductor,
    aoti=frameworks.AotInductor,
    jax=frameworks.Jax,
    tvm=compilers.Tvm,
    halide=compilers.Halide,
    iree=compilers.Iree,
    mkl=libraries.Mkl,
    openblas=libraries.OpenBlas,
    onednn=libraries.OneDnn,
    eigen=libraries.Eigen,
    libxsmm=libraries.Xsmm,
    loops=libraries.Loops,
)


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


class Server:
    """A method for each request. An entry is one variant of one model."""

    def __init__(self) -> None:
        # Each entry keeps its inputs alive, and has its expected outputs.
        self.entries: dict[tuple[str, str], tuple[Runnable, Tensors, Tensors]] = {}

    def start(self, name: str, settings: Settings) -> tuple[str, bool]:
        self.contender = Kiln(settings) if name == "kiln" else PEERS[name](settings)
        return self.contender.version, self.contender.subtract_overhead

    def load(self, path: str, expected: str) -> dict[str, str | None]:
        """Returns {variant: None, or why it cannot be timed}."""
        model, problems = onnx.load(path), {}
        feeds = {name: timing.aligned(x) for name, x in onnx_graph.inputs(model).items()}
        for variant, build in self.contender.variants(model, path, feeds):
            try:
                self.entries[path, variant] = build(), feeds, reference.load(expected)
                problems[variant] = self.check(path, variant, timing.POISON)
            except Exception as error:
                problems[variant] = describe(error)
        return problems

    def check(self, path: str, variant: str, poison: int) -> str | None:
        call, _, expected = self.entries[path, variant]
        names = getattr(call, "output_names", [x for x in expected if x != reference.SLACK])
        return reference.mismatch(dict(zip(names, call.results(poison), strict=True)), expected)

    def time(self, path: str, variant: str, budget: float) -> float:
        return timing.fastest(self.entries[path, variant][0].loop, budget)


def serve() -> None:
    replies, server = os.fdopen(os.dup(1), "w"), Server()
    os.dup2(2, 1)  # what the libraries print must not reach the pipe
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        request, *arguments = json.loads(line)
        try:
            reply = {"value": getattr(server, request)(*arguments)}
        except Exception as error:
            reply = {"error": describe(error)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()
