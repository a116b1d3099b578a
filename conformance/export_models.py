"""Writes real models, with ONNX Runtime's answers, as cases for run_cases."""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from safetensors.numpy import load_file

Feed = dict[str, np.ndarray]
RANDOM = np.random.default_rng(0)


def write_answers(case: Path, feeds: list[Feed]) -> None:
    """Adds a test data set for each feed, which lists inputs in the graph's order."""
    options = onnxruntime.SessionOptions()
    # Its optimizers may swap in int8 kernels that saturate.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(case / "model.onnx", options)
    for number, feed in enumerate(feeds):
        data = case / f"test_data_set_{number}"
        data.mkdir(exist_ok=True)
        for stem, arrays in (("input", feed.values()), ("output", session.run(None, feed))):
            for index, array in enumerate(arrays):
                tensor = onnx.numpy_helper.from_array(array)
                onnx.save_tensor(tensor, data / f"{stem}_{index}.pb")


def minilm(case: Path) -> list[Feed]:
    shutil.copyfile(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), case / "model.onnx"
    )
    feeds = []
    for batch, length in ((1, 16), (3, 77), (2, 1)):
        lengths = RANDOM.integers(1, length + 1, (batch, 1))
        feeds.append(
            {
                "input_ids": RANDOM.integers(0, 30522, (batch, length)),
                "attention_mask": (np.arange(length) < lengths).astype(np.int64),
                "token_type_ids": np.zeros((batch, length), np.int64),
            }
        )
    return feeds


def image() -> Feed:
    return {"image": RANDOM.standard_normal((1, 3, 224, 224), np.float32)}


def resnet18(case: Path) -> list[Feed]:
    """Builds the graph around the published weights, which needs no PyTorch."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes: list[onnx.NodeProto] = []

    def add(op: str, *inputs: str, **attributes: object) -> str:
        name = f"{op.lower()}{len(nodes)}"
        nodes.append(onnx.helper.make_node(op, inputs, [name], **attributes))
        return name

    def conv(x: str, layer: str, norm: str, stride: int) -> str:
        pad = weights[f"{layer}.weight"].shape[-1] // 2
        x = add("Conv", x, f"{layer}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", conv("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{n}" for layer in range(1, 5) for n in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = add("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = conv(y, f"{block}.conv2", f"{block}.bn2", 1)
        if shrinks:
            x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = add("Relu", add("Add", x, y))
    x = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)

    used = sorted(weights.keys() & {name for node in nodes for name in node.input})
    graph = onnx.helper.make_graph(
        nodes,
        "resnet18",
        [onnx.helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 224, 224])],
        [onnx.helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [1, 1000])],
        [onnx.numpy_helper.from_array(weights[name], name) for name in used],
    )
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(
        onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets), case / "model.onnx"
    )
    return [image()]


class Images(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self.feeds = iter([image() for _ in range(4)])

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def resnet18_int8(case: Path) -> list[Feed]:
    feeds = resnet18(case)
    model = case / "model.onnx"
    # Folds each batch norm into its convolution first, as deployed models have it.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(case / "folded.onnx")
    onnxruntime.InferenceSession(model, options)
    quantization.quantize_static(case / "folded.onnx", model, Images(), per_channel=True)
    # A value near a tie rounds either way, and later layers spread that. ONNX Runtime's
    # own float and exact integer kernels end up two steps of the output apart.
    graph = onnx.load(model).graph
    scale = next(node.input[1] for node in graph.node if graph.output[0].name in node.output)
    step = next(onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name == scale)
    (case / "slack.txt").write_text(str(3.5 * step.item()))
    return feeds


def users_model(path: Path) -> Callable[[Path], list[Feed]]:
    """Gives a model of fixed sizes floats in [-1, 1], and integers 0 or 1."""

    def export(case: Path) -> list[Feed]:
        model = onnx.load(path)
        onnx.save(model, case / "model.onnx")
        constants = {tensor.name for tensor in model.graph.initializer}
        feed = {}
        for value in model.graph.input:
            if value.name not in constants:
                declared = value.type.tensor_type
                dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
                low, high = (-1, 1) if dtype.kind == "f" else (0, 2)
                shape = [size.dim_value for size in declared.shape.dim]
                feed[value.name] = RANDOM.uniform(low, high, shape).astype(dtype)
        return [feed]

    return export


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("models", type=Path, nargs="*", help="others, instead of the usual")
    arguments = parser.parse_args()
    exports = {
        path.parent.name if path.stem == "model" else path.stem: users_model(path)
        for path in arguments.models
    }
    usual = {export.__name__: export for export in (minilm, resnet18, resnet18_int8)}
    for name, export in (exports or usual).items():
        case = arguments.out / name
        case.mkdir(parents=True, exist_ok=True)
        write_answers(case, export(case))


if __name__ == "__main__":
    main()
