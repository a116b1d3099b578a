"""The peers that run whole models and are called from Python."""

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import translate
from contender import PREFIX, Contender, Variants, library, package_version
from onnx import helper
from onnx_graph import Tensors, signature
from timing import aligned
from workloads import ADAM


class PythonCall:
    def __init__(self, call: Callable[[], Any], outputs: list[np.ndarray] | None = None) -> None:
        self.call, self.outputs = call, outputs

    def loop(self, calls: int) -> float:
        call, start = self.call, time.perf_counter()
        for _ in range(calls):
            call()
        return time.perf_counter() - start

    def results(self, poison: int) -> Sequence[np.ndarray]:
        returned = self.call()
        return returned if self.outputs is None else self.outputs


class Ort(Contender):
    def start(self) -> str:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        onnxruntime.set_default_logger_severity(3)
        onnxruntime.set_global_thread_pool_sizes(self.threads, 1)
        self.ort = onnxruntime
        return onnxruntime.__version__

    def variants(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> Variants:
        shapes = {v.name: signature(v)[0] for v in [*model.graph.input, *model.graph.value_info]}

        # Heads are the batch, so that nothing is transposed.
        def multi_head(qkv: list[str], y: str, scale: float, causal: bool) -> list[onnx.NodeProto]:
            node, shape = helper.make_node, shapes[qkv[0]]
            return [
                node("Constant", [], [y + "3d"], value_ints=[-1, *shape[2:]]),
                node("Constant", [], [y + "4d"], value_ints=shape),
                *(node("Reshape", [x, y + "3d"], [x + "'"]) for x in qkv),
                node(
                    "MultiHeadAttention",
                    [x + "'" for x in qkv],
                    [y + "'"],
                    num_heads=1,
                    domain="com.microsoft",
                    scale=scale,
                    unidirectional=int(causal),
                ),
                node("Reshape", [y + "'", y + "4d"], [y]),
            ]

        if model.graph.node:
            yield "graph", lambda: self.session(model, feeds)
        if standard := translate.fuse_attention(model):
            standard.opset_import[0].version = 23
            yield "Attention", lambda: self.session(standard, feeds)
        if contrib := translate.fuse_attention(model, multi_head):
            contrib.opset_import.append(helper.make_opsetid("com.microsoft", 1))
            yield "MultiHeadAttention", lambda: self.session(contrib, feeds)

    def session(self, model: onnx.ModelProto, feeds: Tensors) -> PythonCall:
        options = self.ort.SessionOptions()
        options.graph_optimization_level = self.ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.use_per_session_threads = (
            False  # or the previous model's pool would still be spinning
        )
        session = self.ort.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        binding, wrap = session.io_binding(), self.ort.OrtValue.ortvalue_from_numpy
        outputs = [aligned(np.zeros(*signature(value))) for value in model.graph.output]
        for name, x in feeds.items():
            binding.bind_ortvalue_input(name, wrap(x))
        for value, y in zip(model.graph.output, outputs, strict=True):
            binding.bind_output(value.name, "cpu", 0, y.dtype.type, y.shape, y.ctypes.data)
        return PythonCall(functools.partial(session.run_with_iobinding, binding), outputs)


class OpenVino(Contender):
    """Through the C API, which sends no telemetry. Data lives in the request's own tensors."""

    def start(self) -> str:
        self.c = ctypes.CDLL(str(library("libopenvino_c")))
        self.c.ov_get_last_err_msg.restype = ctypes.c_char_p
        self.core = self.get("core_create")
        return package_version("libopenvino")

    def get(
        self, function: str, *arguments: object, trailing: Sequence[bytes] = ()
    ) -> ctypes.c_void_p:
        result = ctypes.c_void_p()
        if self.c[f"ov_{function}"](*arguments, ctypes.byref(result), *trailing):
            raise RuntimeError(self.c.ov_get_last_err_msg().decode())
        return result

    def variants(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> Variants:
        yield "latency", lambda: self.request(model, path, feeds)

    def request(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> PythonCall:
        options = (
            (
                f"INFERENCE_PRECISION_HINT f32 PERFORMANCE_HINT LATENCY NUM_STREAMS 1 "
                f"INFERENCE_NUM_THREADS {self.threads}"
            )
            .encode()
            .split()
        )
        compiled = self.get(
            "core_compile_model_from_file",
            self.core,
            path.encode(),
            b"CPU",
            ctypes.c_size_t(len(options)),
            trailing=options,
        )
        request = self.get("compiled_model_create_infer_request", compiled)

        def view(value: onnx.ValueInfoProto) -> np.ndarray:
            tensor = self.get("infer_request_get_tensor", request, value.name.encode())
            like = np.empty(*signature(value))
            data = self.get("tensor_data", tensor)
            memory = ctypes.cast(data, ctypes.POINTER(ctypes.c_char * like.nbytes)).contents
            return np.frombuffer(memoryview(memory), like.dtype).reshape(like.shape)

        for value in model.graph.input:
            view(value)[...] = feeds[value.name]
        infer = functools.partial(self.c.ov_infer_request_infer, request)
        return PythonCall(infer, [view(value) for value in model.graph.output])


class Torch(Contender):
    """Eager operators, replayed from a frozen trace so that no Python runs between them."""

    def start(self) -> str:
        import torch

        torch.set_num_threads(self.threads)
        torch.set_grad_enabled(False)
        self.torch = torch
        return torch.__version__

    def variants(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> Variants:
        import width

        jit, ops = self.torch.jit, {node.op_type for node in model.graph.node}
        xs = tuple(map(width.as_tensor, feeds.values()))

        if (row := width.row_of(model)) == "":
            return
        case = width.rows()[row][1]() if row else None

        def traced(finish: Callable[[Any], Any], **options: bool) -> PythonCall:
            module = (
                width.Forward(case.function, **options)
                if case
                else translate.torch_module(model, **options)
            )
            module = finish(jit.trace(module, xs, check_trace=False))
            return PythonCall(functools.partial(module.forward, *xs))

        if case and case.gradient:
            step = functools.partial(width.with_gradients, width.Forward(case.function), *xs)
            yield "autograd", lambda: PythonCall(step)
            return
        if not case and (twin := translate.torch_twin(model, ADAM)):
            yield "operator", lambda: PythonCall(functools.partial(twin, *xs))
        if not any(op.startswith("QLinear") for op in ops):
            yield "frozen", lambda: traced(jit.freeze)
        if ops & {"Conv", "Gemm"}:
            yield "mkldnn", lambda: traced(jit.optimize_for_inference)
        if "Conv" in ops and xs[0].dim() == 4:
            yield "channels_last", lambda: traced(jit.freeze, channels_last=True)


class Inductor(Torch):
    """torch.compile."""

    def start(self) -> str:
        version = super().start()
        from torch._inductor import config

        # conda-forge keeps SLEEF outside libtorch. Inductor's vector probe then fails to load,
        # and it silently emits scalar code.
        for sleef in PREFIX.glob("lib/libsleef.so"):
            ctypes.CDLL(str(sleef), ctypes.RTLD_GLOBAL)
        config.cpp.vec_isa_ok = True
        config.freezing = True  # as an option of torch.compile it comes too late for the tracer
        config.cpp.enable_floating_point_contract_flag = "fast"
        return version

    def variants(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> Variants:
        ops = {node.op_type for node in model.graph.node}
        xs = tuple(map(self.torch.from_numpy, feeds.values()))

        def compiled(**options: bool) -> PythonCall:
            function = self.torch.compile(
                translate.torch_module(model).forward,
                fullgraph=True,
                dynamic=False,
                options=dict(cpp_wrapper=True, **options),
            )
            return PythonCall(functools.partial(function, *xs))

        if not any(op.startswith("QLinear") for op in ops):
            yield "default", compiled
        if self.settings["autotune"] and ops & {"Gemm", "MatMul", "LSTM"}:
            yield "max_autotune", lambda: compiled(max_autotune=True)


class AotInductor(Inductor):
    """The same compiler ahead of time, which has less overhead than torch.compile."""

    def variants(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> Variants:
        def build() -> PythonCall:
            inductor, xs = self.torch._inductor, [self.torch.from_numpy(x) for x in feeds.values()]
            package = inductor.aoti_compile_and_package(
                self.torch.export.export(translate.torch_module(model), tuple(xs)),
                package_path=f"{self.directory()}/model.pt2",
            )
            loader = inductor.aoti_load_package(package, run_single_threaded=True).loader
            return PythonCall(functools.partial(loader.run, xs))

        if not any(node.op_type.startswith("QLinear") for node in model.graph.node):
            yield "default", build


class Jax(Contender):
    """XLA sizes its thread pool by the cores that the process is pinned to."""

    def start(self) -> str:
        import jax

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self.jax = jax
        return jax.__version__

    def variants(self, model: onnx.ModelProto, path: str, feeds: Tensors) -> Variants:
        def build() -> PythonCall:
            function = self.jax.jit(translate.jax_function(model))
            xs = [self.jax.device_put(x) for x in feeds.values()]

            def call() -> Sequence[Any]:
                outputs = function(*xs)
                for y in outputs:
                    y.block_until_ready()
                return outputs

            return PythonCall(call)

        yield "jit", build
