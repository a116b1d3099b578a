"""Translates the workloads' ONNX graphs (only the operator forms they use) to Halide pipelines.

Each operator is a Func or a few, and an autoscheduler does the rest. Shapes are compiled in, and
weights are laid out beforehand so that products run along their output's innermost axis.
"""

import functools
import math
import operator
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import halide as hl
import numpy as np
import onnx
import translate
from onnx_graph import Shape, signature
from timing import execute

SUFFIX = ".so"
ROOT = Path(hl.__file__).parent
TYPES = dict(float32=hl.Float(32), uint8=hl.UInt(8), int8=hl.Int(8), int64=hl.Int(64))
CHANNELS_LAST = (0, 2, 3, 1)
TARGET = hl.get_host_target().with_feature(hl.TargetFeature.NoBoundsQuery)
# With its default beam, Adams2019 takes a minute on one convolution. It gets what fits this time.
DEFAULT_BEAM, SEARCH_SECONDS = 32, 10

Index = Sequence[Any]  # an Expr or an integer for each axis
Operand = Any  # a Tensor, an array or a number


@dataclass
class Tensor:
    shape: Shape
    at: Callable[[Index], hl.Expr]
    order: Shape = ()  # the axes in memory, outermost first, if not row-major


def axes_of(shape: Shape, order: Shape = ()) -> list[int]:
    """The axes that are Halide's dimensions: innermost first, and without those of size 1."""
    return [axis for axis in reversed(order or range(len(shape))) if shape[axis] > 1]


def expr(x: Any) -> hl.Expr:
    return x if isinstance(x, hl.Expr) else hl.Expr(x)


def view(source: Any, shape: Shape, order: Shape = ()) -> Tensor:
    return Tensor(shape, lambda i: expr(source[[expr(i[a]) for a in axes_of(shape, order)]]), order)


def dense(shape: Shape) -> list[tuple[int, int]]:
    """The extent and the stride of each dimension of a row-major buffer."""
    return [(shape[axis], math.prod(shape[axis + 1 :])) for axis in axes_of(shape)]


def constrain(buffer: Any, shape: Shape) -> None:
    buffer.set_host_alignment(64)
    for number, (extent, stride) in enumerate(dense(shape)):
        buffer.dim(number).set_bounds(0, extent).set_stride(stride).set_estimate(0, extent)


def broadcast(x: Tensor, index: Index) -> hl.Expr:
    return x.at(index[len(index) - len(x.shape) :])


def replaced(index: Index, axis: int, value: Any) -> list[Any]:
    result = list(index)
    result[axis] = value
    return result


def transpose(x: Tensor, perm: list[int]) -> Tensor:
    shape = tuple(x.shape[axis] for axis in perm)
    return Tensor(shape, lambda i: x.at([i[axis] for axis in np.argsort(perm)]))


def reshape(x: Tensor, sizes: Sequence[int]) -> Tensor:
    shape = np.broadcast_to(0, x.shape).reshape(sizes).shape

    def at(index: Index) -> hl.Expr:
        # Each old axis takes only the new ones that overlap it, which keeps indices simple.
        old = []
        for axis, size in enumerate(x.shape):
            low = math.prod(x.shape[axis + 1 :])
            parts = [
                (index[a], extent, stride)
                for a, (extent, stride) in zip(axes_of(shape), dense(shape), strict=True)
                if stride < low * size and (extent * stride > low or low % (extent * stride))
            ]
            position = sum((i * stride for i, _, stride in parts), hl.Expr(0)) // low
            wraps = any(extent * stride > low * size for _, extent, stride in parts)
            old.append(position % size if wraps else position)
        return x.at(old)

    return Tensor(shape, at)


def cut(x: Tensor, starts: list[int], ends: list[int], axes: list[int]) -> Tensor:
    [start], [end], [axis] = starts, ends, axes
    shape = tuple(replaced(x.shape, axis, end - start))
    return Tensor(shape, lambda i: x.at(replaced(i, axis, i[axis] + start)), x.order)


