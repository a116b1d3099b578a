"""Runs the workloads' ONNX graphs as PyTorch or JAX code (only the operator forms they use)."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_graph import Tensors

Array = Any  # a tensor of PyTorch or JAX, neither of which need be installed
Operators = dict[str, Callable[..., Any]]


def constants(model: onnx.ModelProto) -> Tensors:
    return {c.name: numpy_helper.to_array(c).copy() for c in model.graph.initializer}


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {a.name: helper.get_attribute_value(a) for a in node.attribute}


def fuse_attention(
    model: onnx.ModelProto, replace: Callable[..., list[onnx.NodeProto]] | None = None
) -> onnx.ModelProto | None:
    """A copy with each softmax(q k^T * scale [+ causal mask]) v replaced; None if there is none.

    replace(qkv, output, scale, causal) returns the new nodes; the default is one Attention node.
    """
    replace = replace or (
        lambda qkv, y, scale, causal: [
            helper.make_node("Attention", qkv, [y], scale=scale, is_causal=int(causal))
        ]
    )
    nodes, values = list(model.graph.node), constants(model)
    kept: list[onnx.NodeProto] = []
    while nodes:
        causal = len(nodes) > 3 and nodes[3].op_type == "Add"
        pattern = ["Transpose", "MatMul", "Mul", *["Add"] * causal, "Softmax", "MatMul"]
        found = nodes[: len(pattern)]
        if [node.op_type for node in found] == pattern:
            qkv = [found[1].input[0], found[0].input[0], found[-1].input[1]]
            kept += replace(qkv, found[-1].output[0], values[found[2].input[1]].item(), causal)
            del nodes[: len(pattern)]
        else:
            kept.append(nodes.pop(0))
    if kept == list(model.graph.node):
        return None
    fused = onnx.ModelProto()
    fused.CopyFrom(model)
    del fused.graph.node[:]
    fused.graph.node.extend(kept)
    return fused


def interpret(
    model: onnx.ModelProto,
    ops: Operators,
    tensor: Callable[[str, np.ndarray], Array],
    arguments: Sequence[Array],
) -> tuple[Array, ...]:
    """Small constants reach the operators as Python values, others as tensor(name, array)."""
    values = {
        name: x.tolist() if x.size <= 2 or x.dtype == np.int64 else tensor(name, x)
        for name, x in constants(model).items()
    }
    values |= {
        "": None,
        **dict(zip((value.name for value in model.graph.input), arguments, strict=True)),
    }
    for node in model.graph.node:
        results = ops[node.op_type](*(values[x] for x in node.input), **attributes(node))
        values.update(
            zip(node.output, results if isinstance(results, tuple) else [results], strict=True)
        )
    return tuple(values[value.name] for value in model.graph.output)


COMMON: Operators = dict(
    Add=operator.add,
    Sub=operator.sub,
    Mul=operator.mul,
    Div=operator.truediv,
    Neg=operator.neg,
    MatMul=operator.matmul,
    Pow=lambda x, n: x ** (int(n) if n % 1 == 0 else n),
    Reshape=lambda x, shape: x.reshape(shape),
    Slice=lambda x, start, end, axes: x[(slice(None),) * axes[0] + (slice(start[0], end[0]),)],
    ReduceSum=lambda x, axes, keepdims=1: x.sum(axes, keepdims=bool(keepdims)),
    ReduceMean=lambda x, axes, keepdims=1: x.mean(axes, keepdims=bool(keepdims)),
    GlobalAveragePool=lambda x: x.mean((2, 3), keepdims=True),
)


def torch_module(model: onnx.ModelProto, channels_last: bool = False) -> Any:
    """A straight-line torch.fx module that uses PyTorch's fused operators."""
    import torch
    from torch.nn import functional as F

    layout = torch.channels_last if channels_last else torch.contiguous_format
    graph, parameters = torch.fx.Graph(), {}
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)

    def tensor(name: str, x: Array) -> Array:
        x = torch.tensor(x)
        x = x.to(memory_format=layout) if x.dim() == 4 else x
        parameters[name] = torch.nn.Parameter(x, requires_grad=False)
        return torch.fx.Proxy(graph.get_attr(name), tracer)

    def lstm(
        x: Array, w: Array, r: Array, b: Array, _: object, h: Array, c: Array, hidden_size: int
    ) -> tuple[Array, ...]:
        # From ONNX's order to PyTorch's.
        def gates(t: Array, n: int = hidden_size) -> Array:
            return torch.cat([t[:n], t[2 * n : 4 * n], t[n : 2 * n]])

        state = torch.lstm_cell(
            x[0],
            (h[0], c[0]),
            gates(w[0]),
            gates(r[0]),
            gates(b[0]),
            gates(b[0, 4 * hidden_size :]),
        )
        return None, state[0][None], state[1][None]

    ops = (
        COMMON
        | dict(  # no workload reuses the input of a Relu or Tanh
            Relu=torch.relu_,
            Clip=F.hardtanh,
            Tanh=torch.tanh_,
            Sigmoid=torch.sigmoid,
            Elu=F.elu,
            Gelu=F.gelu,
            Exp=torch.exp,
            Sqrt=torch.sqrt,
            LSTM=lstm,
            Flatten=lambda x: x.flatten(1),
            Gemm=lambda x, w, b, transB: F.linear(x, w, b),
            Conv=lambda x, w, b=None, *, strides, pads, group, **_: torch.conv2d(
                x, w, b, strides, pads[:2], 1, group
            ),
            MaxPool=lambda x, kernel_shape, strides, pads: torch.max_pool2d(
                x, kernel_shape, strides, pads[:2]
            ),
            Softmax=lambda x, axis: x.softmax(axis),
            LogSoftmax=lambda x, axis: x.log_softmax(axis),
            LayerNormalization=lambda x, w, b, axis, epsilon: torch.layer_norm(
                x, w.shape, w, b, epsilon
            ),
            Attention=lambda q, k, v, scale, is_causal: F.scaled_dot_product_attention(
                q, k, v, scale=scale, is_causal=bool(is_causal)
            ),
            Transpose=lambda x, perm: x.permute(perm),
            Unsqueeze=lambda x, axes: x.unsqueeze(axes[0]),
            Concat=lambda *xs, axis: torch.cat(xs, axis),
            ArgMin=lambda x, axis, keepdims: x.argmin(axis),
            GatherElements=lambda x, i, axis: x.gather(axis, i),
            OneHot=lambda i, depth, _: F.one_hot(i, depth).float(),
        )
    )
    arguments = [
        torch.fx.Proxy(graph.placeholder(value.name), tracer) for value in model.graph.input
    ]
    results = interpret(fuse_attention(model) or model, ops, tensor, arguments)
    graph.output(tuple(y.contiguous().node for y in results))
    graph.eliminate_dead_code()
    return torch.fx.GraphModule(parameters, graph).eval()


