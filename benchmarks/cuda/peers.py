"""Times what a user could run instead of kiln.

Prints a line for each workload and peer: their names, microseconds a call, and the relative
difference from PyTorch's ordinary operators. Within a pass the workloads compile in parallel, one
process each, and are then timed one at a time.
"""

import argparse
import contextlib
import fcntl
import functools
import importlib.util
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch
from operators import Tensor, Torch, TorchFused, Xla
from timing import Function, as_tuple, count_copies, time_torch, time_xla
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel
from workloads import WORKLOADS

# cuBLAS, cuDNN and FlashAttention; Inductor, without and with max-autotune; XLA.
PASSES = ["eager", "compile", "autotune", "xla"]
ATTENTION_BACKENDS = ["CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH"]
XLA_FLAGS = "--xla_gpu_graph_min_graph_size=1 --xla_gpu_enable_command_buffer=+CONVOLUTION"


def draw(name: str) -> list[Tensor]:
    with torch.device("cuda"):
        return [draw_one() for draw_one in WORKLOADS[name].inputs]


@contextlib.contextmanager
def gpu_lock(path: str) -> Iterator[None]:
    with open(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
        torch.cuda.synchronize()


def with_backend(backend: str, function: Function, *inputs: Tensor) -> Any:
    with sdpa_kernel(getattr(SDPBackend, backend)):
        return function(*inputs)


def flex(causal: bool, length: int) -> Function:
    mask = None
    if causal:
        mask = flex_attention.create_block_mask(
            lambda b, h, q, k: q >= k, None, None, length, length
        )
    return lambda *qkv: flex_attention.flex_attention(
        *(t.transpose(1, 2) for t in qkv), block_mask=mask
    ).transpose(1, 2)


def candidates(name: str, kind: str, inputs: list[Tensor]) -> dict[str, Function]:
    """The implementations of one workload that a pass times, by label."""
    workload = WORKLOADS[name]
    forms = [*workload.forms, *([] if kind == "xla" else workload.natives)]
    variants = {"": Xla() if kind == "xla" else Torch()}
    if kind == "xla" and "attention" in workload.tags:
        variants["/cudnn"] = Xla("cudnn")
    if kind == "eager" and "fused" in workload.tags:
        variants["/fused"] = TorchFused()
    found: dict[str, Function] = {
        kind + variant + (f"/{form.__name__}" if len(forms) > 1 else ""): functools.partial(form, o)
        for variant, o in variants.items()
        for form in forms
    }
    if kind == "eager" and "attention" in workload.tags:
        found = {
            f"{label}/{backend.split('_')[0].lower()}": functools.partial(with_backend, backend, f)
            for label, f in found.items()
            for backend in ATTENTION_BACKENDS
        }
    if kind in ("compile", "autotune"):
        if workload.tags == "attention":
            found[kind + "/flex"] = flex("causal" in name, inputs[0].shape[1])
        mode = "max-autotune-no-cudagraphs" if kind == "autotune" else None
        found = {label: torch.compile(f, mode=mode, dynamic=False) for label, f in found.items()}
    return found


def worker(name: str, kind: str, lock: str, pipe: Connection) -> None:
    os.dup2(2, 1)  # libraries print
    workload = WORKLOADS[name]
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    first = draw(name)
    with gpu_lock(lock):
        expected = as_tuple(workload.forms[0](Torch(), *first))
    found = candidates(name, kind, first)
    if kind in ("compile", "autotune"):
        from torch._inductor.runtime.benchmarking import benchmarker

        # Inductor picks kernels by timing them, so it must have the GPU to itself.
        benchmarker.benchmark_gpu = gpu_lock(lock)(benchmarker.benchmark_gpu)
        for function in found.values():
            with contextlib.suppress(Exception):  # a failure shows again below
                function(*(t.clone() for t in first))
    torch.cuda.synchronize()
    pipe.send("ready")
    pipe.recv()

    # XLA's sequence is longer, to hide its one dispatch behind the GPU's work.
    count = count_copies(
        first, expected, 4 if kind == "xla" and "model" not in workload.tags else 1
    )
    copies, rows = [first] + [draw(name) for _ in range(count - 1)], []
    for label, function in found.items():
        try:
            result, microseconds = (time_xla if kind == "xla" else time_torch)(function, copies)
        except Exception as error:
            print(f"{name} {label} failed: {error!r:.300}", file=sys.stderr)
            continue
        difference = (result.double() - expected[0].double()).norm() / expected[0].double().norm()
        rows.append(f"{name}\t{label}\t{microseconds:.2f}\t{difference:.1e}")
    pipe.send(rows)


def run_pass(kind: str, names: list[str], lock: str, deadline: float) -> Iterator[str]:
    context, jobs = multiprocessing.get_context("spawn"), []
    for name in names:
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = (
            "8" if "model" in WORKLOADS[name].tags else "1"
        )
        ours, theirs = context.Pipe()
        process = context.Process(target=worker, args=(name, kind, lock, theirs))
        process.start()
        theirs.close()
        jobs.append((name, ours, process))
    end = time.monotonic() + deadline
    for _, pipe, process in jobs:
        if not pipe.poll(max(0, end - time.monotonic())):
            process.kill()
            pipe.close()
    for name, pipe, process in jobs:
        try:
            pipe.recv()
            pipe.send("go")
            yield from pipe.recv()
        except (EOFError, OSError):
            print(f"{name} {kind} crashed or missed the deadline", file=sys.stderr)
        process.join(5)
        process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    installed = PASSES if importlib.util.find_spec("jax") else PASSES[:-1]
    parser.add_argument("--passes", nargs="+", choices=PASSES, default=installed)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--deadline", type=float, default=300, help="seconds for a pass to compile")
    args = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("XLA_FLAGS", XLA_FLAGS)
    with tempfile.NamedTemporaryFile() as lock:
        for kind in args.passes:
            print(f"timing the pass `{kind}`", file=sys.stderr)
            for row in run_pass(kind, args.only, lock.name, args.deadline):
                print(row, flush=True)


if __name__ == "__main__":
    main()