def repeat_edges(x: Tensor) -> Tensor:
    def at(index: Index) -> hl.Expr:
        pairs = zip(index, x.shape, strict=True)
        return x.at([hl.clamp(hl.likely(expr(i)), 0, size - 1) for i, size in pairs])

    return Tensor(x.shape, at)


def sigmoid(x: hl.Expr) -> hl.Expr:
    return 1 / (1 + hl.exp(-x))


def tanh(x: hl.Expr) -> hl.Expr:
    """hl.tanh calls the C library for each lane."""
    return 2 * sigmoid(2 * x) - 1


class Translation:
    """A model as a pipeline, which takes the model's inputs and then `weights`.

    If `clamped`, inputs repeat their edges, so that a schedule may compute more than is needed.
    """

    def __init__(self, model: onnx.ModelProto, clamped: bool = False) -> None:
        self.parameters: list[hl.ImageParam] = []
        self.weights: list[np.ndarray] = []
        self.funcs = 0
        inputs = [self.parameter(*signature(value)) for value in model.graph.input]
        if clamped:
            inputs = [self.stage(repeat_edges(x)) for x in inputs]
        results = translate.interpret(model, self.operators(), lambda _, x: x, inputs)
        self.pipeline = hl.Pipeline([self.output(y) for y in results])

    def parameter(self, shape: Shape, dtype: np.dtype) -> Tensor:
        name = f"p{len(self.parameters)}"
        self.parameters.append(hl.ImageParam(TYPES[dtype.name], len(axes_of(shape)), name))
        constrain(self.parameters[-1], shape)
        return view(self.parameters[-1], shape)

    def lift(self, x: Operand) -> Tensor:
        if isinstance(x, np.ndarray):
            self.weights.append(x)
            return self.parameter(x.shape, x.dtype)
        if isinstance(x, Tensor):
            return x
        return Tensor((), lambda _: hl.Expr(x if isinstance(x, int) else float(np.float32(x))))

    def func(self, shape: Shape, order: Shape = ()) -> tuple[hl.Func, list[hl.Var], list[Any]]:
        """A new Func, its variables, and the index that they make."""
        self.funcs += 1
        index = [hl.Var(f"i{axis}") if size > 1 else 0 for axis, size in enumerate(shape)]
        return hl.Func(f"f{self.funcs}"), [index[a] for a in axes_of(shape, order)], index

    def stage(self, x: Tensor) -> Tensor:
        f, variables, index = self.func(x.shape, x.order)
        f[variables] = x.at(index)
        return view(f, x.shape, x.order)

    def output(self, y: Tensor) -> hl.Func:
        f, variables, index = self.func(y.shape)
        f[variables] = y.at(index)
        f.set_estimates([(0, extent) for extent, _ in dense(y.shape)])
        constrain(f.output_buffer(), y.shape)
        return f

    def map(self, function: Callable[..., hl.Expr], *operands: Operand) -> Tensor:
        xs = [self.lift(x) for x in operands]
        shape = np.broadcast_shapes(*(x.shape for x in xs))
        order = next((x.order for x in xs if len(x.order) == len(shape)), ())
        return self.stage(Tensor(shape, lambda i: function(*(broadcast(x, i) for x in xs)), order))

    def fold(
        self,
        shape: Shape,
        extents: Shape,
        term: Callable[[Index, Index], hl.Expr],
        order: Shape = (),
        maximum: bool = False,
    ) -> Tensor:
        """The sum or the maximum of term(index, k) for k within the extents."""
        f, variables, index = self.func(shape, order)
        axes = axes_of(extents)
        r = hl.RDom([(0, extents[axis]) for axis in axes])
        value = term(index, [r[axes.index(a)] if a in axes else 0 for a in range(len(extents))])
        f[variables] = value.type().min() if maximum else hl.cast(value.type(), 0)
        f[variables] = hl.max(f[variables], value) if maximum else f[variables] + value
        return view(f, shape, order)

    def reduce(self, x: Tensor, axes: list[int], keepdims: int = 1, **options: bool) -> Tensor:
        axes = [axis % len(x.shape) for axis in axes]
        shape = tuple(1 if a in axes else size for a, size in enumerate(x.shape))
        y = self.fold(
            shape,
            tuple(size if a in axes else 1 for a, size in enumerate(x.shape)),
            lambda i, k: x.at([(k if a in axes else i)[a] for a in range(len(shape))]),
            x.order,
            **options,
        )
        return y if keepdims else reshape(y, [n for a, n in enumerate(shape) if a not in axes])

    def mean(self, x: Tensor, axes: list[int], keepdims: int = 1) -> Tensor:
        count = math.prod(x.shape[axis] for axis in axes)
        return self.map(operator.mul, self.reduce(x, axes, keepdims), 1 / count)

    def softmax(self, x: Tensor, axis: int, log: bool = False) -> Tensor:
        shifted = self.map(operator.sub, x, self.reduce(x, [axis], maximum=True))
        total = self.reduce(e := self.map(hl.exp, shifted), [axis])
        if log:
            return self.map(operator.sub, shifted, self.map(hl.log, total))
        return self.map(operator.mul, e, self.map(lambda t: 1 / t, total))

    def layer_norm(self, x: Tensor, w: Operand, b: Operand, axis: int, epsilon: float) -> Tensor:
        centred = self.map(operator.sub, x, self.mean(x, [axis]))
        variance = self.mean(self.map(lambda d: d * d, centred), [axis])
        scale = self.map(lambda v, e: 1 / hl.sqrt(v + e), variance, epsilon)
        return self.map(lambda d, s, w, b: d * s * w + b, centred, scale, w, b)

    def argmin(self, x: Tensor, axis: int, keepdims: int) -> Tensor:
        shape = tuple(replaced(x.shape, axis, 1))
        f, variables, index = self.func(shape)
        r = hl.RDom([(0, x.shape[axis])])
        value = x.at(replaced(index, axis, r.x))
        f[variables] = (value.type().max(), hl.i32(0))
        least, position = f[variables][0], f[variables][1]
        f[variables] = (hl.min(least, value), hl.select(value < least, r.x, position))
        y = Tensor(shape, lambda i: hl.i64(f[[expr(i[a]) for a in axes_of(shape)]][1]))
        return y if keepdims else reshape(y, shape[:axis] + shape[axis + 1 :])

    def matmul(self, a: Tensor, b: Operand, product: Callable[..., Any] = operator.mul) -> Tensor:
        b = self.stage(b) if isinstance(b, Tensor) else self.lift(b)  # a stage may be repacked
        return self.fold(
            (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]),
            a.shape[-1:],
            lambda i, k: product(broadcast(a, [*i[:-1], *k]), broadcast(b, [*i[:-2], *k, i[-1]])),
        )

    def windows(
        self, x: Tensor, kernel: Sequence[int], strides: list[int], pads: list[int], fill: Any
    ) -> tuple[Shape, Callable[[Index, Any, Index], hl.Expr]]:
        """The result's height and width, and the element at (index, channel, tap)."""
        source, sides, value = x, x.shape[2:], self.lift(fill).at([])

        def padded(i: Index) -> hl.Expr:
            inner = [hl.clamp(hl.likely(i[2 + a] - pads[a]), 0, sides[a] - 1) for a in (0, 1)]
            outside = [(i[2 + a] < pads[a]) | (i[2 + a] >= pads[a] + sides[a]) for a in (0, 1)]
            element = source.at([*i[:2], *inner])
            return hl.select(outside[0] | outside[1], hl.cast(element.type(), value), element)

        if any(pads):
            shape = (*x.shape[:2], *(sides[a] + pads[a] + pads[2 + a] for a in (0, 1)))
            x = self.stage(Tensor(shape, padded, x.order))
        return (
            tuple((x.shape[2 + a] - kernel[a]) // strides[a] + 1 for a in (0, 1)),
            lambda i, c, k: x.at([i[0], c, *(i[2 + a] * strides[a] + k[a] for a in (0, 1))]),
        )

    def conv(
        self,
        x: Tensor,
        w: np.ndarray,
        b: Operand = None,
        *,
        kernel_shape: list[int],
        strides: list[int],
        pads: list[int],
        group: int,
        product: Callable[..., Any] = operator.mul,
        fill: int = 0,
    ) -> Tensor:
        """One group, or one for each channel."""
        sides, element = self.windows(x, kernel_shape, strides, pads, fill)
        taps = self.lift(w.transpose(2, 3, 1, 0))
        y = self.fold(
            (x.shape[0], len(w), *sides),
            taps.shape[:3],
            lambda i, k: product(element(i, k[2] if group == 1 else i[1], k), taps.at([*k, i[1]])),
            CHANNELS_LAST if group == 1 else x.order,
        )
        return y if b is None else self.map(operator.add, y, b.reshape(-1, 1, 1))

    def max_pool(
        self, x: Tensor, kernel_shape: list[int], strides: list[int], pads: list[int]
    ) -> Tensor:
        sides, element = self.windows(x, kernel_shape, strides, pads, np.finfo(np.float32).min)
        shape, kernel = (*x.shape[:2], *sides), tuple(kernel_shape)
        return self.fold(shape, kernel, lambda i, k: element(i, i[1], k), x.order, maximum=True)

    def quantized(self, x: Tensor, *operands: Any, **attributes: Any) -> Tensor:
        """A convolution if it has attributes, or else a matrix product."""
        x_scale, x_zero, w, w_scale, _, y_scale, y_zero = operands

        def product(a: hl.Expr, b: hl.Expr) -> hl.Expr:
            return hl.i32(hl.i16(a) - x_zero) * hl.i32(b)

        return self.map(
            lambda y, scale: hl.u8(hl.clamp(hl.i32(hl.round(y * scale)) + y_zero, 0, 255)),
            self.conv(x, w, product=product, fill=x_zero, **attributes)
            if attributes
            else self.matmul(x, w, product),
            x_scale * w_scale / y_scale,
        )

    def lstm(self, x: Tensor, *operands: Any, hidden_size: int) -> tuple[Tensor | None, ...]:
        """One step."""
        w, r, b, _, h, c = operands
        products = self.matmul(x, w[0].T), self.matmul(h, r[0].T)
        gates = self.map(lambda p, q, b: p + q + b, *products, b.reshape(2, -1).sum(0))
        i, o, f, g = (cut(gates, [n * hidden_size], [(n + 1) * hidden_size], [2]) for n in range(4))
        c = self.map(lambda f, c, i, g: sigmoid(f) * c + sigmoid(i) * tanh(g), f, c, i, g)
        return None, self.map(lambda o, c: sigmoid(o) * tanh(c), o, c), c

    def concat(self, a: Tensor, b: Tensor, axis: int) -> Tensor:
        size = a.shape[axis]

        def at(i: Index) -> hl.Expr:
            first = a.at(replaced(i, axis, hl.min(hl.likely(i[axis]), size - 1)))
            second = b.at(replaced(i, axis, hl.max(i[axis] - size, 0)))
            return hl.select(i[axis] < size, first, second)

        return self.stage(Tensor(tuple(replaced(a.shape, axis, size + b.shape[axis])), at))

    def gather_elements(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        def at(i: Index) -> hl.Expr:
            return x.at(replaced(i, axis, hl.clamp(hl.i32(indices.at(i)), 0, x.shape[axis] - 1)))

        return self.stage(Tensor(indices.shape, at))

    def operators(self) -> translate.Operators:
        elementwise: translate.Operators = dict(
            Add=operator.add,
            Sub=operator.sub,
            Mul=operator.mul,
            Div=operator.truediv,
            Neg=operator.neg,
            Relu=lambda x: hl.max(x, 0),
            Clip=hl.clamp,
            Tanh=tanh,
            Sigmoid=sigmoid,
            Elu=lambda x: hl.select(x < 0, hl.exp(x) - 1, x),
            Gelu=lambda x: x * (1 + hl.erf(x * float(np.float32(0.5**0.5)))) / 2,
            Exp=hl.exp,
            Sqrt=hl.sqrt,
        )
        return {op: functools.partial(self.map, f) for op, f in elementwise.items()} | dict(
            Pow=lambda x, n: self.map(lambda v: hl.pow(v, int(n) if n % 1 == 0 else n), x),
            ReduceSum=self.reduce,
            ReduceMean=self.mean,
            GlobalAveragePool=lambda x: self.mean(x, [2, 3]),
            ArgMin=self.argmin,
            Softmax=self.softmax,
            LogSoftmax=functools.partial(self.softmax, log=True),
            LayerNormalization=self.layer_norm,
            MatMul=self.matmul,
            Gemm=lambda x, w, b, transB: self.map(operator.add, self.matmul(x, w.T), b),
            Conv=self.conv,
            MaxPool=self.max_pool,
            QLinearMatMul=self.quantized,
            QLinearConv=self.quantized,
            LSTM=self.lstm,
            Transpose=transpose,
            Reshape=reshape,
            Flatten=lambda x: reshape(x, [x.shape[0], -1]),
            Unsqueeze=lambda x, axes: reshape(x, np.insert(x.shape, axes, 1).tolist()),
            Slice=cut,
            Concat=self.concat,
            GatherElements=self.gather_elements,
            OneHot=lambda x, depth, _: Tensor(
                (*x.shape, depth), lambda i: hl.f32(hl.i32(x.at(i[:-1])) == i[-1])
            ),
        )


def entry_source(buffers: list[tuple[Shape, np.dtype]]) -> str:
    """A function with kiln's signature that calls the pipeline on buffers of these types."""
    lines = []
    for number, (shape, dtype) in enumerate(buffers):
        dims = "".join(f"{{0, {extent}, {stride}}}, " for extent, stride in dense(shape))
        code = dict(f="float", i="int", u="uint")[dtype.kind]
        lines += [
            f"  static halide_dimension_t d{number}[] = {{{dims}{{}}}};",
            f"  halide_buffer_t b{number} = {{0, nullptr, (uint8_t*)buffers[{number}], 0, "
            f"{{halide_type_{code}, {8 * dtype.itemsize}}}, {len(dense(shape))}, d{number}}};",
        ]
    arguments = ", ".join(f"&b{number}" for number in range(len(buffers)))
    return "\n".join(
        [
            '#include "HalideRuntime.h"\n#include "pipeline.h"',
            "// Halide's own handler aborts. The call's status tells of the error.",
            "static auto handler = halide_set_error_handler([](void*, const char*) {});",
            'extern "C" int entry(void* const* buffers, void*, const void*) {',
            *lines,
            f"  return pipeline({arguments});\n}}",
        ]
    )


def scheduled(model: onnx.ModelProto, scheduler: str, threads: int, clamped: bool) -> Translation:
    hl.load_plugin(str(ROOT / "lib64" / f"libautoschedule_{scheduler.lower()}.so"))

    def search(**options: str) -> Translation:
        translation = Translation(model, clamped)
        parameters = hl.AutoschedulerParams(scheduler, options | dict(parallelism=str(threads)))
        translation.pipeline.apply_autoscheduler(TARGET, parameters)
        return translation

    if scheduler != "Adams2019":
        return search()
    # A beam search makes five passes, each about as long as a greedy one times the beam's width.
    start, greedy = time.process_time(), search(beam_size="1")
    width = min(DEFAULT_BEAM, int(SEARCH_SECONDS / (5 * (time.process_time() - start))))
    return search(beam_size=str(width)) if width > 1 else greedy


def write(path: str, scheduler: str, threads: int, clamped: bool, library: Path) -> None:
    """Writes a library whose `entry` takes the inputs, Translation's weights and the outputs."""
    model = onnx.load(path)
    translation = scheduled(model, scheduler, threads, clamped)
    buffers = [signature(value) for value in model.graph.input]
    buffers += [(w.shape, w.dtype) for w in translation.weights]
    buffers += [signature(value) for value in model.graph.output]
    with tempfile.TemporaryDirectory() as directory:
        stem = f"{directory}/pipeline"
        translation.pipeline.compile_to_file(stem, translation.parameters, "pipeline", TARGET)
        flags = ["-O2", "-shared", "-fPIC", "-pthread", f"-I{directory}", f"-I{ROOT / 'include'}"]
        execute(
            "g++", *flags, f"{stem}.o", "-xc++", "-", "-o", library, input=entry_source(buffers)
        )
