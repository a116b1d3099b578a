"""The contender under test: compiles a model with kiln, links it and loads it."""

import ctypes
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from contender import Contender, Variants
from onnx_graph import Tensors
from timing import Call, execute

DTYPES = dict(
    f32=np.float32,
    f64=np.float64,
    f16=np.float16,
    bf16=ml_dtypes.bfloat16,
    i8=np.int8,
    u8=np.uint8,
    i16=np.int16,
    u16=np.uint16,
    i32=np.int32,
    u32=np.uint32,
    i64=np.int64,
    u64=np.uint64,
    bool=np.bool_,
)

# Reaches the C ABI whatever the visibility of its symbols.
ENTRY_SOURCE = """
#include "k.h"
void* benchmark_entry(void) { return (void*)&SYMBOL; }
const void* benchmark_context(void) { return kiln_default_context(); }
"""


class Kernel(Call):
    """The one function that `kiln compile` wrote to a directory, bound to its inputs."""

    def __init__(self, directory: Path, feeds: Tensors) -> None:
        [spec] = json.loads((directory / "k.json").read_text())["functions"]
        target, runtime = directory / "k.so", directory.parent / "libkiln_runtime.so"
        flags = ["-O2", "-shared", "-fPIC", f"-I{directory}", "-pthread"]
        if not runtime.exists():
            execute("g++", "-std=c++17", *flags, *directory.glob("*.cc"), "-ldl", "-o", runtime)
        command = ["gcc", *flags, directory / "k.o", "-xc", "-", "-xnone", runtime, "-o", target]
        execute(*command, input=ENTRY_SOURCE.replace("SYMBOL", spec["symbol"]))
        library = ctypes.CDLL(str(target))
        library.benchmark_entry.restype = library.benchmark_context.restype = ctypes.c_void_p
        inputs = [feeds[tensor["name"]] for tensor in spec["inputs"]]
        for tensor, x in zip(spec["inputs"], inputs, strict=True):
            if (list(x.shape), x.dtype) != (tensor["shape"], DTYPES[tensor["dtype"]]):
                raise ValueError(f"the kernel takes {tensor}, not {x.dtype}{list(x.shape)}")
        outputs = [
            (tensor["shape"], np.dtype(DTYPES[tensor["dtype"]])) for tensor in spec["outputs"]
        ]
        super().__init__(
            library.benchmark_entry(),
            inputs,
            outputs,
            spec["workspace_bytes"],
            library.benchmark_context(),
        )
        self.output_names = [tensor["name"] for tensor in spec["outputs"]]


class Kiln(Contender):
    subtract_overhead = False

    def start(self) -> str:
        return "under test"

    def variants(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> Variants:
        def build() -> Kernel:
            directory, database = self.directory(), self.settings["database"]
            spec = Path(path).with_suffix(".kiln")
            execute(
                self.settings["kiln"],
                "compile",
                spec if spec.exists() else path,
                "--target=host",
                "--name=k",
                f"--out={directory}",
                "--runtime",
                *([f"--database={database}"] if database else []),
            )
            return Kernel(directory, feeds)

        yield "compiled", build
