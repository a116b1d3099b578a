"""The workloads, each a function of its sizes:

model = onnx_graph.build(workloads.conv2d, 28, 32, 48, 3, relu=True).model
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx_graph import EXP, Graph, Shape

# Layers.


def linear(g: Graph, x: str, k: int, n: int) -> str:
    return g.Gemm(x, g.normal(n, k, std=k**-0.5), g.normal(n), transB=1)


def conv(
    g: Graph,
    x: str,
    cin: int,
    cout: int,
    kernel: int,
    stride: int = 1,
    groups: int = 1,
    bias: bool = True,
    gain: float = 2,
) -> str:
    fan_in = cin // groups * kernel * kernel
    weights = g.normal(cout, cin // groups, kernel, kernel, std=(gain / fan_in) ** 0.5)
    return g.Conv(
        x,
        weights,
        *[g.normal(cout)] * bias,
        kernel_shape=[kernel] * 2,
        strides=[stride] * 2,
        pads=[kernel // 2] * 4,
        group=groups,
    )


def layer_norm(g: Graph, x: str, width: int) -> str:
    return g.LayerNormalization(x, g.normal(width, mean=1), g.normal(width), axis=-1, epsilon=1e-5)


def attend(g: Graph, q: str, k: str, v: str, length: int, depth: int, causal: bool = False) -> str:
    steps = [g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))]
    steps.append(g.Mul(steps[-1], depth**-0.5))
    if causal:
        mask = g.constant(np.triu(np.full((length, length), -np.inf), 1))
        steps.append(g.Add(steps[-1], mask))
    steps.append(g.Softmax(steps[-1], axis=-1))
    steps.append(g.MatMul(steps[-1], v))
    if causal:  # only the lower triangle has to be computed, and the mask need not be stored
        g.needed |= {mask: 0, **dict.fromkeys(steps, (length + 1) / (2 * length))}
    return steps[-1]


def bottleneck(g: Graph, x: str, cin: int, expanded: int, cout: int, stride: int) -> str:
    y = g.Clip(conv(g, x, cin, expanded, 1), 0.0, 6.0) if expanded != cin else x
    y = g.Clip(conv(g, y, expanded, expanded, 3, stride, groups=expanded), 0.0, 6.0)
    y = conv(g, y, expanded, cout, 1, gain=1)
    return g.Add(x, y) if stride == 1 and cin == cout else y


def classify(g: Graph, x: str, width: int, classes: int) -> str:
    return linear(g, g.Flatten(g.GlobalAveragePool(x)), width, classes)


def quantized(
    g: Graph,
    op: Callable[..., str],
    shape: Shape,
    weight_shape: Shape,
    fan_in: int,
    zero: int,
    **attributes: Any,
) -> str:
    """u8 activations and s8 weights of reduced (7-bit) range, as quantizers write for AVX2."""
    x = g.input("x", *shape, dtype=np.uint8, between=(0, 256))
    weights = g.rng.integers(-63, 64, weight_shape, dtype=np.int8)
    return op(
        x,
        0.02,
        np.uint8(zero),
        weights,
        0.01,
        np.int8(0),
        0.02 * fan_in**0.5,
        np.uint8(zero),
        **attributes,
    )


# Workloads. Matrix products are M x K x N and images are NCHW.


def matmul(g: Graph, m: int, k: int, n: int, batch: Sequence[int] = ()) -> str:
    return g.MatMul(g.input("a", *batch, m, k), g.input("b", *batch, k, n))


def dense(g: Graph, m: int, k: int, n: int, bias: bool = True) -> str:
    x = g.input("x", m, k)
    return linear(g, x, k, n) if bias else g.MatMul(x, g.normal(k, n, std=k**-0.5))


def conv2d(
    g: Graph,
    side: int,
    cin: int,
    cout: int,
    kernel: int,
    stride: int = 1,
    groups: int = 1,
    bias: bool = False,
    relu: bool = False,
) -> str:
    y = conv(g, g.input("x", 1, cin, side, side), cin, cout, kernel, stride, groups, bias)
    return g.Relu(y) if relu else y


def qmatmul(g: Graph, m: int, k: int, n: int) -> str:
    return quantized(g, g.QLinearMatMul, (m, k), (k, n), k, zero=128)


def qconv2d(g: Graph, side: int, cin: int, cout: int, kernel: int) -> str:
    return quantized(
        g,
        g.QLinearConv,
        (1, cin, side, side),
        (cout, cin, kernel, kernel),
        cin * kernel**2,
        zero=0,
        kernel_shape=[kernel] * 2,
        strides=[1, 1],
        pads=[kernel // 2] * 4,
        group=1,
    )


def softmax(g: Graph, rows: int, width: int) -> str:
    return g.Softmax(g.input("x", rows, width), axis=-1)


def residual_layernorm(g: Graph, rows: int, width: int) -> str:
    return layer_norm(g, g.Add(g.input("x", rows, width), g.input("skip", rows, width)), width)


def bias_gelu(g: Graph, rows: int, width: int) -> str:
    return g.Gelu(g.Add(g.input("x", rows, width), g.normal(width)))


def attention(g: Graph, heads: int, length: int, depth: int, causal: bool = False) -> str:
    q, k, v = (g.input(name, 1, heads, length, depth) for name in "qkv")
    return attend(g, q, k, v, length, depth, causal)


def mlp(g: Graph, rows: int, widths: Sequence[int], activation: str) -> str:
    x = linear(g, g.input("x", rows, widths[0]), *widths[:2])
    for k, n in itertools.pairwise(widths[1:]):
        x = linear(g, getattr(g, activation)(x), k, n)
    return x


def inverted_residual(g: Graph, side: int, channels: int, expanded: int) -> str:
    return bottleneck(g, g.input("x", 1, channels, side, side), channels, expanded, channels, 1)


def lstm_cell(g: Graph, batch: int, hidden: int) -> dict[str, str]:
    x, h, c = (g.input(name, 1, batch, hidden) for name in "xhc")
    w, r = (g.normal(1, 4 * hidden, hidden, std=hidden**-0.5) for _ in range(2))
    _, h, c = g.LSTM(x, w, r, g.normal(1, 8 * hidden), "", h, c, hidden_size=hidden, outputs=3)
    return {"h_next": h, "c_next": c}


def layernorm_backward(g: Graph, rows: int, width: int) -> dict[str, str]:
    dy, x = g.input("dy", rows, width), g.input("x", rows, width)
    mean = g.input("mean", rows, 1, between=(-0.1, 0.1))
    rstd = g.input("rstd", rows, 1, between=(0.9, 1.1))
    scaled = g.Mul(dy, g.input("gamma", width))
    normed = g.Mul(g.Sub(x, mean), rstd)
    along = g.Mul(normed, g.ReduceMean(g.Mul(scaled, normed), [1]))
    return {
        "dx": g.Mul(g.Sub(g.Sub(scaled, g.ReduceMean(scaled, [1])), along), rstd),
        "dgamma": g.ReduceSum(g.Mul(dy, normed), [0], keepdims=0),
        "dbeta": g.ReduceSum(dy, [0], keepdims=0),
    }


def cross_entropy(g: Graph, rows: int, classes: int) -> dict[str, str]:
    log_p = g.LogSoftmax(g.input("logits", rows, classes), axis=-1)
    labels = g.input("labels", rows, dtype=np.int64, between=(0, classes))
    picked = g.GatherElements(log_p, g.Unsqueeze(labels, [1]), axis=1)
    p = g.Exp(log_p)
    g.needed[p] = 1 / EXP  # the exponentials of the LogSoftmax can be reused
    return {
        "loss": g.Neg(g.ReduceMean(picked, [0, 1], keepdims=0)),
        "grad": g.Mul(g.Sub(p, g.OneHot(labels, classes, [0.0, 1.0])), 1 / rows),
    }


ADAM: dict[str, float] = dict(step=10, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8)


def adam(g: Graph, size: int) -> dict[str, str]:
    step, lr, beta1, beta2, eps = ADAM.values()
    p, grad, m = (g.input(name, size) for name in ("p", "grad", "m"))
    v = g.input("v", size, between=(1e-4, 1e-2))
    m = g.Add(g.Mul(m, beta1), g.Mul(grad, 1 - beta1))
    v = g.Add(g.Mul(v, beta2), g.Mul(g.Mul(grad, grad), 1 - beta2))
    scale = g.Add(g.Mul(g.Sqrt(v), (1 - beta2**step) ** -0.5), eps)
    p = g.Sub(p, g.Mul(g.Div(m, scale), lr / (1 - beta1**step)))
    return {"p_next": p, "m_next": m, "v_next": v}


def nearest_centroid(g: Graph, points: int, centroids: int, depth: int) -> str:
    c = g.normal(centroids, depth, std=1)  # |x - c|^2, less the |x|^2 that all centroids share
    distance = g.Gemm(g.input("x", points, depth), -2 * c, (c * c).sum(1), transB=1)
    return g.ArgMin(distance, axis=1, keepdims=0)


def harris(g: Graph, side: int) -> str:
    def taps(x: str, axis: int, size: int) -> list[str]:
        return [g.Slice(x, [i], [size - 2 + i], [axis]) for i in range(3)]

    def sobel(x: str, axis: int) -> str:
        a, b, c = taps(x, 1 - axis, side)
        x = g.Add(g.Add(a, c), g.Mul(b, 2.0))
        return g.Sub(g.Slice(x, [2], [side], [axis]), g.Slice(x, [0], [side - 2], [axis]))

    def box(x: str) -> str:
        for axis in (0, 1):
            a, b, c = taps(x, axis, side - 2)
            x = g.Add(g.Add(a, b), c)
        return x

    image = g.input("image", side, side, between=(0, 1))
    dx, dy = sobel(image, 1), sobel(image, 0)
    xx, yy, xy = box(g.Mul(dx, dx)), box(g.Mul(dy, dy)), box(g.Mul(dx, dy))
    trace = g.Add(xx, yy)
    return g.Sub(g.Sub(g.Mul(xx, yy), g.Mul(xy, xy)), g.Mul(g.Mul(trace, trace), 0.04))


def rmsnorm_rope(g: Graph, length: int, heads: int, depth: int) -> str:
    x, half = g.input("x", length, heads, depth), depth // 2
    inverse = g.Div(1.0, g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), [2]), 1e-6)))
    x = g.Mul(g.Mul(x, inverse), g.normal(depth, mean=1))
    angle = np.arange(length)[:, None, None] * np.tile(1e4 ** (-np.arange(half) / half), 2)
    turned = g.Concat(g.Neg(g.Slice(x, [half], [depth], [2])), g.Slice(x, [0], [half], [2]), axis=2)
    return g.Add(g.Mul(x, np.cos(angle)), g.Mul(turned, np.sin(angle)))


def resnet18(g: Graph, side: int, classes: int) -> str:
    x, cin = g.Relu(conv(g, g.input("x", 1, 3, side, side), 3, 64, 7, 2)), 64
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for cout in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = cout // cin
        y = conv(g, g.Relu(conv(g, x, cin, cout, 3, stride)), cout, cout, 3, gain=0.5)
        skip = x if stride == 1 else conv(g, x, cin, cout, 1, stride, gain=1)
        x, cin = g.Relu(g.Add(y, skip)), cout
    return classify(g, x, cin, classes)


def mobilenetv2(g: Graph, side: int, classes: int) -> str:
    x, cin = g.Clip(conv(g, g.input("x", 1, 3, side, side), 3, 32, 3, 2), 0.0, 6.0), 32
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for expansion, cout, repeats, stride in stages:
        for i in range(repeats):
            x, cin = bottleneck(g, x, cin, cin * expansion, cout, 1 if i else stride), cout
    return classify(g, g.Clip(conv(g, x, cin, 1280, 1), 0.0, 6.0), 1280, classes)


def bert(g: Graph, layers: int, hidden: int, heads: int, length: int) -> str:
    def project(x: str, k: int, n: int) -> str:
        return g.Add(g.MatMul(x, g.normal(k, n, std=k**-0.5)), g.normal(n))

    def split_heads(x: str) -> str:
        return g.Transpose(g.Reshape(x, [1, length, heads, hidden // heads]), perm=[0, 2, 1, 3])

    x = g.input("x", 1, length, hidden)
    for _ in range(layers):
        q, k, v = (split_heads(project(x, hidden, hidden)) for _ in range(3))
        y = g.Transpose(attend(g, q, k, v, length, hidden // heads), perm=[0, 2, 1, 3])
        y = project(g.Reshape(y, [1, length, hidden]), hidden, hidden)
        x = layer_norm(g, g.Add(y, x), hidden)
        y = project(g.Gelu(project(x, hidden, 4 * hidden)), 4 * hidden, hidden)
        x = layer_norm(g, g.Add(y, x), hidden)
    return x
