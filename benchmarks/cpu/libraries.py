"""The peers that are C++ in native/: kernel libraries, and code compiled for fixed sizes."""

import ctypes
import functools
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import translate
from contender import PREFIX, Contender, Settings, Variants, library, package_version
from onnx_graph import Tensors, signature
from timing import Call, aligned, execute

SOURCES = Path(__file__).resolve().parent / "native"

# The largest side of a product that is compiled for its sizes, as in native/blas.cc. It holds
# every size that matmul_batched can draw.
SMALL = 192


class Problem(ctypes.Structure):
    """One matrix product or convolution; see native/problem.h."""

    _fields_ = [
        *(
            (name, ctypes.c_long)
            for name in "batch m k n side kernel stride groups relu quantized x_zero y_zero".split()
        ),
        ("scale", ctypes.c_double),
        ("weights", ctypes.c_void_p),
        ("bias", ctypes.c_void_p),
    ]

    @classmethod
    def of(cls, model: onnx.ModelProto, feeds: Tensors) -> "Problem | None":
        """None unless the model is a single product or convolution."""
        node, *rest = model.graph.node
        op, a, values = node.op_type, translate.attributes(node), translate.constants(model)
        product = op.removeprefix("QLinear") in ("MatMul", "Gemm", "Conv")
        if not product or [n.op_type for n in rest] not in ([], ["Relu"]):
            return None
        p = cls(relu=len(rest), quantized=op.startswith("QLinear"))
        x = feeds[node.input[0]]
        w: Any  # None where the second operand is an input
        w, bias = (values.get(name) for name in [*node.input, ""][1:3])
        if p.quantized:
            x_scale, x_zero, w, w_scale, _, y_scale, y_zero = (
                values[name] for name in node.input[1:]
            )
            p.scale, p.x_zero, p.y_zero, bias = x_scale * w_scale / y_scale, x_zero, y_zero, None
        shape = signature(model.graph.output[0])[0]
        if op.endswith("Conv"):
            p.batch, p.k, p.side, p.n = x.shape[0], x.shape[1], x.shape[2], shape[1]
            p.kernel, p.stride, p.groups = w.shape[2], a["strides"][0], a["group"]
        else:
            p.batch, p.m, p.k, p.n = int(np.prod(shape[:-2])), x.shape[-2], x.shape[-1], shape[-1]
        p.arrays = [None if c is None else aligned(c) for c in (w.T if op == "Gemm" else w, bias)]
        p.weights, p.bias = (None if c is None else c.ctypes.data for c in p.arrays)
        return p


class Native(Contender):
    """A C++ peer from native/, with kiln's signature and timed by the same native loop."""

    subtract_overhead = False
    package: str
    links: Sequence[str] = ()
    source: str
    flags: Sequence[str] = ()
    methods: Sequence[str]

    def __init__(self, settings: Settings) -> None:
        self.loaded: dict[tuple[str, ...], ctypes.CDLL] = {}
        # Prepared kernels point into these problems' constants.
        self.problems: list[Problem] = []
        super().__init__(settings)

    def start(self) -> str:
        self.libraries = [library(name) for name in self.links]
        return package_version(self.package)

    def load(self, *flags: str, compiler: str = "g++") -> ctypes.CDLL:
        key = compiler, *flags
        if key in self.loaded:
            return self.loaded[key]
        target = self.directory() / "peer.so"
        execute(
            compiler,
            *"-std=c++17 -O3 -march=native -DNDEBUG -shared -fPIC".split(),
            f"-I{PREFIX}/include",
            f"-I{PREFIX}/include/eigen3",
            *self.flags,
            *flags,
            SOURCES / self.source,
            *self.libraries,
            f"-Wl,-rpath,{PREFIX}/lib",
            "-o",
            target,
        )
        self.loaded[key] = ctypes.CDLL(str(target))
        return self.loaded[key]

    def bind(
        self,
        code: ctypes.CDLL,
        model: onnx.ModelProto,
        inputs: Iterable[np.ndarray],
        context: int | None = None,
    ) -> Call:
        outputs = [signature(value) for value in model.graph.output]
        return Call(code.run, inputs, outputs, context=context)

    def variants(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> Variants:
        if problem := Problem.of(model, feeds):
            self.problems.append(problem)
            code = self.load()
            code.prepare.restype = ctypes.c_void_p
            for method in self.methods:
                if context := code.prepare(ctypes.byref(problem), method.encode()):
                    yield method, functools.partial(self.bind, code, model, feeds.values(), context)


class Mkl(Native):
    package, links, source, flags = "mkl", ["libmkl_rt"], "blas.cc", ["-DMKL"]
    methods = "sgemm", "transposed", "packed", "batched", "jit"


class OpenBlas(Native):
    package, links, source = "libopenblas", ["libopenblas"], "blas.cc"
    methods = "sgemm", "transposed"


class OneDnn(Native):
    package, links, source = "onednn", ["libdnnl"], "onednn.cc"
    methods = "plain", "blocked", "nhwc"


class Eigen(Native):
    """Code compiled for fixed sizes: small (batched) products and small ELU perceptrons."""

    package, links, source, flags = "eigen", [], "fixed.cc", ["-DEIGEN", "-ffast-math"]
    compilers: Sequence[str] = "g++", "clang++"

    def start(self) -> str:
        if self.package == "eigen" and not (PREFIX / "include" / "eigen3").exists():
            raise ImportError("no Eigen")
        return super().start()

    def variants(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> Variants:
        ops, p = {node.op_type for node in model.graph.node}, Problem.of(model, feeds)
        inputs = list(feeds.values())
        if p and ops == {"MatMul"} and not p.weights and max(p.m, p.k, p.n) <= SMALL:
            sizes = f"-DPRODUCT={p.batch},{p.m},{p.k},{p.n}"
        elif ops == {"Gemm", "Elu"} and len(inputs[0]) == 1:
            inputs += [c.T for c in translate.constants(model).values()]
            sizes = "-DWIDTHS=" + ",".join(str(x.size) for x in inputs[::2])
        else:
            return

        def build(compiler: str) -> Call:
            return self.bind(self.load(sizes, compiler=compiler), model, inputs)

        for compiler in filter(shutil.which, self.compilers):
            yield compiler, functools.partial(build, compiler)


class Xsmm(Eigen):
    package, links, flags, compilers = "libxsmm", ["libxsmm"], ["-DXSMM", "-ffast-math"], ["g++"]


class Loops(Eigen):
    package, flags = "", ["-ffast-math"]

    def start(self) -> str:
        self.libraries = []
        return ", ".join(
            f"{c} {execute(c, '-dumpversion').strip()}"
            for c in filter(shutil.which, self.compilers)
        )
