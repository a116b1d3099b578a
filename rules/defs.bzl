"""kiln's rules. docs/rule.md is checked against the docstrings here."""

load("//rules/private:commands.bzl", "kernel_bench", "kernel_pack", "kernel_report", "kernel_test", "kernel_tune")
load("//rules/private:library.bzl", "kernel_library", "kernel_weights")

# Attributes that every rule has, and that a library hands on to its companions.
_INHERITED = ["compatible_with", "exec_compatible_with", "exec_properties", "testonly", "visibility"]

def tensor_kernel_library(
        name,
        srcs,
        additional_inputs = [],
        weights = [],
        weights_mode = "embedded",
        params = {},
        onnx_names = {},
        onnx_inputs = {},
        onnx_outputs = {},
        onnx_inouts = {},
        databases = [],
        schedules = [],
        require_records = False,
        task_filter = "default",
        deps = [],
        namespace = "",
        c_prefix = "",
        cpu = True,
        cpu_targets = [],
        max_threads = 0,
        cuda_archs = [],
        test = True,
        test_inputs = [],
        test_sizes = {},
        tune_shards = 0,
        tune_args = [],
        tune_exec_properties = {},
        **kwargs):
    """Compiles specs and ONNX models into a C++ library with the header `<name>.h`.

    Args:
      name: Names the library, its header and, by default, its namespace.
      srcs: `.kiln` specs and `.onnx` models.
      additional_inputs: Files that the sources refer to: what specs import, and a model's external data.
      weights: `.safetensors`, `.npy` and `.onnx` files, whose tensors bind constants and override initializers by name.
      weights_mode: `"external"` writes the weights to `<name>.weights`, which is loaded at run time, instead of the object.
      params: Values of spec params and ONNX symbolic sizes: `"256"` is fixed, and `"<=256"` or `"<=256 min 1 typical 16, 77"` is known only at run time.
      onnx_names: For a model in `srcs`, by file name: the name of its function.
      onnx_inputs: Likewise, a list of tensors that it takes instead of computing them.
      onnx_outputs: Likewise, a list of tensors that it gives instead of its outputs.
      onnx_inouts: Likewise, a dict from inputs to outputs. Each pair becomes one `inout` argument.
      databases: Tuning records, in one `<target>.jsonl` for each target.
      schedules: `.schedule` files with fixed schedules and custom rules.
      require_records: Fail if a task has no record, for any target that has a database.
      task_filter: `"allow_extern"` lets a record or a fixed schedule replace an extern that has a body.
      deps: C++ libraries that define the externs.
      namespace: The C++ namespace, such as `a::b`. Empty means the name.
      c_prefix: Fixes the C symbols as `<c_prefix>_<function>`. Otherwise they are unique to the label.
      cpu: `False` leaves out the CPU code.
      cpu_targets: The CPU variants to build. Empty means the platform's defaults. Those of another architecture than the target platform's are ignored.
      max_threads: The most threads that a call uses. Each needs scratch memory in the workspace. 0 leaves the generator's default.
      cuda_archs: GPU architectures, such as `sm_80`. The CUDA tools are fetched only if there is one.
      test: `False` leaves out `<name>.test`.
      test_inputs: `.safetensors` and `.npy` files, whose tensors replace the random inputs of the same names in `.test` and `.bench`.
      test_sizes: Values of run-time sizes in `.test` and `.bench`.
      tune_shards: If positive, `.tune` searches in this many build actions, which may run remotely, and then stores their records.
      tune_args: Flags of `kiln tune` for `.tune`, such as `--seconds=600`. Each shard gets them all.
      tune_exec_properties: `exec_properties` for the shards, which pick the workers that measure.
      **kwargs: Common attributes, such as `visibility` and `tags`.
    """
    external = weights_mode == "external"
    kernel_library(
        name = name,
        srcs = srcs,
        additional_inputs = additional_inputs,
        weights = weights,
        weights_mode = weights_mode,
        params = params,
        onnx_names = onnx_names,
        onnx_inputs = onnx_inputs,
        onnx_outputs = onnx_outputs,
        onnx_inouts = {model: ["=".join(pair) for pair in pairs.items()] for model, pairs in onnx_inouts.items()},
        databases = databases,
        schedules = schedules,
        require_records = require_records,
        task_filter = task_filter,
        deps = deps,
        namespace = namespace,
        c_prefix = c_prefix,
        cpu = cpu,
        cpu_targets = cpu_targets,
        max_threads = max_threads,
        cuda_archs = cuda_archs,
        header = name + ".h",
        manifest = name + ".json",
        object = name + ".o",
        weights_file = name + ".weights" if external else None,
        **kwargs
    )

    tags = kwargs.get("tags") or []
    manual = tags if "manual" in tags else tags + ["manual"]
    common = {key: kwargs[key] for key in _INHERITED if key in kwargs}
    common["library"] = name
    sample = {
        "inputs": test_inputs,
        "sizes": test_sizes,
        # These run the kernels inside the generator, so a cross-compiling build skips them.
        "target_compatible_with": [Label("@platforms//cpu:x86_64")],
    }
    if test:
        kernel_test(name = name + ".test", tags = tags, **(common | sample))
    kernel_bench(name = name + ".bench", tags = manual, **(common | sample))
    kernel_report(name = name + ".report", tags = manual, **(common | sample))
    workers = {"exec_properties": (kwargs.get("exec_properties") or {}) | tune_exec_properties}
    kernel_tune(name = name + ".tune", flags = tune_args, shards = tune_shards, tags = manual, **(common | workers))
    if external:
        kernel_pack(name = name + ".pack", tags = manual, **common)

def tensor_kernel_weights(name, library, weights, **kwargs):
    """Packs other weights for a library into `<name>.weights`, and compiles nothing.

    Args:
        name: Names the target and the file.
        library: A `tensor_kernel_library` with `weights_mode = "external"`.
        weights: The files that take the place of the library's `weights`.
        **kwargs: Common attributes, such as `visibility` and `tags`.
    """
    kernel_weights(name = name, library = library, weights = weights, out = name + ".weights", **kwargs)
