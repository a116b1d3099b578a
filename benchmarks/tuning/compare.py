#!/usr/bin/env python3
"""Tunes workloads with kiln and with TVM's MetaSchedule, then times the results side by side.

Everything runs on one core. What DIRECTORY holds from an earlier run is not tuned again.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import make
import metaschedule
import numpy as np
import onnx
import onnx_graph
import reference
import timing
import tvm_driver
from contender import Settings
from kiln_runner import Kiln
from measure import SLOT, empty_model, log, pool_sizes
from report import figure

WORKLOADS = ["dense_bias", "conv_3x3", "attention", "residual_layernorm", "mlp_elu", "matmul_6x6"]
KILN_SECONDS = [10, 120]
TVM_SECONDS = 300
# Where code and buffers lie moves a time by a few percent, so each result is loaded this often.
COPIES = 7


class Workload:
    def __init__(self, name: str, directory: Path, kiln: str) -> None:
        self.name, self.kiln = name, kiln
        self.path = directory / "models" / f"{name}.onnx"
        self.library = directory / "tvm" / f"{name}.so"
        self.databases = {s: directory / f"kiln_{s}" / f"{name}.jsonl" for s in KILN_SECONDS}
        self.calls: dict[str, list[Any]] = {}
        self.times: dict[str, list[float]] = {}

    def tune(self) -> None:
        if not self.library.exists():
            log(f"TVM tunes {self.name}")
            script, seconds = metaschedule.__file__, f"--seconds={TVM_SECONDS}"
            timing.execute(sys.executable, script, self.path, self.library, seconds)
        for limit, database in self.databases.items():
            if not database.exists():
                flags = [f"--database={database}", f"--log={database.with_suffix('.tsv')}"]
                log(timing.execute(self.kiln, "tune", self.path, f"--seconds={limit}", *flags))

    def load(self, scratch: Path) -> None:
        """Loads every result, and checks it against the reference."""
        model = onnx.load(self.path)
        feeds = onnx_graph.inputs(model)
        for column, database in [("default", None), *self.databases.items()]:
            settings = Settings(
                threads=1,
                scratch=str(scratch),
                kiln=self.kiln,
                database=str(database) if database else None,
                autotune=False,
            )
            [(_, build)] = Kiln(settings).variants(model, str(self.path), feeds)
            self.calls[str(column)] = [build() for _ in range(COPIES)]
        self.calls["tvm"] = [tvm_driver.Call(self.library, feeds) for _ in range(COPIES)]

        expected = reference.evaluate(model, feeds)
        for column, [call, *_] in self.calls.items():
            results = dict(zip(expected, call.results(timing.POISON), strict=True))
            if problem := reference.mismatch(results, expected):
                sys.exit(f"{self.name}, {column}: {problem}")

        # kiln's results share their arguments, so that they differ only in their code.
        for limit in KILN_SECONDS:
            for call, default in zip(self.calls[str(limit)], self.calls["default"], strict=True):
                call.buffers = default.buffers

        empty, library = onnx.load(empty_model((len(feeds), 1), scratch).path), scratch / self.name
        untuned = metaschedule.ms.Database.create("memory")
        metaschedule.export(metaschedule.fused(empty), untuned, library.with_suffix(".so"))
        self.calls["overhead"] = [
            tvm_driver.Call(library.with_suffix(".so"), onnx_graph.inputs(empty))
        ]

    def time(self, index: int) -> None:
        for column in np.random.default_rng(index).permutation(list(self.calls)):
            call = self.calls[column][index % len(self.calls[column])]
            self.times.setdefault(column, []).append(1e6 * timing.fastest(call.loop, SLOT))

    def row(self) -> tuple[list[float], list[float]]:
        """The times, and then the ratios."""
        default, short, long, peer, overhead = (
            median(self.times[str(column)])
            for column in ("default", *KILN_SECONDS, "tvm", "overhead")
        )
        peer -= overhead
        return [default, short, long, peer], [default / long, short / long, peer / short]


def print_table(workloads: list[Workload]) -> None:
    short, long = (f"{seconds} s" for seconds in KILN_SECONDS)
    columns = ["Default", short, long, f"TVM, {TVM_SECONDS} s", "TVM's trials"]
    columns += [f"Default / {long}", f"{short} / {long}", f"TVM / {short}"]
    print("| Workload | " + " | ".join(columns) + " |\n|---|" + "--:|" * len(columns))
    for workload in workloads:
        times, ratios = workload.row()
        trials = json.loads(workload.library.with_suffix(".json").read_text())["trials"]
        cells = [*map(figure, times), str(trials), *(f"{ratio:.2f}" for ratio in ratios)]
        print(f"| `{workload.name}` | " + " | ".join(cells) + " |")
    means = map(geometric_mean, zip(*(workload.row()[1] for workload in workloads), strict=True))
    print("| Geometric mean | | | | | | " + " | ".join(f"{mean:.2f}" for mean in means) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="for models, records, logs and libraries")
    parser.add_argument("--kiln", required=True, metavar="BINARY")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=42)
    args = parser.parse_args()

    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.environ.update(pool_sizes(1))
    make.write(args.directory / "models", None, args.only)
    workloads = [Workload(name, args.directory, args.kiln) for name in args.only]
    for workload in workloads:
        workload.tune()
    with tempfile.TemporaryDirectory() as scratch:
        for workload in workloads:
            workload.load(Path(scratch))
        for index in range(args.rounds):
            for workload in workloads:
                workload.time(index)
    print_table(workloads)


if __name__ == "__main__":
    main()
