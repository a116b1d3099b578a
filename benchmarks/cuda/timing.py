"""Times a peer as `kiln bench` times GPU code; see generator/worker/replay.cc."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from operators import Tensor

Function = Callable[..., Any]
Copies = list[list[Tensor]]  # of all the inputs

ROTATED_INPUT_BYTES = 256 << 20
MOST_BYTES = 4 << 30
MOST_COPIES = 200
LEAST_CALLS = 12
REPLAYS = 13


def as_tuple(results: Any) -> tuple[Tensor, ...]:
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)


def count_copies(inputs: Sequence[Tensor], outputs: Sequence[Tensor], factor: int) -> int:
    read, written = (sum(t.nbytes for t in tensors) for tensors in (inputs, outputs))
    wanted = math.ceil(factor * ROTATED_INPUT_BYTES / read)
    return max(2, min(MOST_COPIES, wanted, MOST_BYTES // (read + written)))


def time_torch(function: Function, copies: Copies) -> tuple[Tensor, float]:
    """Returns the first result, and the microseconds of a call in a replayed graph."""
    first = as_tuple(function(*(t.clone() for t in copies[0])))[0]
    calls = len(copies) * math.ceil(LEAST_CALLS / len(copies))
    graph, outputs = torch.cuda.CUDAGraph(), [None] * len(copies)
    function(*copies[0])
    with torch.cuda.graph(graph):
        for i in range(calls):  # holding the outputs makes them rotate too
            outputs[i % len(copies)] = None
            outputs[i % len(copies)] = function(*copies[i % len(copies)])
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    spans = [marks[i].elapsed_time(marks[i + 1]) for i in range(1, REPLAYS - 1)]
    return first, statistics.median(spans) * 1e3 / calls


def time_xla(function: Function, copies: Copies) -> tuple[Tensor, float]:
    """The same for one jitted program that holds all the calls."""
    import jax

    exact = copies[0][0].dtype == torch.float32
    jax.config.update("jax_default_matmul_precision", "highest" if exact else "default")
    copies = [
        [jax.numpy.from_dlpack(t.int() if t.dtype == torch.int64 else t) for t in inputs]
        for inputs in copies
    ]

    @jax.jit
    def program(copies: Copies) -> list[Any]:
        outputs = [function(*copies[0])]
        for inputs in copies[1:]:  # the barrier keeps the calls apart and in order
            outputs[-1], inputs = jax.lax.optimization_barrier((outputs[-1], inputs))
            outputs.append(function(*inputs))
        return outputs

    first = torch.from_dlpack(as_tuple(jax.block_until_ready(program(copies))[0])[0]).clone()
    samples = []
    for _ in range(7):
        time.sleep(0.1)  # short bursts, like the replays: sustained load lowers the clock
        start = time.perf_counter()
        for _ in range(9):
            program(copies)
        jax.block_until_ready(program(copies))
        samples.append((time.perf_counter() - start) * 1e6 / 10 / len(copies))
    return first, statistics.median(samples)