def torch_twin(
    model: onnx.ModelProto, adam: dict[str, float]
) -> Callable[..., Sequence[Array]] | None:
    """The workload as one PyTorch operator, where there is one that its graph does not show."""
    import torch

    name, node, values = model.graph.name, model.graph.node[0], constants(model)
    if name == "layernorm_backward":
        return lambda dy, x, mean, rstd, gamma: torch.ops.aten.native_layer_norm_backward(
            dy, x, gamma.shape, mean, rstd, gamma, gamma, [True] * 3
        )
    if name == "adam":
        options: dict[str, Any] = dict(adam, weight_decay=0, amsgrad=False, maximize=False)
        step = torch.tensor(float(options.pop("step")))

        # The operator works in place, the workload does not.
        def update(p: Array, grad: Array, m: Array, v: Array) -> tuple[Array, ...]:
            p, m, v = p.clone(), m.clone(), v.clone()
            torch._fused_adam_([p], [grad], [m], [v], [], [step], **options)
            return p, m, v

        return update
    if node.op_type.startswith("QLinear"):
        x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = (
            values[x] if values[x].ndim else values[x].item() for x in node.input[1:]
        )
        wrap, ops, a = (
            torch._make_per_tensor_quantized_tensor,
            torch.ops.quantized,
            attributes(node),
        )
        w = wrap(torch.tensor(w if a else w.T.copy()), w_scale, w_zero)
        op, w = (
            (ops.conv2d, ops.conv2d_prepack(w, None, a["strides"], a["pads"][:2], [1, 1], 1))
            if a
            else (ops.linear, ops.linear_prepack(w, None))
        )
        return lambda x: [op(wrap(x, x_scale, x_zero), w, y_scale, y_zero).int_repr().contiguous()]
    return None


