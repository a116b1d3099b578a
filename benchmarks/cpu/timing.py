"""Calls native functions on guarded buffers, and times calls."""

import ctypes
import functools
import math
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx_graph import Signature

POISON = 0xFF  # NaN in every floating-point type
GUARD = 64  # poisoned bytes after each output and the workspace, which must stay untouched

LOOP_SOURCE = """
#include <time.h>
double loop(int (*f)(void* const*, void*, const void*), void* const* buffers, void* workspace,
            const void* context, long calls, int* status) {
  struct timespec start, end;
  int result = 0;
  clock_gettime(CLOCK_MONOTONIC, &start);
  while (calls-- && !result) result = f(buffers, workspace, context);
  clock_gettime(CLOCK_MONOTONIC, &end);
  *status = result;
  return (end.tv_sec - start.tv_sec) + 1e-9 * (end.tv_nsec - start.tv_nsec);
}
"""


def execute(*command: object, **options: Any) -> str:
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, **options
    )
    if done.returncode:
        raise RuntimeError(
            f"{Path(str(command[0])).name} exited {done.returncode}: {done.stderr[-2000:]}"
        )
    return done.stdout


@functools.cache
def native_loop() -> Callable[..., float]:
    with tempfile.TemporaryDirectory() as directory:
        execute(
            "gcc",
            "-O2",
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-o",
            f"{directory}/loop.so",
            input=LOOP_SOURCE,
        )
        loop = ctypes.CDLL(f"{directory}/loop.so").loop
    loop.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_long, ctypes.POINTER(ctypes.c_int)]
    loop.restype = ctypes.c_double
    return loop


def aligned(array: np.ndarray) -> np.ndarray:
    """A dense, 64-byte aligned copy."""
    array = np.asarray(array)
    raw = np.empty(array.nbytes + 64, np.uint8)
    copy = raw[-raw.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def fastest(loop: Callable[[int], float], budget: float) -> float:
    """Least seconds per call seen within the budget; loop(n) makes n calls and returns seconds."""
    if (first := loop(1)) > 1:  # beside which warming the caches makes no difference
        return first
    calls = math.ceil(1e-4 / max(loop(1), 1e-8))
    end = time.perf_counter() + budget
    best = loop(calls)
    while time.perf_counter() < end:
        best = min(best, loop(calls))
    return best / calls


class Call:
    """A C function with kiln's signature, bound to its buffers."""

    def __init__(
        self,
        function: object,
        inputs: Iterable[np.ndarray],
        outputs: Sequence[Signature],
        workspace_bytes: int = 0,
        context: int | None = None,
    ) -> None:
        self.function, self.context = function, context
        self.inputs = [aligned(x) for x in inputs]
        self.written = [
            aligned(np.zeros(size + GUARD, np.uint8))
            for size in (
                *(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in outputs),
                workspace_bytes,
            )
        ]
        self.outputs = [
            raw[:-GUARD].view(dtype).reshape(shape)
            for raw, (shape, dtype) in zip(self.written[:-1], outputs, strict=True)
        ]
        *addresses, self.workspace = (x.ctypes.data for x in self.inputs + self.written)
        self.buffers = (ctypes.c_void_p * len(addresses))(*addresses)

    def loop(self, calls: int) -> float:
        status = ctypes.c_int()
        seconds = native_loop()(
            self.function, self.buffers, self.workspace, self.context, calls, status
        )
        if status.value:
            raise RuntimeError(f"the kernel returned {status.value}")
        return seconds

    def results(self, poison: int = POISON) -> list[np.ndarray]:
        """Poisons the outputs and the workspace, makes one call and returns the outputs."""
        for raw in self.written:
            raw.fill(poison)
        before = [x.tobytes() for x in self.inputs]
        self.loop(1)
        if any((raw[-GUARD:] != poison).any() for raw in self.written):
            raise RuntimeError("the kernel wrote past an output or its workspace")
        if before != [x.tobytes() for x in self.inputs]:
            raise RuntimeError("the kernel changed an input")
        return self.outputs
