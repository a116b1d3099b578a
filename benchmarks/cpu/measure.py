"""Times contenders on models, each contender in a process of its own."""

import json
import os
import select
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import onnx_graph
import reference
from timing import execute

HERE = Path(__file__).resolve().parent
SLOT = 0.02  # seconds for one entry in one round

Arity = tuple[int, int]  # how many inputs and outputs


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def pool_sizes(threads: int) -> dict[str, str]:
    """The environment that gives every library's pool that many threads."""
    pools = "OMP", "MKL", "OPENBLAS", "TVM", "HL", "KILN"
    sizes = {f"{pool}_NUM_THREADS": str(threads) for pool in pools}
    return sizes | dict(TVM_BIND_THREADS="0")  # or they leave the cores that the process has


class Worker:
    """A contender's process. A request that fails, crashes it or hangs raises RuntimeError."""

    def __init__(self, name: str, python: str, threads: int, timeout: float) -> None:
        self.name, self.timeout = name, timeout
        # malloc keeps what is freed, so that peers which allocate results take no page faults.
        environment = (
            os.environ
            | pool_sizes(threads)
            | dict(
                MALLOC_MMAP_MAX_="0",
                MALLOC_TRIM_THRESHOLD_=str(1 << 34),
                TORCHINDUCTOR_COMPILE_THREADS="1",
            )
        )
        self.process = subprocess.Popen(
            [python, HERE / "peers.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            bufsize=0,
            process_group=0,
        )

    def ask(self, *request: object) -> Any:
        assert self.process.stdin and self.process.stdout
        try:
            self.process.send_signal(signal.SIGCONT)
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            if not select.select([self.process.stdout], [], [], self.timeout)[0]:
                self.close()
                raise RuntimeError(f"no answer in {self.timeout} s")
            reply = json.loads(self.process.stdout.readline())
        except (OSError, ValueError):
            raise RuntimeError(f"the process ended with status {self.process.wait()}") from None
        self.process.send_signal(signal.SIGSTOP)  # its thread pool may spin
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["value"]

    def close(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)  # with any compiler that it is running
        self.process.wait()


@dataclass
class Entry:
    """One variant of one contender on one model."""

    worker: Worker
    path: str
    variant: str
    problem: str | None
    retired: bool = False
    times: list[float] = field(default_factory=list)  # microseconds, by round

    def ask(self, request: str, argument: float) -> Any:
        """The answer; None, with `problem` set, if the request fails."""
        try:
            return self.worker.ask(request, self.path, self.variant, argument)
        except RuntimeError as error:
            self.problem = str(error)
            return None


class Model:
    """An ONNX file, its row of workloads.tsv, and each contender's entries."""

    def __init__(self, path: Path, scratch: Path, row: dict[str, str]) -> None:
        model = onnx.load(path)
        self.path, self.row, self.name = str(path), row, path.stem
        self.entries: dict[str, list[Entry]] = {}
        self.arity: Arity = len(model.graph.input), len(model.graph.output)
        self.int8 = any(node.op_type.startswith("QLinear") for node in model.graph.node)
        self.expected = str(path.with_suffix(".npz"))
        if not os.path.exists(self.expected):
            self.expected = f"{scratch}/{self.name}.npz"
            outputs = reference.evaluate(model, onnx_graph.inputs(model))
            np.savez(self.expected, allow_pickle=False, **outputs)

    def load(self, worker: Worker) -> None:
        log(f"loading {worker.name} {self.name}")
        try:
            problems = worker.ask("load", self.path, self.expected)
        except RuntimeError as error:
            problems = {"all": str(error)}
        self.entries[worker.name] = [Entry(worker, self.path, *item) for item in problems.items()]

    def all_entries(self) -> list[Entry]:
        return [entry for group in self.entries.values() for entry in group]

    def best(self, name: str) -> Entry | None:
        """The contender's fastest correct entry, if any."""
        good = [entry for entry in self.entries.get(name, []) if not entry.problem]
        return min(good, key=lambda entry: median(entry.times), default=None)

    def time(self, name: str) -> float | None:
        """The microseconds of the contender's best entry, overhead included."""
        entry = self.best(name)
        return median(entry.times) if entry else None


def empty_model(arity: Arity, scratch: Path) -> Model:
    """A model whose time is all the overhead of a call."""
    inputs, outputs = arity

    def empty(g: onnx_graph.Graph) -> dict[str, str]:
        xs = [g.input(f"x{i}", 1) for i in range(inputs)]
        return {f"y{i}": g.Neg(xs[i % inputs]) for i in range(outputs)}

    path = scratch / f"empty_{inputs}_{outputs}.onnx"
    onnx.save(onnx_graph.build(empty).model, path)
    return Model(path, scratch, {})


def retire_slow_variants(model: Model) -> None:
    """Stops timing the variants that are far behind their contender's best."""
    for entry in model.all_entries():
        if not entry.problem and (best := model.time(entry.worker.name)):
            entry.retired = min(entry.times) > 1.5 * best


def measure(models: list[Model], rounds: int, threads: int, scratch: Path) -> dict[str, float]:
    """Times all entries, checks them once more and returns the machine's ceilings."""
    probe, ceilings = scratch / "ceilings", []
    execute("gcc", "-O2", "-march=native", "-fopenmp", HERE / "native" / "ceilings.c", "-o", probe)
    for index in range(rounds):
        log(f"round {index + 1} of {rounds}")
        ceilings.append(json.loads(execute(probe, threads)))
        for model in models:
            entries = model.all_entries()
            np.random.default_rng(index).shuffle(entries)
            for entry in entries:
                if not (entry.problem or entry.retired) and (seconds := entry.ask("time", SLOT)):
                    entry.times.append(seconds * 1e6)
            if index >= 2:
                retire_slow_variants(model)
    for model in models:
        for entry in model.all_entries():
            if not entry.problem:  # another poison, in case the first was the expected value
                entry.problem = entry.ask("check", 0x55) or entry.problem
    return {key: median(sample[key] for sample in ceilings) for key in ceilings[0]}
