"""kiln's rules. docs/rule.md is checked against the docstrings here."""

load("//rules/private:commands.bzl", "kernel_bench", "kernel_test", "kernel_tune")
load("//rules/private:library.bzl", "kernel_library")

# Attributes that every rule has, and that a library hands on to its companions.
_INHERITED = ["compatible_with", "exec_compatible_with", "exec_properties", "testonly", "visibility"]

def tensor_kernel_library(
        name,
        srcs,
        additional_inputs = [],
        weights = [],
        params = {},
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
        **kwargs):
    """Compiles specs and ONNX models into a C++ library with the header `<name>.h`.

    Args:
      name: Names the library, its header and, by default, its namespace.
      srcs: `.kiln` specs and `.onnx` models.
      additional_inputs: Files that the sources refer to, such as a model's external data.
      weights: `.safetensors` and `.npy` files, whose tensors bind constants by name.
      params: Values of spec params and ONNX symbolic sizes: `"256"` is fixed, `"<=256"` is known only at run time.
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
      **kwargs: Common attributes, such as `visibility` and `tags`.
    """
    kernel_library(
        name = name,
        srcs = srcs,
        additional_inputs = additional_inputs,
        weights = weights,
        params = params,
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
    kernel_tune(name = name + ".tune", tags = manual, **common)
