"""Expected outputs, from ONNX's own numpy evaluator, and the test that results must pass."""

from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx_graph import Tensors

# Of |expected element| + RMS of the expected tensor, by type.
TOLERANCES = dict(bfloat16=2e-2, float16=4e-3, float32=1e-4, float64=1e-10)

SLACK = "(slack)"  # beside expected outputs: an error that any element may have


def correlate(
    x: np.ndarray, w: np.ndarray, pads: list[int], strides: list[int], group: int
) -> np.ndarray:
    """2-D convolution in float64; the evaluator's own takes minutes on integers."""
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), pads[0::2], pads[1::2]])
    x = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], axis=(2, 3))
    x = x[:, :, :: strides[0], :: strides[1]]
    y = np.einsum(
        "ngcyxij,gocij->ngoyx",
        x.reshape(len(x), group, -1, *x.shape[2:]),
        w.reshape(group, -1, *w.shape[1:]),
        optimize=True,
    )
    return y.reshape(len(y), -1, *y.shape[3:])


class QLinearConv(OpRun):
    op_domain = ""

    def _run(
        self,
        x: np.ndarray,
        x_scale: np.ndarray,
        x_zero: np.ndarray,
        w: np.ndarray,
        w_scale: np.ndarray,
        w_zero: np.ndarray,
        y_scale: np.ndarray,
        y_zero: np.ndarray,
        *,
        pads: list[int],
        strides: list[int],
        group: int,
        **_: Any,
    ) -> tuple[np.ndarray, ...]:
        y = correlate(x.astype(int) - x_zero, w.astype(int) - w_zero, pads, strides, group)
        y, limits = np.rint(y * (x_scale * w_scale / y_scale)) + y_zero, np.iinfo(y_zero.dtype)
        return (y.clip(limits.min, limits.max).astype(y_zero.dtype),)


class LSTM(OpRun):
    """Forward, with the default activations; the evaluator's own omits the cell state."""

    op_domain = ""

    def _run(
        self,
        xs: np.ndarray,
        w: np.ndarray,
        r: np.ndarray,
        b: np.ndarray,
        _: None,
        h: np.ndarray,
        c: np.ndarray,
        **attributes: Any,
    ) -> tuple[np.ndarray, ...]:
        history = []
        for x in xs:
            gates = x @ w[0].T + h @ r[0].T + b.reshape(2, -1).sum(0)
            i, o, f = np.split(1 / (1 + np.exp(-gates)), 4, -1)[:3]
            c = f * c + i * np.tanh(np.split(gates, 4, -1)[3])
            history.append(h := o * np.tanh(c))
        return np.stack(history), h, c


def evaluate(model: onnx.ModelProto, feeds: Tensors) -> Tensors:
    outputs = ReferenceEvaluator(model, new_ops=[QLinearConv, LSTM]).run(None, feeds)
    return {value.name: np.asarray(y) for value, y in zip(model.graph.output, outputs, strict=True)}


def as_array(tensor: Any) -> np.ndarray:
    """Like np.asarray, which refuses PyTorch's bfloat16."""
    if str(tensor.dtype) == "torch.bfloat16":
        return tensor.float().numpy().astype(ml_dtypes.bfloat16)
    return np.asarray(tensor)


def load(path: str) -> Tensors:
    """Reads expected outputs. A .npz holds bfloat16 as untyped bytes."""
    return {
        name: x.view(ml_dtypes.bfloat16) if x.dtype.kind == "V" else x
        for name, x in np.load(path).items()
    }


def mismatch(results: Tensors, expected: Tensors) -> str | None:
    """Says how the named results differ from the expected ones; None if they agree."""
    expected = dict(expected)
    slack = expected.pop(SLACK, 0)
    if results.keys() != expected.keys():
        return f"outputs {list(results)}, not {list(expected)}"
    for name, want in expected.items():
        got = as_array(results[name])
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return f"{name} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
        wide = want.astype(np.float64)
        error = np.abs(got - wide)
        if tolerance := TOLERANCES.get(want.dtype.name):
            bad = ~(error <= slack + tolerance * (np.abs(wide) + np.sqrt(np.mean(wide**2))))
        elif want.dtype in (np.int8, np.uint8) and np.mean(error > 0) <= 0.01:
            bad = error > 1  # requantization may round a few near-ties the other way
        else:
            bad = got != want
        if bad.any():
            return f"{name}: {bad.sum()} of {bad.size} elements differ, by up to {error.max():.3g}"
    return None
