#!/usr/bin/env python3
"""Writes the width benchmark's rows, which are exported from PyTorch, and finds them again.

Beside each ONNX file, a .npz holds PyTorch's answers. For a gradient, or a function that is not
exported, the ONNX file is only a signature, and kiln compiles a .kiln beside it.
"""

import argparse
import copy
import functools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_graph
import onnxruntime
import reference
import suite
import torch
import translate
import width_cases
import width_models
from kiln_runner import DTYPES
from onnx import helper
from onnxruntime import quantization
from width_cases import Case

ROW = "width"  # the metadata key of a row's name


@functools.cache
def rows() -> dict[str, tuple[str, Callable[[], Case]]]:
    """Each row's class and maker, by name. Weights are the same in every process."""
    torch.manual_seed(0)
    found: dict[str, tuple[str, Callable[[], Case]]] = {}
    for family in width_cases.FAMILIES:
        by_scale = {scale: family(*sizes) for scale, sizes in suite.SCALES.items()}
        for name in next(iter(by_scale.values())):
            for scale, cases in by_scale.items():
                found[f"{name}_{scale}"] = (
                    family.__name__,
                    functools.partial(cases.__getitem__, name),
                )
    return found | {
        make.__name__: (group, make)
        for group, makers in width_models.MODELS.items()
        for make in makers
    }


class Forward(torch.nn.Module):
    """A case's function, with dense results as kiln's are."""

    def __init__(self, function: Callable[..., Any], channels_last: bool = False) -> None:
        super().__init__()
        self.function = function
        if channels_last:
            self.function = copy.deepcopy(function)
            self.to(memory_format=torch.channels_last)
        self.eval().requires_grad_(False)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self.function(*inputs)
        return tuple(y.contiguous() for y in (results if isinstance(results, tuple) else [results]))


def with_gradients(forward: Forward, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in inputs[:-1]]
        [y] = forward(*leaves)
        return [y.detach(), *torch.autograd.grad(y, leaves, inputs[-1])]


def row_of(model: onnx.ModelProto) -> str | None:
    """The row that `model` was exported from; empty if it was adopted, and None if it is no row."""
    return next((p.value for p in model.metadata_props if p.key == ROW), None)


def as_tensor(x: np.ndarray) -> torch.Tensor:
    """Like torch.from_numpy, which refuses bfloat16."""
    if x.dtype.name == "bfloat16":
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)


def write_spec(case: Case, model: onnx.ModelProto, path: Path) -> None:
    """Writes the spec that kiln compiles instead, and leaves only its signature in the model."""
    graph, imports = model.graph, ""
    xs = ", ".join(x.name for x in graph.input)
    if not case.spec:
        forward = path.with_suffix(".forward.onnx")
        onnx.save(model, forward)
        graph.ClearField("node")
        imports = f'import "{forward.name}" as forward\n'
    body = f"  y0 = {case.spec or f'forward({xs})'}\n"
    if case.gradient:
        slopes = [onnx.ValueInfoProto(name=f"d{x.name}", type=x.type) for x in graph.input]
        graph.output.extend(slopes)
        graph.input.add(name="head", type=graph.output[0].type)
        body += f"  {', '.join(x.name for x in slopes)} = grad(y0, {xs}, head = head)\n"
    types = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
    signatures = {x.name: onnx_graph.signature(x) for x in graph.input}
    arguments = ", ".join(f"{x}: {types[t]}{list(shape)}" for x, (shape, t) in signatures.items())
    results = ", ".join(y.name for y in graph.output)
    path.with_suffix(".kiln").write_text(
        f"{imports}func step({arguments}) -> ({results}) {{\n{body}}}\n"
    )


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, model: onnx.ModelProto) -> None:
        self.feeds = (onnx_graph.inputs(model, seed) for seed in range(1, 4))

    def get_next(self) -> onnx_graph.Tensors | None:
        return next(self.feeds, None)


