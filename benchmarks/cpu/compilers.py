"""The peers that are tensor compilers. What they compile is kept in the cache for later runs."""

import ctypes
import functools
import hashlib
import importlib.metadata
import multiprocessing
import os
import re
import resource
import signal
from collections.abc import Callable
from pathlib import Path

import onnx
from contender import Contender, Runnable, Variants
from onnx_graph import Tensors, signature
from timing import Call

CPU_SECONDS = 120  # for one compilation
MOST_FUNCS = 64  # Halide takes over a minute on ResNet-18, which has 89


def cache_directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kiln"
    return Path(os.environ.get("KILN_CACHE") or default) / "compiled-peers"


def compile_within_limit(write: Callable[[Path], None], output: Path, error: Path) -> None:
    """Calls write(output) in a child, since a compiler may abort. Writes `error` if it fails."""

    def child() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 1))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        partial = output.with_stem(f"{output.stem}-{os.getpid()}")
        try:
            write(partial)
            partial.rename(output)
        except Exception as problem:
            error.write_text(f"{type(problem).__name__}: {problem}")

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    if process.exitcode == -signal.SIGXCPU:
        error.write_text(f"not compiled in {CPU_SECONDS} s")
    elif process.exitcode:  # perhaps for want of memory, so this is not remembered
        raise RuntimeError(f"the compiler ended with status {process.exitcode}")


def has_products(model: onnx.ModelProto) -> bool:
    ops = {node.op_type.removeprefix("QLinear") for node in model.graph.node}
    return bool(ops & {"Conv", "Gemm", "MatMul", "LSTM"})


class Compiler(Contender):
    package: str  # on PyPI
    driver_name: str  # of the module that needs that package

    def start(self) -> str:
        version = importlib.metadata.version(self.package)
        self.driver = importlib.import_module(self.driver_name)
        return version

    def compiled(self, path: str, *options: object) -> Path:
        """The file from driver.write(path, *options, file). A failure is remembered, and raised."""
        machine = re.findall(r"(?:model name|flags)\s*: (.*)", Path("/proc/cpuinfo").read_text())
        key = hashlib.sha256(repr((self.version, options, machine[:2], CPU_SECONDS)).encode())
        for source in (path, str(self.driver.__file__)):
            key.update(Path(source).read_bytes())
        name = f"{self.package}-{Path(path).stem}-{key.hexdigest()[:16]}"
        output = cache_directory() / (name + self.driver.SUFFIX)
        error = output.with_suffix(".error")
        if not output.exists() and not error.exists():
            output.parent.mkdir(parents=True, exist_ok=True)
            write = functools.partial(self.driver.write, path, *options)
            compile_within_limit(write, output, error)
        if not output.exists():
            raise RuntimeError(error.read_text())
        return output


class Tvm(Compiler):
    """Without a search, which benchmarks/tuning makes."""

    package, driver_name = "apache-tvm", "tvm_driver"

    def variants(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> Variants:
        def build(dlight: bool) -> Runnable:
            return self.driver.Call(self.compiled(path, dlight), feeds)

        if not all(node.op_type in self.driver.OPS for node in model.graph.node):
            return
        yield "loops", lambda: build(False)
        # DLight's rule for reductions takes products of matrices too, and slows them tenfold.
        x = next(iter(feeds.values()))
        if x.size == x.shape[-1] or not has_products(model):
            yield "dlight", lambda: build(True)


class Halide(Compiler):
    package, driver_name = "halide", "halide_driver"
    subtract_overhead = False

    def variants(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> Variants:
        translation = self.driver.Translation(model)
        if translation.funcs > MOST_FUNCS:
            return

        def build(scheduler: str, clamped: bool = False) -> Call:
            return Call(
                ctypes.CDLL(str(self.compiled(path, scheduler, self.threads, clamped))).entry,
                [*feeds.values(), *translation.weights],
                [signature(value) for value in model.graph.output],
            )

        for scheduler in ("Adams2019", "Mullapudi2016"):
            yield scheduler, functools.partial(build, scheduler)
        # On a stencil it rounds tiles up, and Halide then refuses to read beyond the input.
        if any(node.op_type == "Slice" for node in model.graph.node):
            yield "Adams2019_clamped", lambda: build("Adams2019", True)


class Iree(Compiler):
    package, driver_name = "iree-base-compiler", "iree_driver"

    def variants(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> Variants:
        def build(*flags: str) -> Runnable:
            module = self.compiled(path, list(flags))
            return self.driver.Call(module, model.graph, feeds, self.threads)

        tiled = "--iree-opt-data-tiling", "--iree-llvmcpu-enable-ukernels=all"
        yield "default", build
        if has_products(model):
            yield "data_tiling", lambda: build(*tiled, "--iree-global-opt-use-im2col-for-convs")
