"""The width benchmark's op rows: every family and type, and gradients, as PyTorch functions.

A family takes the sizes of suite.SCALES.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional as F


class Input(NamedTuple):
    shape: tuple[int, ...]
    dtype: str = "float32"
    between: tuple[float, float] | None = None  # uniform in this range, rather than normal


class Case(NamedTuple):
    function: Callable[..., Any]
    inputs: list[Input]
    # The row then also takes the result's gradient, and returns those of the inputs too.
    gradient: bool = False
    quantized: bool = False  # by ONNX Runtime's tool, after the export
    # The function in kiln's language, of x0, x1 and so on, where ONNX or its export lacks it.
    spec: str | None = None


class First(nn.Module):
    """The first result of a layer that has several."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.layer(*inputs)[0]


def case(function: Callable[..., Any], *inputs: Input | tuple[int, ...]) -> Case:
    return Case(function, [x if isinstance(x, Input) else Input(x) for x in inputs])


def gradient(function: Callable[..., Any], *inputs: tuple[int, ...]) -> Case:
    return case(function, *inputs)._replace(gradient=True)


def spelled(spec: str, function: Callable[..., Any], *inputs: Input | tuple[int, ...]) -> Case:
    return case(function, *inputs)._replace(spec=spec)


def quantized(function: Callable[..., Any], *inputs: tuple[int, ...]) -> Case:
    return case(function, *inputs)._replace(quantized=True)


def positive(*shape: int) -> Input:
    return Input(shape, between=(0.1, 4))


def integers(dtype: str, limit: int, *shape: int) -> Input:
    return Input(shape, dtype, (0, limit))


