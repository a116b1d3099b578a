#!/usr/bin/env python3
"""Tunes an ONNX model with Apache TVM's MetaSchedule for one thread, and writes a library.

It keeps TVM's default search space, evolutionary search, XGBoost cost model and task scheduler.
Weights are constants, which TVM may repack at build time.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import onnx
import tvm
import tvm_driver
from tvm import relax
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.meta_schedule.builder import local_builder
from tvm.support.popen_pool import PopenPoolExecutor
from tvm_driver import host

# Half of TVM's default, so that a few minutes on one core train the cost model several times.
TRIALS_PER_BATCH = 32


def fused(model: onnx.ModelProto) -> tvm.IRModule:
    """The model's tasks, whose weights the search may lay out."""
    return relax.transform.AttachAttrLayoutFreeBuffers()(tvm_driver.fused(model))


def export(module: tvm.IRModule, database: ms.Database, library: Path) -> None:
    """Applies the best records, packs the weights and compiles."""
    with host(), database, tvm.transform.PassContext(opt_level=3):
        passes = [
            relax.transform.MetaScheduleApplyDatabase(enable_warning=len(database) > 0),
            relax.transform.SplitLayoutRewritePreproc(),
            relax.transform.FoldConstant(),
            relax.transform.DeadCodeElimination(),
        ]
        tvm.compile(tvm.transform.Sequential(passes)(module), host()).export_library(str(library))


def build_candidate(module: tvm.IRModule, target: tvm.target.Target) -> str:
    return local_builder.default_export(local_builder.default_build(module, target, None))


@derived_object
class TimedBuilder(ms.builder.PyBuilder):
    """Ends the search between two batches, since MetaSchedule counts trials, not seconds.

    Unlike TVM's LocalBuilder it keeps its process, which takes as long to start as a batch to
    build, and starts it before the clock.
    """

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.pool = PopenPoolExecutor(max_workers=1, timeout=90)
        self.pool.submit(exec, "import tvm.s_tir.tensor_intrin").result()
        self.end = time.monotonic() + seconds

    def build(self, inputs: list[ms.builder.BuilderInput]) -> list[ms.builder.BuilderResult]:
        if time.monotonic() > self.end:
            raise RuntimeError("out of time")
        results = []
        for candidate in inputs:
            try:
                path = self.pool.submit(build_candidate, candidate.mod, candidate.target).result()
                results.append(ms.builder.BuilderResult(path, None))
            except Exception as error:
                results.append(ms.builder.BuilderResult(None, str(error)))
        return results


def tune(module: tvm.IRModule, seconds: float, directory: str) -> ms.Database:
    tasks, weights = ms.relax_integration.extracted_tasks_to_tune_contexts(
        ms.relax_integration.extract_tasks(module, host()), directory, num_threads=1, seed=1
    )
    database = ms.Database.create("json", work_dir=directory)
    scheduler = ms.TaskScheduler.create("gradient")
    builder = TimedBuilder(seconds)
    try:
        ms.tune_tasks(
            tasks=tasks,
            task_weights=weights,
            work_dir=directory,
            max_trials_global=1 << 30,
            num_trials_per_iter=TRIALS_PER_BATCH,
            runner=ms.runner.LocalRunner(),
            builder=builder,
            database=database,
            task_scheduler=scheduler,
        )
    except RuntimeError:  # how any Python exception comes back through TVM
        if time.monotonic() < builder.end:
            raise
    for index in range(len(tasks)):  # commits the batches that were measured but not yet read
        scheduler.touch_task(index)
    return database


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("library", type=Path, help="a .json beside it counts the trials")
    parser.add_argument("--seconds", type=float, default=300)
    args = parser.parse_args()

    module, start = fused(onnx.load(args.model)), time.monotonic()
    directory = args.library.with_suffix("")
    directory.mkdir(parents=True, exist_ok=True)
    database = tune(module, args.seconds, tempfile.mkdtemp(dir=directory))
    times = [float(record.run_secs[0]) for record in database.get_all_tuning_records()]
    summary = dict(
        seconds=round(time.monotonic() - start),
        trials=len(times),
        failed=sum(t >= 1e9 for t in times),
    )
    export(module, database, args.library)
    args.library.with_suffix(".json").write_text(json.dumps(summary))


if __name__ == "__main__":
    main()
