"""Compiles ONNX models with IREE, and calls them."""

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from frameworks import PythonCall
from iree import runtime
from onnx_graph import Tensors, signature

SUFFIX = ".vmfb"
FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-llvmcpu-use-fast-min-max-ops",
]


def write(path: str, flags: list[str], module: Path) -> None:
    from iree.compiler.tools import compile_file
    from iree.compiler.tools.import_onnx import __main__ as importer

    with tempfile.NamedTemporaryFile(suffix=".mlir") as source:
        importer.main(importer.parse_arguments([path, "-o", source.name]))
        compile_file(source.name, output_file=str(module), extra_args=FLAGS + flags)


@functools.cache
def device(threads: int) -> runtime.HalDevice:
    runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    return runtime.get_device("local-sync" if threads == 1 else "local-task")


class Call(PythonCall):
    """Goes straight to the virtual machine, with arguments that are already on the device."""

    def __init__(self, path: Path, graph: onnx.GraphProto, feeds: Tensors, threads: int) -> None:
        self.device, instance = device(threads), runtime.VmInstance()
        module = runtime.VmModule.mmap(instance, str(path))
        hal = runtime.create_hal_module(instance, self.device)
        context = runtime.VmContext(instance, [hal, module])
        function, arguments = module.lookup_function(graph.name), runtime.VmVariantList(len(feeds))
        for x in feeds.values():
            arguments.push_ref(runtime.asdevicearray(self.device, x)._buffer_view)

        def call() -> runtime.VmVariantList:
            context.invoke(function, arguments, results := runtime.VmVariantList(1))
            return results

        super().__init__(call)
        self.types = [signature(value)[1] for value in graph.output]  # IREE's integers have no sign

    def results(self, poison: int) -> Sequence[np.ndarray]:
        ys = self.call()
        views = (ys.get_as_object(i, runtime.HalBufferView) for i in range(len(ys)))
        return [
            runtime.DeviceArray(self.device, view).to_host().view(dtype).copy()
            for view, dtype in zip(views, self.types, strict=True)
        ]
