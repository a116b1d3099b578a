"""Builds ONNX models, counts their work and draws their inputs.

FLOPs: a multiply-add is 2, convolutions are counted as direct ones, other operators as in COST.
Minimal bytes: every input, constant and output once, and no intermediate value.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 20

# FLOPs per element of the first input or of the output, whichever is larger. An f32 vector exp
# takes about 10 multiply-add slots, tanh and erf 12, a division or square root 2.
EXP, TANH, ERF, DIV = 20, 24, 24, 4
COST = {
    **dict.fromkeys(
        "Concat Flatten GatherElements OneHot Reshape Slice Transpose Unsqueeze".split(), 0
    ),
    **dict.fromkeys("Add Sub Mul Neg Pow Relu ReduceSum ReduceMean GlobalAveragePool".split(), 1),
    **dict(Clip=2, MaxPool=2, ArgMin=2, LayerNormalization=7, Div=DIV, Sqrt=DIV),
    **dict(Exp=EXP, Elu=EXP + 2, Softmax=EXP + 4, LogSoftmax=EXP + 4),
    **dict(Tanh=TANH, Sigmoid=TANH, Gelu=ERF + 4),
}

Shape = tuple[int, ...]
Signature = tuple[Shape, np.dtype]
Tensors = dict[str, np.ndarray]


class Workload(NamedTuple):
    model: onnx.ModelProto
    flops: int
    bytes: int


class Graph:
    """Graph builder: g.Relu(x, **attributes) appends a node and returns its output's name."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.ranges: dict[str, str] = {}
        # The fraction of a value's nominal cost that cannot be avoided, where it is not all.
        self.needed: dict[str, float] = {}

    def __getattr__(self, op: str) -> Callable[..., Any]:
        def node(*operands: Any, outputs: int = 1, **attributes: Any) -> str | list[str]:
            name = f"{op}_{len(self.nodes)}"
            results = [f"{name}_{i}" for i in range(outputs)]
            names = [x if isinstance(x, str) else self.constant(x) for x in operands]
            self.nodes.append(helper.make_node(op, names, results, name, **attributes))
            return results[0] if outputs == 1 else results

        return node

    def input(
        self,
        name: str,
        *shape: int,
        dtype: type = np.float32,
        between: tuple[float, float] | None = None,
    ) -> str:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        if between:
            self.ranges[f"range:{name}"] = f"{between[0]:g} {between[1]:g}"
        return name

    def constant(self, value: Any) -> str:
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == np.float64 else value
        self.constants.append(numpy_helper.from_array(value, f"const_{len(self.constants)}"))
        return self.constants[-1].name

    def normal(self, *shape: int, std: float = 0.1, mean: float = 0.0) -> np.ndarray:
        return self.rng.normal(mean, std, shape)


def build(
    function: Callable[..., str | dict[str, str]], *sizes: Any, seed: int = 0, **options: Any
) -> Workload:
    """Builds one workload; the graph is named after its function."""
    g = Graph(seed)
    results = function(g, *sizes, **options)
    results = results if isinstance(results, dict) else {"y": results}
    names = {value: name for name, value in results.items()}
    for node in g.nodes:
        node.input[:] = [names.get(x, x) for x in node.input]
        node.output[:] = [names.get(x, x) for x in node.output]
    outputs = [helper.make_empty_tensor_value_info(name) for name in results]
    graph = helper.make_graph(g.nodes, function.__name__, g.inputs, outputs, g.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=9)
    helper.set_model_props(model, g.ranges)
    model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
    onnx.checker.check_model(model)

    graph = model.graph
    types = {v.name: signature(v) for v in [*graph.input, *graph.value_info, *graph.output]}
    types |= {
        c.name: (tuple(c.dims), helper.tensor_dtype_to_np_dtype(c.data_type))
        for c in graph.initializer
    }
    shapes = {name: shape for name, (shape, _) in types.items()}
    flops = sum(node_flops(n, shapes) * g.needed.get(f"{n.name}_0", 1) for n in graph.node)
    size = sum(
        math.prod(shapes[v.name]) * types[v.name][1].itemsize * g.needed.get(v.name, 1)
        for v in [*graph.input, *graph.initializer, *graph.output]
    )
    return Workload(model, round(flops), round(size))


def signature(value: onnx.ValueInfoProto) -> Signature:
    """The (shape, numpy dtype) of a graph input or output."""
    tensor = value.type.tensor_type
    return (
        tuple(d.dim_value for d in tensor.shape.dim),
        helper.tensor_dtype_to_np_dtype(tensor.elem_type),
    )


def node_flops(node: onnx.NodeProto, shapes: dict[str, Shape]) -> int:
    op, first, size = node.op_type, shapes[node.input[0]], math.prod(shapes[node.output[0]])
    if op in ("MatMul", "Gemm", "QLinearMatMul"):
        return 2 * size * first[-1]
    if op in ("Conv", "QLinearConv"):
        return 2 * size * math.prod(shapes[node.input[1 if op == "Conv" else 3]][1:])
    if op == "LSTM":  # four gates; five sigmoids or tanhs and four multiplies or adds
        return size * (8 * (first[-1] + shapes[node.output[0]][-1]) + 5 * TANH + 4)
    return COST[op] * max(size, math.prod(first))


def inputs(model: onnx.ModelProto, seed: int = 1) -> Tensors:
    """Valid random inputs by name: uniform where the model records a range, otherwise normal."""
    rng = np.random.default_rng(seed)
    ranges = {p.key: p.value for p in model.metadata_props}
    feeds = {}
    for value in model.graph.input:
        shape, dtype = signature(value)
        if between := ranges.get(f"range:{value.name}"):
            low, high = map(float, between.split())
            x = rng.uniform(low, high, shape)
            feeds[value.name] = (np.floor(x) if dtype == np.bool_ else x).astype(dtype)
        else:
            feeds[value.name] = rng.normal(size=shape).astype(dtype)
    return feeds
