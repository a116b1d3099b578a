"""Compiles ONNX models with Apache TVM's Relax, and calls them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import tvm
from onnx_graph import Tensors
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx, onnx_frontend
from tvm.s_tir import Schedule, dlight

SUFFIX = ".so"
OPS = onnx_frontend._get_convert_map().keys()


def host(**options: object) -> tvm.target.Target:
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    return tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": 1, **options})


def fused(model: onnx.ModelProto, *first: tvm.transform.Pass) -> tvm.IRModule:
    """The steps of TVM's static_shape_tuning pipeline that come before the search."""
    passes = [
        relax.transform.DecomposeOpsForInference(),
        relax.transform.CanonicalizeBindings(),
        *first,
        relax.get_pipeline("zero"),
        relax.transform.DeadCodeElimination(),
    ]
    with host(), tvm.transform.PassContext(opt_level=3):
        return tvm.transform.Sequential(passes)(from_onnx(model))


class Loops(dlight.ScheduleRule):
    """TVM leaves serial loops where DLight has no rule, with a product's sum innermost.

    This runs the outer loops in parallel, and products along their output's rows.
    """

    def apply(self, func: tvm.tirx.PrimFunc, *_: object) -> Schedule | None:
        schedule = Schedule(func)
        if not (blocks := dlight.normalize_prim_func(schedule)):
            return None
        for block in dlight.try_inline_contiguous_spatial(schedule, blocks):
            loops = list(zip(schedule.get_loops(block.block_rv), block.dom_kind(), strict=True))
            outer, sums = ([loop for loop, k in loops if k == kind] for kind in "SR")
            product = sums and outer and len(schedule.get(block.block_rv).reads) > 1
            inner = [outer.pop()] if product or (outer and not sums) else []
            schedule.reorder(*outer, *sums, *inner)
            if outer:
                schedule.parallel(schedule.fuse(*outer))
            if product:
                schedule.decompose_reduction(block.block_rv, sums[0])
        return schedule


def write(path: str, with_dlight: bool, library: Path) -> None:
    """Compiles without a search, and perhaps with DLight's rules for CPUs."""
    # Without the first, LLVM vectorizes no sum. Masks need infinities, so not all of fast-math.
    target = host(**{f"fast-math-{x}": True for x in ("reassoc", "contract", "nsz", "arcp")})
    module = fused(onnx.load(path), relax.transform.FastMathTransform())
    with target, tvm.transform.PassContext(opt_level=3):
        rules = [dlight.cpu.GEMV(), dlight.cpu.Reduction()] if with_dlight else []
        module = dlight.ApplyDefaultSchedule(*rules, Loops())(module)
        tvm.compile(module, target).export_library(str(library))


class Call:
    """A library's function, called from TVM's own native loop."""

    def __init__(self, library: Path, feeds: Tensors) -> None:
        self.machine = relax.VirtualMachine(tvm.runtime.load_module(str(library)), tvm.cpu())
        self.inputs = [tvm.runtime.tensor(x) for x in feeds.values()]
        self.machine.save_function("main", "bound", *self.inputs, include_return=False)

    def loop(self, calls: int) -> float:
        return calls * float(self.machine.time_evaluator("bound", tvm.cpu(), calls)().mean)

    def results(self, poison: int) -> Sequence[np.ndarray]:
        ys = self.machine["main"](*self.inputs)
        return [y.numpy() for y in ([ys] if isinstance(ys, tvm.runtime.Tensor) else ys)]
