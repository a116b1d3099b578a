"""The workloads of workloads.kiln and models.kiln, as the peers' users would write them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from operators import Tensor, Torch

BF16, F32 = torch.bfloat16, torch.float32

Draw = Callable[[], Tensor]  # gives a fresh random input


class Workload(NamedTuple):
    inputs: list[Draw]
    # Formulations, which take the operators and then the inputs.
    forms: Sequence[Callable[..., Any]]
    # Those that only PyTorch runs.
    natives: Sequence[Callable[..., Any]] = ()
    # Which variants of the operators apply.
    tags: str = ""


def normal(*shape: int, dtype: torch.dtype = BF16, scale: float = 1.0) -> Draw:
    return lambda: (torch.randn(shape) * scale).to(dtype)


def weight(*shape: int) -> Draw:
    return normal(*shape, scale=math.prod(shape[1:]) ** -0.5)


def layer(*shape: int) -> list[Draw]:
    return [weight(*shape), normal(shape[0], scale=0.1)]


def positive(*shape: int) -> Draw:
    return lambda: torch.rand(shape) + 0.5


def integers(low: int, high: int, *shape: int, dtype: torch.dtype) -> Draw:
    return lambda: torch.randint(low, high, shape, dtype=dtype)


def layer_norm_backward(
    o: Torch, dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, g: Tensor
) -> tuple[Tensor, ...]:
    d, xhat = o.cast(dy, "float32"), (x - mean) * rstd
    dg = d * g
    dx = (dg - dg.mean(-1)[:, None] - xhat * (dg * xhat).mean(-1)[:, None]) * rstd
    return tuple(o.cast(t, "bfloat16") for t in (dx, (d * xhat).sum(0), d.sum(0)))


def layer_norm_backward_native(
    o: Torch, dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, g: Tensor
) -> tuple[Tensor, ...]:
    return torch.ops.aten.native_layer_norm_backward(dy, x, g.shape, mean, rstd, g, g, [True] * 3)


def cross_entropy(o: Torch, logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    x = o.cast(logits, "float32")
    top = o.xp.amax(x, 1)[:, None]
    lse = top + o.xp.log(o.xp.exp(x - top).sum(1))[:, None]
    hot = o.cast(o.iota(x.shape[1], x) == labels[:, None], "float32")
    return o.cast((o.xp.exp(x - lse) - hot) / len(x), "bfloat16"), (
        lse - o.pick(logits, labels)
    ).mean()


def cross_entropy_autograd(o: Torch, logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    return torch.func.grad_and_value(F.cross_entropy)(logits, labels)


def swiglu(o: Torch, x: Tensor, g: Tensor, w: Tensor) -> Tensor:
    y = o.linear(o.rms_norm(x, g), w)  # both projections, stored as one matrix
    return o.acts["silu"](y[:, :11008]) * y[:, 11008:]


def tiny_mlp(
    o: Torch, x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, w3: Tensor, b3: Tensor
) -> Tensor:
    return o.linear(o.linear(o.linear(x, w1, b1, "relu"), w2, b2, "relu"), w3, b3)


def inverted_residual(
    o: Torch, x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, w3: Tensor, b3: Tensor
) -> Tensor:
    return o.conv(o.conv(o.conv(x, w1, b1, "relu6"), w2, b2, "relu6", groups=144), w3, b3, add=x)


def lstm_cell(
    o: Torch, x: Tensor, h: Tensor, c: Tensor, wx: Tensor, bx: Tensor, wh: Tensor, bh: Tensor
) -> tuple[Tensor, ...]:
    gates = o.linear(x, wx, bx) + o.linear(h, wh, bh)
    i, f, g, out = (gates[:, n * 512 : (n + 1) * 512] for n in range(4))
    c = o.sigmoid(f) * c + o.sigmoid(i) * o.xp.tanh(g)
    return o.sigmoid(out) * o.xp.tanh(c), c


def lstm_cell_native(
    o: Torch, x: Tensor, h: Tensor, c: Tensor, wx: Tensor, bx: Tensor, wh: Tensor, bh: Tensor
) -> tuple[Tensor, ...]:
    return torch.lstm_cell(x, (h, c), wx, wh, bx, bh)


def centroid_matmul(o: Torch, x: Tensor, c: Tensor) -> Tensor:
    return o.linear(x, -2 * c, (c * c).sum(1)).argmin(1)


def centroid_direct(o: Torch, x: Tensor, c: Tensor) -> Tensor:
    return ((x[:, None] - c) ** 2).sum(-1).argmin(1)


def harris(o: Torch, image: Tensor) -> Tensor:
    def window(t: Tensor) -> list[list[Tensor]]:
        return [
            [t[i : t.shape[0] - 2 + i, j : t.shape[1] - 2 + j] for j in range(3)] for i in range(3)
        ]

    def box(t: Tensor) -> Tensor:
        return sum(sum(row) for row in window(t))

    p = window(image)
    dx = p[0][2] - p[0][0] + 2 * (p[1][2] - p[1][0]) + p[2][2] - p[2][0]
    dy = p[2][0] - p[0][0] + 2 * (p[2][1] - p[0][1]) + p[2][2] - p[0][2]
    xx, yy, xy = box(dx * dx), box(dy * dy), box(dx * dy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def adam(o: Torch, p: Tensor, g: Tensor, m: Tensor, v: Tensor, step: Tensor) -> tuple[Tensor, ...]:
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return p - 1e-3 * m / (1 - 0.9**step) / (o.xp.sqrt(v / (1 - 0.999**step)) + 1e-8), m, v


def adam_native(
    o: Torch, p: Tensor, g: Tensor, m: Tensor, v: Tensor, step: Tensor
) -> tuple[Tensor, ...]:  # in place; the kernel behind torch.optim.Adam(fused=True)
    torch._fused_adam_(
        [p],
        [g],
        [m],
        [v],
        [],
        [step],
        lr=1e-3,
        beta1=0.9,
        beta2=0.999,
        weight_decay=0.0,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
    )
    return p, m, v


# (width, is the first block of its stage, stride)
RESNET_BLOCKS = [
    (64 << stage, i == 0, 2 if stage and i == 0 else 1)
    for stage, count in enumerate((3, 4, 6, 3))
    for i in range(count)
]


def resnet_inputs() -> list[Draw]:
    specs, channels = [normal(1, 224, 224, 3)] + layer(64, 7, 7, 3), 64
    for width, first, _ in RESNET_BLOCKS:
        specs += layer(4 * width, 1, 1, channels) if first else []
        specs += (
            layer(width, 1, 1, channels) + layer(width, 3, 3, width) + layer(4 * width, 1, 1, width)
        )
        channels = 4 * width
    return specs + layer(1000, 2048)


def resnet(o: Torch, x: Tensor, *params: Tensor) -> Tensor:
    p = iter(params)
    x = o.max_pool(o.conv(x, next(p), next(p), "relu", 2))
    for _, first, stride in RESNET_BLOCKS:
        skip = o.conv(x, next(p), next(p), None, stride) if first else x
        x = o.conv(o.conv(x, next(p), next(p), "relu"), next(p), next(p), "relu", stride)
        x = o.conv(x, next(p), next(p), "relu", add=skip)
    return o.linear(x.mean((1, 2)), next(p), next(p))


def encoder_inputs() -> list[Draw]:
    norm = [normal(384), normal(384)]
    return [normal(128, 384)] + 6 * (
        layer(1152, 384) + layer(384, 384) + norm + layer(1536, 384) + layer(384, 1536) + norm
    )


def encoder(o: Torch, x: Tensor, *params: Tensor) -> Tensor:
    p = iter(params)
    for _ in range(6):
        qkv = o.linear(x, next(p), next(p)).reshape(1, 128, 3, 12, 32)
        a = o.attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2]).reshape(128, 384)
        x = o.layer_norm(x + o.linear(a, next(p), next(p)), next(p), next(p))
        y = o.linear(o.linear(x, next(p), next(p), "gelu"), next(p), next(p))
        x = o.layer_norm(x + y, next(p), next(p))
    return x


def matmul(o: Torch, a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def conv_relu(o: Torch, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return o.conv(x, w, b, "relu")


WORKLOADS = {
    "matmul_4096": Workload([normal(4096, 4096)] * 2, [matmul]),
    "matmul_bias_gelu": Workload(
        [normal(2048, 768)] + layer(3072, 768),
        [lambda o, x, w, b: o.linear(x, w, b, "gelu")],
        tags="fused",
    ),
    "matmul_decode": Workload(
        [normal(16, 4096), weight(4096, 4096)], [lambda o, x, w: o.linear(x, w)]
    ),
    "batched_matmul": Workload([normal(96, 512, 64), normal(96, 64, 512)], [matmul]),
    "matmul_f32_2048": Workload([normal(2048, 2048, dtype=F32)] * 2, [matmul]),
    "matmul_int8_4096": Workload(
        [integers(-128, 128, 4096, 4096, dtype=torch.int8)] * 2,
        [lambda o, a, w: o.int_matmul(a, w)],
    ),
    "conv_56x56_n32": Workload(
        [normal(32, 56, 56, 64)] + layer(64, 3, 3, 64), [conv_relu], tags="fused"
    ),
    "conv_14x14_n1": Workload(
        [normal(1, 14, 14, 256)] + layer(256, 3, 3, 256), [conv_relu], tags="fused"
    ),
    "softmax": Workload([normal(8192, 4096)], [lambda o, x: o.softmax(x, -1)]),
    "residual_layernorm": Workload(
        [normal(8192, 1024)] * 2 + [normal(1024)] * 2,
        [lambda o, x, r, g, b: o.layer_norm(x + r, g, b)],
    ),
    "layernorm_backward": Workload(
        [normal(8192, 1024)] * 2 + [normal(8192, 1, dtype=F32), positive(8192, 1), normal(1024)],
        [layer_norm_backward],
        [layer_norm_backward_native],
    ),
    "cross_entropy": Workload(
        [normal(4096, 32000), integers(0, 32000, 4096, dtype=torch.int64)],
        [cross_entropy],
        [cross_entropy_autograd],
    ),
    "attention_causal": Workload(
        [normal(4, 2048, 16, 128)] * 3,
        [lambda o, q, k, v: o.attention(q, k, v, True)],
        tags="attention",
    ),
    "attention_small": Workload(
        [normal(8, 128, 12, 64)] * 3, [lambda o, q, k, v: o.attention(q, k, v)], tags="attention"
    ),
    "rmsnorm_swiglu": Workload([normal(16, 4096), normal(4096), weight(22016, 4096)], [swiglu]),
    "tiny_mlp": Workload(
        [normal(262144, 64)] + 2 * layer(64, 64) + layer(16, 64), [tiny_mlp], tags="fused"
    ),
    "inverted_residual": Workload(
        [normal(32, 56, 56, 24)]
        + layer(144, 1, 1, 24)
        + layer(144, 3, 3, 1)
        + layer(24, 1, 1, 144),
        [inverted_residual],
    ),
    "lstm_cell": Workload(
        [normal(64, 512)] * 3 + 2 * layer(2048, 512), [lstm_cell], [lstm_cell_native]
    ),
    "nearest_centroid": Workload(
        [normal(262144, 32, dtype=F32), normal(256, 32, dtype=F32)],
        [centroid_matmul, centroid_direct],
    ),
    "harris": Workload([normal(2048, 2048, dtype=F32)], [harris]),
    "adam": Workload(
        [normal(1 << 24, dtype=F32)] * 3 + [positive(1 << 24), positive()], [adam], [adam_native]
    ),
    "resnet50": Workload(resnet_inputs(), [resnet], tags="fused model"),
    "encoder": Workload(encoder_inputs(), [encoder], tags="fused attention model"),
}