def rms_norm(x: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return F.rms_norm(x, scale.shape, scale, 1e-5)


def maps(m: int, n: int, c: int, side: int) -> dict[str, Case]:
    x, image = (m, n), (1, c, side, side)
    mean, deviation = torch.rand(3, 1, 1), torch.rand(3, 1, 1) + 0.5
    return dict(
        add=case(torch.add, x, x),
        add_row=case(torch.add, x, (n,)),
        divide_column=case(torch.div, x, positive(m, 1)),
        where=case(lambda a, b: torch.where(a > b, a, b * 2), x, x),
        compare=case(torch.lt, x, x),
        exp=case(torch.exp, x),
        log=case(torch.log, positive(*x)),
        sqrt=case(torch.sqrt, positive(*x)),
        power=case(torch.pow, positive(*x), x),
        sin=case(torch.sin, x),
        atan=case(torch.atan, x),
        tanh=case(torch.tanh, x),
        sigmoid=case(torch.sigmoid, x),
        erf=case(torch.erf, x),
        softplus=case(F.softplus, x),
        hard_swish=case(F.hardswish, x),
        prelu=case(nn.PReLU(c), image),
        fmod=case(torch.fmod, x, positive(*x)),
        add_f16=case(torch.add, Input(x, "float16"), Input(x, "float16")),
        tanh_f16=case(torch.tanh, Input(x, "float16")),
        exp_f64=case(torch.exp, Input(x, "float64")),
        multiply_i32=case(torch.mul, integers("int32", 999, *x), integers("int32", 999, *x)),
        multiply_i64=case(torch.mul, integers("int64", 999, *x), integers("int64", 999, *x)),
        remainder_i32=case(lambda a: a % 7, integers("int32", 999, *x)),
        maximum_u8=case(torch.maximum, integers("uint8", 256, *x), integers("uint8", 256, *x)),
        add_i16=case(torch.add, integers("int16", 999, *x), integers("int16", 999, *x)),
        add_i8=case(torch.add, integers("int8", 64, *x), integers("int8", 64, *x)),
        add_bf16=spelled("x0 + x1", torch.add, Input(x, "bfloat16"), Input(x, "bfloat16")),
        and_bool=case(torch.logical_and, integers("bool", 2, *x), integers("bool", 2, *x)),
        xor_u32=spelled(
            "bitwise_xor(x0, x1)", torch.bitwise_xor, *[integers("uint32", 1 << 32, *x)] * 2
        ),
        multiply_u64=spelled("x0 * x1", torch.mul, *[integers("uint64", 1 << 32, *x)] * 2),
        cast_u16=spelled("f32(x0)", torch.Tensor.float, integers("uint16", 1 << 16, *x)),
        cast_bf16=spelled("bf16(x0)", torch.Tensor.bfloat16, x),
        cast_f16=case(torch.Tensor.half, x),
        cast_i64=case(torch.Tensor.long, positive(*x)),
        cast_u8=case(lambda a: (a * 60).byte(), positive(*x)),
        normalize_rgb=case(
            lambda a: (a.permute(2, 0, 1).float() / 255 - mean) / deviation,
            integers("uint8", 256, m, n // 2, 3),
        ),
        pack_rgb=case(lambda a: (a * 60).byte().permute(1, 2, 0), positive(3, m, n // 2)),
    )


def moves(m: int, n: int, c: int, side: int) -> dict[str, Case]:
    x, image = (m, n), (1, c, side, side)
    return dict(
        transpose=case(torch.t, x),
        transpose_u8=case(torch.t, integers("uint8", 256, *x)),
        transpose_f16=case(torch.t, Input(x, "float16")),
        transpose_f64=case(torch.t, Input(x, "float64")),
        channels_last=case(lambda a: a.permute(0, 2, 3, 1), image),
        split_heads=case(lambda a: a.transpose(0, 1), (m, 8, n // 8)),
        concat_rows=case(lambda a, b: torch.cat([a, b]), x, (m // 3, n)),
        concat_columns=case(lambda a, b: torch.cat([a, b], 1), x, (m, n // 3)),
        interleave=case(lambda a, b: torch.stack([a, b], 2), x, x),
        strided_slice=case(lambda a: a[1::2, ::3], x),
        flip=case(lambda a: a.flip(1), x),
        tile=case(lambda a: a.repeat(2, 3), (m // 2, n // 3)),
        pad=case(lambda a: F.pad(a, [2] * 4), image),
        pad_reflect=case(lambda a: F.pad(a, [2] * 4, "reflect"), image),
        tril=case(torch.tril, x),
        pixel_shuffle=case(nn.PixelShuffle(2), (1, c // 4 * 4, side, side)),
        embedding=case(F.embedding, integers("int64", m, m), x),
        gather_columns=case(lambda a, i: a.index_select(1, i), x, integers("int64", n, n)),
        gather_elements=case(lambda a, i: a.gather(1, i), x, integers("int64", n, *x)),
        scatter_add=case(lambda a, i, u: a.scatter_add(1, i, u), x, integers("int64", n, *x), x),
        one_hot=case(lambda i: F.one_hot(i, n).float(), integers("int64", n, m)),
    )


def reductions(m: int, n: int, c: int, side: int) -> dict[str, Case]:
    x, image, short = (m, n), (1, c, side, side), (m * n // 10, 10)
    return dict(
        sum_all=case(torch.sum, x),
        sum_rows=case(lambda a: a.sum(1), x),
        sum_columns=case(lambda a: a.sum(0), x),
        sum_short_rows=case(lambda a: a.sum(1), short),
        sum_short_columns=case(lambda a: a.sum(0), short),
        sum_i64=case(lambda a: a.sum(1), integers("int64", 999, *x)),
        max_rows=case(lambda a: a.amax(1), x),
        max_u8=case(lambda a: a.amax(1), integers("uint8", 256, *x)),
        variance=case(lambda a: a.var(1), x),
        log_sum_exp=case(lambda a: a.logsumexp(1), x),
        argmax_all=case(torch.argmax, x),
        argmax_rows=case(lambda a: a.argmax(1), x),
        argmax_channels=case(lambda a: a.argmax(1), image),
        cumsum_rows=case(lambda a: a.cumsum(1), x),
        cumsum_columns=case(lambda a: a.cumsum(0), x),
        cumsum_line=case(lambda a: a.cumsum(0), integers("int64", 9, m * n // 4)),
        top_5=case(lambda a: a.topk(5), x),
        top_40_line=case(lambda a: a.topk(40), (m * n // 16,)),
        sort=case(lambda a: a.sort()[0], (m // 8, n)),
        softmax_short_rows=case(nn.Softmax(1), short),
        softmax_channels=case(nn.Softmax(1), image),
        softmax_f16=case(nn.Softmax(1), Input(x, "float16")),
        log_softmax=case(nn.LogSoftmax(1), x),
        layer_norm=case(nn.LayerNorm(n), x),
        rms_norm=spelled("rms_norm(x0, x1)", rms_norm, x, (n,)),
        l2_normalize=case(F.normalize, x),
        batch_norm=case(nn.BatchNorm2d(c), image),
        instance_norm=case(nn.InstanceNorm2d(c, affine=True), image),
        group_norm=case(nn.GroupNorm(4, c // 4 * 4), (1, c // 4 * 4, side, side)),
    )


def products(m: int, n: int, c: int, side: int) -> dict[str, Case]:
    m, n = m // 2, n // 2
    return dict(
        matmul_tn=case(lambda a, b: a.T @ b, (n, m), (n, n)),
        matmul_nt=case(lambda a, b: a @ b.T, (m, n), (n, n)),
        matmul_f64=case(torch.matmul, Input((m, n), "float64"), Input((n, m), "float64")),
        matmul_f16=case(torch.matmul, Input((c, n), "float16"), Input((n, m), "float16")),
        matmul_bf16=spelled(
            "matmul(x0, x1)", torch.matmul, Input((c, n), "bfloat16"), Input((n, m), "bfloat16")
        ),
        matmul_i32=case(torch.matmul, integers("int32", 99, c, n), integers("int32", 99, n, m)),
        matrix_vector=case(torch.matmul, (2 * m, 2 * n), (2 * n,)),
        vector_matrix=case(torch.matmul, (2 * m,), (2 * m, 2 * n)),
        few_rows=case(nn.Linear(2 * n, 2 * m), (3, 2 * n)),
        few_columns=case(torch.matmul, (2 * m, 2 * n), (2 * n, 3)),
        transform_points=case(nn.Linear(3, 3), (m * n, 3)),
        gram=case(lambda a: a.T @ a, (m * n // 4, 8)),
        outer=case(torch.outer, (2 * m,), (2 * n,)),
        batched_3x3=case(torch.matmul, (m * c, 3, 3), (m * c, 3, 3)),
        batched_vectors=case(torch.matmul, (m, c, c), (m, c, 1)),
        attention=case(F.scaled_dot_product_attention, *[(1, 4, m, c)] * 3),
        attention_one_query=case(
            F.scaled_dot_product_attention, (1, 8, 1, c), *[(1, 8, 2 * n, c)] * 2
        ),
        lstm=case(First(nn.LSTM(c, 2 * c)), (side, 1, c)),
        gru=case(First(nn.GRU(c, 2 * c)), (side, 5, c)),
    )


def windows(m: int, n: int, c: int, side: int) -> dict[str, Case]:
    image, half = (1, c, side, side), (1, c, side // 2, side // 2)
    return dict(
        conv_1d=case(nn.Conv1d(c, c, 5, padding=2), (1, c, n)),
        conv_3d=case(nn.Conv3d(c // 2, c // 2, 3, padding=1), (1, c // 2, *[side // 4] * 3)),
        conv_5x5=case(nn.Conv2d(c, c, 5, padding=2), half),
        conv_strided=case(nn.Conv2d(c, 2 * c, 3, 2, 1), image),
        conv_dilated=case(nn.Conv2d(c, c, 3, padding=2, dilation=2), half),
        conv_grouped=case(nn.Conv2d(4 * c, 4 * c, 3, 1, 1, groups=c), (1, 4 * c, *half[2:])),
        conv_batch=case(nn.Conv2d(c, c, 3, padding=1), (8, c, side // 4, side // 4)),
        conv_one_output=case(nn.Conv2d(c, 1, 3, padding=1), image),
        conv_patches=case(nn.Conv2d(3, 4 * c, 8, 8), (1, 3, 2 * side, 2 * side)),
        depthwise_7x7=case(nn.Conv2d(c, c, 7, padding=3, groups=c), half),
        depthwise_strided=case(nn.Conv2d(c, c, 3, 2, 1, groups=c), image),
        filter_1d=case(nn.Conv1d(1, 1, 31), (1, 1, m * n // 8)),
        filter_2d=case(nn.Conv2d(1, 1, 5), (1, 1, m, n)),
        conv_transpose=case(nn.ConvTranspose2d(c, c, 4, 2, 1), half),
        max_pool_2x2=case(nn.MaxPool2d(2), image),
        max_pool_3x3=case(nn.MaxPool2d(3, 2, 1), image),
        average_pool=case(nn.AvgPool2d(3, 1, 1, count_include_pad=False), image),
        global_pool=case(nn.AdaptiveAvgPool2d(1), (1, 16 * c, 7, 7)),
        resize_nearest=case(nn.Upsample(scale_factor=2), half),
        resize_linear=case(nn.Upsample(scale_factor=2, mode="bilinear"), half),
        # The ratios are exact in f32, since PyTorch's rounded coordinates would be the answer.
        resize_cubic=case(
            nn.Upsample((m // 6 * 2, n // 10 * 2), mode="bicubic"), (1, 3, m // 6 * 3, n // 10 * 5)
        ),
        grid_sample=case(
            lambda x, grid: F.grid_sample(x, grid, align_corners=False),
            half,
            Input((1, side // 2, side // 2, 2), between=(-1, 1)),
        ),
    )


def gradients(m: int, n: int, c: int, side: int) -> dict[str, Case]:
    x, images = (m, n), (2, c, side // 2, side // 2)
    return dict(
        grad_matmul=gradient(torch.matmul, (m // 2, n // 2), (n // 2, n // 2)),
        grad_conv=gradient(lambda x, w: F.conv2d(x, w, padding=1), images, (c, c, 3, 3)),
        grad_conv_strided=gradient(lambda x, w: F.conv2d(x, w, None, 2, 1), images, (c, c, 3, 3)),
        grad_depthwise=gradient(
            lambda x, w: F.conv2d(x, w, padding=1, groups=c), images, (c, 1, 3, 3)
        ),
        grad_max_pool=gradient(nn.MaxPool2d(2), images),
        grad_attention=gradient(F.scaled_dot_product_attention, *[(1, 4, m // 2, c)] * 3),
        grad_softmax=gradient(nn.Softmax(1), x),
        grad_layer_norm=gradient(lambda a, w, b: F.layer_norm(a, [n], w, b), x, (n,), (n,)),
        grad_instance_norm=gradient(
            lambda a, w, b: F.instance_norm(a, weight=w, bias=b), images, (c,), (c,)
        ),
        grad_group_norm=gradient(
            lambda a, w, b: F.group_norm(a, 4, w, b), (2, 4 * c, *images[2:]), (4 * c,), (4 * c,)
        ),
        grad_batch_norm=gradient(
            lambda a, w, b: F.batch_norm(a, None, None, w, b, training=True), images, (c,), (c,)
        )._replace(
            spec="batch_norm(x0, x1, x2, mean(x0, [0, 2, 3]), reduce_var(x0, [0, 2, 3]))",
        ),
        grad_rms_norm=gradient(rms_norm, x, (n,))._replace(spec="rms_norm(x0, x1)"),
    )


def linear_algebra(m: int, n: int, c: int, side: int) -> dict[str, Case]:
    c //= 2  # kiln takes up to 32 rows
    # Added to the identity, these matrices are well conditioned, and positive definite.
    x, b = Input((side, c, c), between=(-1 / c, 1 / c)), (side, c, 4)
    eye, a, linalg = torch.eye(c), f"x0 + eye({c})", torch.linalg
    return dict(
        cholesky=spelled(f"cholesky({a})", lambda x: linalg.cholesky(x + eye), x),
        solve_triangular=spelled(
            f"solve_triangular({a}, x1)",
            lambda x, b: linalg.solve_triangular(x + eye, b, upper=True),
            x,
            b,
        ),
        solve=spelled(f"solve({a}, x1)", lambda x, b: linalg.solve(x + eye, b), x, b),
        inverse=spelled(f"inv({a})", lambda x: linalg.inv(x + eye), x),
        determinant=spelled(f"det({a})", lambda x: linalg.det(x + eye), x),
    )


def signals(m: int, n: int, c: int, side: int) -> dict[str, Case]:
    def stft(x: torch.Tensor) -> torch.Tensor:
        bins = torch.stft(x[..., 0], n // 2, n // 8, center=False, return_complex=True)
        return torch.view_as_real(bins.transpose(1, 2))

    return dict(
        dft=spelled(
            "dft(x0)",
            lambda x: torch.view_as_real(torch.fft.fft(torch.view_as_complex(x))),
            (c, n, 2),
        ),
        stft=spelled(f"stft(x0, {n // 8}, frame_length = {n // 2})", stft, (1, c * n, 1)),
    )


def quantization(m: int, n: int, c: int, side: int) -> dict[str, Case]:
    """Each row quantizes its inputs and dequantizes its result too."""
    x, image, half = (m, n), (1, c, side, side), (1, c, side // 2, side // 2)
    return dict(
        int8_dense=quantized(nn.Linear(n, n), (m // 2, n)),
        int8_conv_3x3=quantized(nn.Conv2d(c, c, 3, padding=1), half),
        int8_conv_1x1=quantized(nn.Conv2d(c, 4 * c, 1), half),
        int8_depthwise=quantized(nn.Conv2d(c, c, 3, padding=1, groups=c), image),
        int8_add=quantized(torch.add, x, x),
        # The tool quantizes a pool only after another op.
        int8_conv_pool=quantized(nn.Sequential(nn.Conv2d(c, c, 1), nn.AvgPool2d(2)), image),
    )


FAMILIES = (
    maps,
    moves,
    reductions,
    products,
    windows,
    gradients,
    linear_algebra,
    signals,
    quantization,
)
