"""The operators that the workloads are written in, for PyTorch and for JAX."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

Tensor = Any  # of either library
Activations = dict[str | None, Callable[[Tensor], Tensor]]


class Torch:
    """PyTorch's ordinary operators."""

    def __init__(self) -> None:
        self.xp: Any = torch
        self.sigmoid, self.softmax = torch.sigmoid, torch.softmax
        self.acts: Activations = {
            None: lambda x: x,
            "relu": F.relu,
            "relu6": F.relu6,
            "silu": F.silu,
            "gelu": lambda x: F.gelu(x, approximate="tanh"),
        }

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x.to(getattr(torch, dtype))

    def iota(self, n: int, like: Tensor) -> Tensor:
        return torch.arange(n, device=like.device)

    def pick(self, x: Tensor, index: Tensor) -> Tensor:
        return x.gather(1, index[:, None])

    def int_matmul(self, a: Tensor, w: Tensor) -> Tensor:
        return torch._int_mm(a, w.T)

    def linear(self, x: Tensor, w: Tensor, b: Tensor = None, act: str | None = None) -> Tensor:
        return self.acts[act](F.linear(x, w, b))

    def layer_norm(self, x: Tensor, g: Tensor, b: Tensor) -> Tensor:
        return F.layer_norm(x, g.shape, g, b)

    def rms_norm(self, x: Tensor, g: Tensor) -> Tensor:
        return F.rms_norm(x, g.shape, g, 1e-5)

    def max_pool(self, x: Tensor) -> Tensor:
        return F.max_pool2d(x.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)

    def convolve(self, x: Tensor, w: Tensor, b: Tensor, stride: int, groups: int) -> Tensor:
        x, pad = x.permute(0, 3, 1, 2), w.shape[1] // 2
        return F.conv2d(x, w.permute(0, 3, 1, 2), b, stride, pad, 1, groups).permute(0, 2, 3, 1)

    def conv(
        self,
        x: Tensor,
        w: Tensor,
        b: Tensor,
        act: str | None = None,
        stride: int = 1,
        groups: int = 1,
        add: Tensor = None,
    ) -> Tensor:
        if act == "relu":
            return self.conv_relu(x, w, b, stride, groups, add)
        y = self.convolve(x, w, b, stride, groups)
        return self.acts[act](y if add is None else y + add)

    def conv_relu(
        self, x: Tensor, w: Tensor, b: Tensor, stride: int, groups: int, add: Tensor
    ) -> Tensor:
        return self.acts["relu"](self.conv(x, w, b, None, stride, groups, add))

    def attention(self, q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
        q, k, v = (t.transpose(1, 2) for t in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2)


class TorchFused(Torch):
    """The same, through the fused epilogues of cuBLASLt and cuDNN where PyTorch exposes them."""

    def linear(self, x: Tensor, w: Tensor, b: Tensor = None, act: str | None = None) -> Tensor:
        if act not in ("relu", "gelu"):
            return super().linear(x, w, b, act)
        return torch._addmm_activation(b, x, w.T, use_gelu=act == "gelu")

    def conv_relu(
        self, x: Tensor, w: Tensor, b: Tensor, stride: int, groups: int, add: Tensor
    ) -> Tensor:
        rest = (b, [stride] * 2, [w.shape[1] // 2] * 2, [1, 1], groups)
        x, w = x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)
        if add is None:
            y = torch.cudnn_convolution_relu(x, w, *rest)
        else:
            y = torch.cudnn_convolution_add_relu(x, w, add.permute(0, 3, 1, 2), 1, *rest)
        return y.permute(0, 2, 3, 1)


class Xla(Torch):
    """The same in JAX."""

    def __init__(self, attention_kind: str = "xla") -> None:
        import jax

        self.lax, self.nn, self.xp, self.kind = jax.lax, jax.nn, jax.numpy, attention_kind
        self.sigmoid, self.softmax = jax.nn.sigmoid, jax.nn.softmax
        self.acts = {name: getattr(jax.nn, name) for name in ("relu", "relu6", "silu", "gelu")}
        self.acts[None] = lambda x: x

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x.astype(dtype)

    def iota(self, n: int, like: Tensor) -> Tensor:
        return self.xp.arange(n)

    def pick(self, x: Tensor, index: Tensor) -> Tensor:
        return self.xp.take_along_axis(x, index[:, None], 1)

    def int_matmul(self, a: Tensor, w: Tensor) -> Tensor:
        return self.lax.dot(a, w.T, preferred_element_type="int32")

    def linear(self, x: Tensor, w: Tensor, b: Tensor = None, act: str | None = None) -> Tensor:
        return self.acts[act](x @ w.T if b is None else x @ w.T + b)

    def layer_norm(self, x: Tensor, g: Tensor, b: Tensor) -> Tensor:
        return (self.nn.standardize(x.astype("float32")) * g + b).astype(x.dtype)

    def rms_norm(self, x: Tensor, g: Tensor) -> Tensor:
        y = x.astype("float32")
        return (y * self.lax.rsqrt((y * y).mean(-1, keepdims=True) + 1e-5) * g).astype(x.dtype)

    def max_pool(self, x: Tensor) -> Tensor:
        pads = ((0, 0), (1, 1), (1, 1), (0, 0))
        return self.lax.reduce_window(x, -math.inf, self.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), pads)

    def convolve(self, x: Tensor, w: Tensor, b: Tensor, stride: int, groups: int) -> Tensor:
        return b + self.lax.conv_general_dilated(
            x,
            w,
            (stride, stride),
            [(w.shape[1] // 2,) * 2] * 2,
            dimension_numbers=("NHWC", "OHWI", "NHWC"),
            feature_group_count=groups,
        )

    def attention(self, q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
        return self.nn.dot_product_attention(q, k, v, is_causal=causal, implementation=self.kind)