def quantize(path: Path) -> onnx.ModelProto:
    """Seven-bit weights, as ONNX Runtime advises: its AVX2 kernels saturate on eight."""
    quantization.quantize_static(
        path,
        path,
        Calibration(onnx.load(path)),
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    return onnx.load(path)


def foreign_answers(model: onnx.ModelProto) -> onnx_graph.Tensors:
    """For a model that PyTorch cannot run: ONNX Runtime's answers, with no fused kernels."""
    names, levels = [y.name for y in model.graph.output], onnxruntime.GraphOptimizationLevel

    def run(level: object) -> list[np.ndarray]:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = level
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return session.run(None, onnx_graph.inputs(model))

    answers = dict(zip(names, run(levels.ORT_DISABLE_ALL), strict=True))
    last = next(node for node in model.graph.node if names[0] in node.output)
    if last.op_type == "DequantizeLinear":
        # A value near a tie rounds either way, and later layers spread that. How far shows in
        # ONNX Runtime's own integer kernels.
        spread = np.std(run(levels.ORT_ENABLE_ALL)[0] - answers[names[0]])
        answers[reference.SLACK] = 1.5 * translate.constants(model)[last.input[1]] + 4 * spread
    return answers


def save(model: onnx.ModelProto, answers: onnx_graph.Tensors, path: Path) -> None:
    onnx.save(model, path)
    np.savez(path.with_suffix(".npz"), allow_pickle=False, **answers)


def adopt(model: onnx.ModelProto, path: Path) -> None:
    """Takes a model of fixed sizes that has no PyTorch function."""
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # before which initializers had to be inputs
    helper.set_model_props(model, {ROW: ""})
    save(model, foreign_answers(model), path)


def describe(tensors: dict[str, torch.Tensor]) -> list[onnx.ValueInfoProto]:
    arrays = {name: reference.as_array(x) for name, x in tensors.items()}
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]


def export(case: Case, path: Path) -> None:
    forward = Forward(case.function)
    samples = {f"x{i}": as_tensor(np.zeros(x.shape, x.dtype)) for i, x in enumerate(case.inputs)}
    results = {f"y{i}": y for i, y in enumerate(forward(*samples.values()))}
    if case.spec:
        model = helper.make_model(helper.make_graph([], path.stem, describe(samples), []))
    else:
        torch.onnx.export(
            forward,
            tuple(samples.values()),
            path,
            input_names=list(samples),
            output_names=list(results),
            opset_version=onnx_graph.OPSET,
            dynamo=False,
        )
        model = onnx.load(path)
    model.graph.ClearField("output")  # to which the export may give sizes that are not fixed
    model.graph.output.extend(describe(results))
    if case.quantized:
        onnx.save(model, path)
        return adopt(quantize(path), path)
    if case.gradient or case.spec:
        write_spec(case, model, path)
    ranges = {
        f"range:{name}": "{} {}".format(*x.between)
        for name, x in zip(samples, case.inputs, strict=True)
        if x.between
    }
    helper.set_model_props(model, ranges | {ROW: path.stem})

    feeds = [as_tensor(x) for x in onnx_graph.inputs(model).values()]
    answers = with_gradients(forward, *feeds) if case.gradient else forward(*feeds)
    outputs = zip(model.graph.output, answers, strict=True)
    save(model, {value.name: reference.as_array(y) for value, y in outputs}, path)


def write(directory: Path, only: list[str] | None, others: Sequence[Path] = ()) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    lines = ["name\tclass\n"]
    for name, (group, make) in rows().items():
        if suite.selected(name, group, only):
            export(make(), directory / f"{name}.onnx")
            lines.append(f"{name}\t{group}\n")
    for source in others:
        name = source.parent.name if source.stem == "model" else source.stem
        adopt(onnx.load(source), directory / f"{name}.onnx")
        lines.append(f"{name}\tothers\n")
    (directory / "workloads.tsv").write_text("".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "--only", nargs="+", metavar="PATTERN", help="for the names of rows or classes"
    )
    parser.add_argument(
        "--onnx", nargs="+", type=Path, default=[], metavar="FILE", help="models of your own"
    )
    args = parser.parse_args()
    write(args.directory, args.only, args.onnx)


if __name__ == "__main__":
    main()
