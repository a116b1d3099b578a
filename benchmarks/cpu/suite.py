"""The benchmark's workloads by class, at their standard sizes or at sizes drawn at random."""

import math
import random
import re
from collections.abc import Callable
from functools import partial

import workloads as w


class Sizes:
    """Maps each standard size to the one to use: itself, unless there is a seed."""

    def __init__(self, workload: str, seed: int | None) -> None:
        # A stream for each workload, so that its sizes do not depend on which others run.
        self.rng = None if seed is None else random.Random(f"{seed} {workload}")

    def __call__(self, size: int, multiple: int = 1) -> int:
        if self.rng is None:
            return size
        # Log-uniform from 0.5 to 1.5, so the factor and its square both average 0.91 and the
        # expected work stays below the standard set's.
        factor = 0.5 * 3 ** self.rng.random()
        # translate.py takes constants of one or two elements for Python values.
        least, most = math.ceil(max(size / 2, 3) / multiple), int(1.5 * size / multiple)
        return multiple * min(max(round(size * factor / multiple), least), most)


# A workload's function with its arguments. Those that make it what it is, such as a kernel's
# side or a batch of one, do not pass through Sizes.
Case = Callable[[Sizes], partial]

SUITE: dict[str, dict[str, Case]] = {
    "dense": dict(
        matmul_1024=lambda s: partial(w.matmul, m=s(1024), k=s(1024), n=s(1024)),
        dense_bias=lambda s: partial(w.dense, m=s(128), k=s(768), n=s(3072)),
        matmul_ragged=lambda s: partial(w.matmul, m=s(197), k=s(383), n=s(769)),
        matmul_batched=lambda s: partial(w.matmul, batch=[s(12)], m=s(128), k=s(64), n=s(128)),
        gemv=lambda s: partial(w.dense, m=1, k=s(2048), n=s(2048), bias=False),
        conv_3x3=lambda s: partial(
            w.conv2d, side=s(56), cin=s(64), cout=s(64), kernel=3, bias=True, relu=True
        ),
        conv_1x1=lambda s: partial(w.conv2d, side=s(14), cin=s(256), cout=s(1024), kernel=1),
        conv_stem=lambda s: partial(w.conv2d, side=s(224), cin=3, cout=s(64), kernel=7, stride=2),
        conv_depthwise=lambda s: partial(
            w.conv2d, side=s(112), cin=(c := s(32)), cout=c, kernel=3, groups=c
        ),
        int8_matmul=lambda s: partial(w.qmatmul, m=s(128), k=s(768), n=s(768)),
        int8_conv=lambda s: partial(w.qconv2d, side=s(28), cin=s(128), cout=s(128), kernel=3),
    ),
    "fused": dict(
        softmax=lambda s: partial(w.softmax, rows=s(512), width=s(512)),
        residual_layernorm=lambda s: partial(w.residual_layernorm, rows=s(128), width=s(768)),
        bias_gelu=lambda s: partial(w.bias_gelu, rows=s(128), width=s(3072)),
        attention=lambda s: partial(w.attention, heads=s(12), length=s(128), depth=s(64)),
        attention_causal=lambda s: partial(
            w.attention, heads=s(8), length=s(512), depth=s(64), causal=True
        ),
        mlp_tanh=lambda s: partial(
            w.mlp, rows=s(4096), widths=[s(32), s(64), s(64), s(4)], activation="Tanh"
        ),
        inverted_residual=lambda s: partial(
            w.inverted_residual, side=s(56), channels=s(24), expanded=s(144)
        ),
        lstm_cell=lambda s: partial(w.lstm_cell, batch=s(8), hidden=s(128)),
        layernorm_backward=lambda s: partial(w.layernorm_backward, rows=s(256), width=s(768)),
        cross_entropy=lambda s: partial(w.cross_entropy, rows=s(256), classes=s(1000)),
        adam=lambda s: partial(w.adam, size=s(256 * 1024)),
        nearest_centroid=lambda s: partial(
            w.nearest_centroid, points=s(8192), centroids=s(64), depth=s(16)
        ),
        harris=lambda s: partial(w.harris, side=s(1024)),
        rmsnorm_rope=lambda s: partial(
            w.rmsnorm_rope, length=s(128), heads=s(12), depth=s(64, multiple=2)
        ),
    ),
    "tiny": dict(
        matmul_16=lambda s: partial(w.matmul, m=s(16), k=s(16), n=s(16)),
        mlp_elu=lambda s: partial(
            w.mlp, rows=1, widths=[s(48), s(128), s(128), s(12)], activation="Elu"
        ),
        matmul_6x6=lambda s: partial(w.matmul, batch=[s(512)], m=s(6), k=s(6), n=s(6)),
    ),
    "models": dict(
        resnet18=lambda s: partial(w.resnet18, side=s(224), classes=s(1000)),
        mobilenetv2=lambda s: partial(w.mobilenetv2, side=s(224), classes=s(1000)),
        bert=lambda s: partial(
            w.bert, layers=6, heads=(h := s(12)), hidden=s(384, multiple=h), length=s(128)
        ),
    ),
}


# For the width benchmark: a matrix's rows and columns, and an image's channels and side.
SCALES = dict(small=(16, 48, 8, 12), odd=(197, 331, 19, 37), large=(768, 1024, 64, 80))


def selected(name: str, group: str, only: list[str] | None) -> bool:
    return not only or any(re.fullmatch(pattern, x) for pattern in only for x in (name, group))