def jax_function(model: onnx.ModelProto) -> Callable[..., tuple[Array, ...]]:
    import jax
    from jax import lax, nn
    from jax import numpy as jnp

    def conv(
        x: Array,
        w: Array,
        b: Array = None,
        *,
        strides: list[int],
        pads: list[int],
        group: int,
        dtype: type | None = None,
        **_: Any,
    ) -> Array:
        y = lax.conv_general_dilated(
            x,
            w,
            strides,
            list(zip(pads[:2], pads[2:], strict=True)),
            feature_group_count=group,
            preferred_element_type=dtype,
        )
        return y if b is None else y + b[:, None, None]

    def quantized(product: Callable[..., Array]) -> Callable[..., Array]:
        def op(
            x: Array,
            x_scale: float,
            x_zero: int,
            w: Array,
            w_scale: float,
            _: object,
            y_scale: float,
            y_zero: int,
            **a: Any,
        ) -> Array:
            y = product(x.astype(np.float32) - x_zero, w.astype(np.float32), **a)
            return (
                (jnp.rint(y * (x_scale * w_scale / y_scale)) + y_zero).clip(0, 255).astype(np.uint8)
            )

        return op

    def lstm(
        x: Array, w: Array, r: Array, b: Array, _: object, h: Array, c: Array, hidden_size: int
    ) -> tuple[Array, ...]:
        i, o, f, g = jnp.split(x @ w[0].T + h @ r[0].T + b.reshape(2, -1).sum(0), 4, -1)
        c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
        return None, nn.sigmoid(o) * jnp.tanh(c), c

    ops = COMMON | dict(
        Relu=nn.relu,
        Clip=jnp.clip,
        Tanh=jnp.tanh,
        Sigmoid=nn.sigmoid,
        Elu=nn.elu,
        Exp=jnp.exp,
        Sqrt=jnp.sqrt,
        Softmax=nn.softmax,
        LogSoftmax=nn.log_softmax,
        Conv=conv,
        LSTM=lstm,
        QLinearMatMul=quantized(jnp.matmul),
        QLinearConv=quantized(conv),
        Gelu=lambda x: 0.5 * x * (1 + lax.erf(x * 0.5**0.5)),
        Gemm=lambda x, w, b, transB: x @ w.T.copy() + b,
        Flatten=lambda x: x.reshape(len(x), -1),
        MaxPool=lambda x, kernel_shape, strides, pads: lax.reduce_window(
            x,
            -np.inf,
            lax.max,
            [1, 1, *kernel_shape],
            [1, 1, *strides],
            [(0, 0), (0, 0), *zip(pads[:2], pads[2:], strict=True)],
        ),
        LayerNormalization=lambda x, w, b, axis, epsilon: (
            nn.standardize(x, axis, epsilon=epsilon) * w + b
        ),
        Transpose=lambda x, perm: x.transpose(perm),
        Unsqueeze=jnp.expand_dims,
        Concat=lambda *xs, axis: jnp.concatenate(xs, axis),
        ArgMin=lambda x, axis, keepdims: lax.argmin(x, axis, np.int32).astype(np.int64),
        GatherElements=jnp.take_along_axis,
        OneHot=lambda i, depth, _: nn.one_hot(i, depth, dtype=np.float32),
    )
    jax.config.update("jax_enable_x64", True)  # for the int64 labels and indices
    return lambda *arguments: interpret(model, ops, lambda _, x: x, arguments)
