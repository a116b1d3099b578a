"""The rule behind tensor_kernel_library: runs the generator and provides CcInfo."""

load("@rules_cc//cc:defs.bzl", "CcInfo")
load("@rules_cc//cc:find_cc_toolchain.bzl", "use_cc_toolchain")
load(":cc.bzl", "cc_arguments", "cc_info", "link_externs")
load(":generator.bzl", "TOOLCHAIN_TYPE")
load(":targets.bzl", "PLATFORM_ATTRS", "resolve_targets")

KernelInfo = provider(
    "How to run the generator on a library's sources.",
    fields = {
        "databases": "list of File.",
        "externs": "list of File: a shared library of `deps`, if there are any.",
        "files": "depset of File: what `flags` names, and what that refers to, without weights.",
        "flags": "list of (prefix, string or File): those of every command, without targets, databases and weights.",
        "generator": "GeneratorInfo.",
        "targets": "struct: the result of resolve_targets.",
        "weights": "list of File.",
        "manifest": "File, if weights are external; else None.",
    },
)

_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

def flags(name, values):
    """Returns the flag `name` once for each of `values`, as KernelInfo holds flags."""
    return [("--{}=".format(name), value) for value in values]

def _is_identifier(text):
    return text and text[0] in _LETTERS and not text.lstrip(_LETTERS + "0123456789")

def _check(ctx):
    attr = ctx.attr
    if attr.namespace and not all([_is_identifier(part) for part in attr.namespace.split("::")]):
        fail("namespace `{}` is not C++ identifiers joined by `::`".format(attr.namespace))
    if attr.c_prefix and not _is_identifier(attr.c_prefix):
        fail("c_prefix `{}` is not a C identifier".format(attr.c_prefix))
    if attr.max_threads < 0:
        fail("max_threads is {}; it must be positive".format(attr.max_threads))
    if attr.require_records and not ctx.files.databases:
        fail("require_records needs databases; `bazel run {}.tune` writes them".format(_label(ctx)))
    for key, value in attr.params.items():
        # The generator checks what may follow a bound.
        number = value[2:].strip().partition(" ")[0] if value.startswith("<=") else value.strip()
        if not number.lstrip("-").isdigit():
            fail("params[\"{}\"] is `{}`; it must be like `256` or `<=256`".format(key, value))

def _label(ctx):
    """The label, spelt alike under Bzlmod and WORKSPACE if it is in the main repository."""
    repository = ctx.label.repo_name
    return "{}//{}:{}".format(repository and "@" + repository, ctx.label.package, ctx.label.name)

def _kernel_info(ctx, cc):
    attr = ctx.attr
    targets = resolve_targets(ctx)
    words = flags("import", [file for file in ctx.files.additional_inputs if file.extension in ["kiln", "onnx"]])
    words += [("", "--strict_imports")] + flags("weights_mode", [attr.weights_mode])
    words += flags("onnx_name", ["=".join(item) for item in attr.onnx_names.items()])
    for flag in ["onnx_input", "onnx_output", "onnx_inout"]:
        for model, values in getattr(attr, flag + "s").items():
            words += flags(flag, [model + "=" + value for value in values])
    words += [("", src) for src in ctx.files.srcs]
    words += flags("schedules", ctx.files.schedules)
    words += flags("param", ["{}={}".format(*item) for item in attr.params.items()])
    words += flags("task_filter", [attr.task_filter])
    if attr.max_threads:
        words += flags("max_threads", [str(attr.max_threads)])
    if targets.cuda:
        words += flags("ptxas", [ctx.file._ptxas]) + flags("fatbinary", [ctx.file._fatbinary])
    return KernelInfo(
        databases = ctx.files.databases,
        externs = [link_externs(ctx, cc)] if attr.deps else [],
        files = depset([value for _, value in words if type(value) == "File"] + ctx.files.additional_inputs),
        flags = words,
        generator = ctx.toolchains[TOOLCHAIN_TYPE].generator,
        manifest = ctx.outputs.manifest if ctx.outputs.weights_file else None,
        targets = targets,
        weights = ctx.files.weights,
    )

def command_action(ctx, kernel, command, targets, extra, databases = None):
    """Describes an action that runs the generator.

    Args:
      ctx: the context of a rule that uses the generator's toolchain.
      kernel: KernelInfo.
      command: such as "compile".
      targets: the names for `--target`.
      extra: more flags, as KernelInfo holds them.
      databases: files to use in place of the library's.

    Returns:
      The keyword arguments that the actions of all commands share.
    """
    args = ctx.actions.args().add(command)
    words = flags("database", databases or kernel.databases) + flags("target", targets) + extra
    for prefix, value in kernel.flags + words:
        args.add(value, format = prefix + "%s")
    return {
        "arguments": [args],
        "inputs": depset([value for _, value in words if type(value) == "File"], transitive = [kernel.files]),
        "toolchain": TOOLCHAIN_TYPE,
        "tools": [kernel.generator.tool],
    }

def _compile(ctx, kernel):
    """Returns the files that `kiln compile` writes."""
    outputs = [ctx.outputs.header, ctx.outputs.object, ctx.outputs.manifest]
    if kernel.targets.cuda:
        outputs.append(ctx.actions.declare_file(ctx.label.name + ".fatbin"))
    if ctx.outputs.weights_file:
        outputs.append(ctx.outputs.weights_file)
    extra = flags("weights", kernel.weights) + flags("name", [ctx.label.name.rpartition("/")[2]])
    extra += flags("out", [ctx.outputs.header.dirname]) + flags("label", [_label(ctx)])
    for name in ["namespace", "c_prefix"]:
        if getattr(ctx.attr, name):
            extra += flags(name, [getattr(ctx.attr, name)])
    if not kernel.targets.cpu:
        extra += flags("architecture", [kernel.targets.architecture])
    if ctx.attr.require_records:
        extra.append(("", "--require_records"))
    ctx.actions.run(
        executable = kernel.generator.executable,
        outputs = outputs,
        mnemonic = "KilnCompile",
        progress_message = "Generating kernels for %{label}",
        **command_action(ctx, kernel, "compile", kernel.targets.cpu + kernel.targets.cuda, extra)
    )
    return outputs

def _show(ctx, kernel, stage, targets, extension):
    """Returns the text of `stage`, in a file for each of `targets`."""
    outputs = []
    for target in targets:
        output = ctx.actions.declare_file("{}.{}.{}".format(ctx.label.name, target, extension))
        action = command_action(ctx, kernel, "show", [target], flags("weights", kernel.weights) + flags("stage", [stage]))
        action["arguments"] = [output.path, kernel.generator.executable.path] + action["arguments"]
        ctx.actions.run_shell(
            command = 'exec "${@:2}" >"$1"',
            outputs = [output],
            mnemonic = "KilnShow",
            progress_message = "Printing %{output}",
            **action
        )
        outputs.append(output)
    return outputs

def _library_impl(ctx):
    _check(ctx)
    cc = cc_arguments(ctx)
    kernel = _kernel_info(ctx, cc)
    cpu, cuda = kernel.targets.cpu, kernel.targets.cuda
    packed = [ctx.outputs.weights_file] if ctx.outputs.weights_file else []
    return [
        DefaultInfo(
            files = depset(_compile(ctx, kernel)),
            runfiles = ctx.runfiles(packed).merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps]),
        ),
        OutputGroupInfo(
            asm = _show(ctx, kernel, "asm", cpu, "s"),
            llvm = _show(ctx, kernel, "llvm", cpu + cuda, "ll"),
            loops = _show(ctx, kernel, "loops", cpu + cuda, "loops"),
            manifest = [ctx.outputs.manifest],
            ptx = _show(ctx, kernel, "asm", cuda, "ptx"),
            schedule = _show(ctx, kernel, "schedule", cpu + cuda, "schedule"),
        ),
        cc_info(ctx, cc),
        kernel,
    ]

def _cuda_tool(name):
    # A computed default, so that only a library with cuda_archs fetches @kiln_cuda.
    tool = Label("@kiln_cuda//:" + name)
    return attr.label(
        default = lambda cuda_archs: tool if cuda_archs else None,
        allow_single_file = True,
        cfg = "exec",
    )

def _runtime(cuda_archs):
    return Label("//runtime:cuda" if cuda_archs else "//runtime")

_WEIGHTS = attr.label_list(allow_files = [".npy", ".onnx", ".safetensors"])

# The attributes are documented in //rules:defs.bzl.
kernel_library = rule(
    _library_impl,
    attrs = PLATFORM_ATTRS | {
        "additional_inputs": attr.label_list(allow_files = True),
        "c_prefix": attr.string(),
        "cpu": attr.bool(),
        "cpu_targets": attr.string_list(),
        "cuda_archs": attr.string_list(),
        "databases": attr.label_list(allow_files = [".jsonl"]),
        "deps": attr.label_list(providers = [CcInfo]),
        "header": attr.output(),
        "manifest": attr.output(),
        "max_threads": attr.int(),
        "namespace": attr.string(),
        "object": attr.output(),
        "onnx_inouts": attr.string_list_dict(),
        "onnx_inputs": attr.string_list_dict(),
        "onnx_names": attr.string_dict(),
        "onnx_outputs": attr.string_list_dict(),
        "params": attr.string_dict(),
        "require_records": attr.bool(),
        "schedules": attr.label_list(allow_files = [".schedule"]),
        "srcs": attr.label_list(allow_empty = False, allow_files = [".kiln", ".onnx"]),
        "task_filter": attr.string(default = "default", values = ["default", "allow_extern"]),
        "weights": _WEIGHTS,
        "weights_file": attr.output(),
        "weights_mode": attr.string(default = "embedded", values = ["embedded", "external"]),
        "_fatbinary": _cuda_tool("fatbinary"),
        "_ptxas": _cuda_tool("ptxas"),
        "_runtime": attr.label(default = _runtime, providers = [CcInfo]),
    },
    fragments = ["cpp"],
    provides = [CcInfo],
    toolchains = [TOOLCHAIN_TYPE] + use_cc_toolchain(mandatory = True),
)

def _weights_impl(ctx):
    kernel = ctx.attr.library[KernelInfo]
    if not kernel.manifest:
        fail('{} embeds its weights; set its weights_mode = "external"'.format(ctx.attr.library.label))
    extra = flags("weights", ctx.files.weights) + flags("manifest", [kernel.manifest]) + flags("out", [ctx.outputs.out.path])
    ctx.actions.run(
        executable = kernel.generator.executable,
        outputs = [ctx.outputs.out],
        mnemonic = "KilnPack",
        progress_message = "Packing %{output}",
        **command_action(ctx, kernel, "pack", kernel.targets.cpu + kernel.targets.cuda, extra)
    )
    return [DefaultInfo(files = depset([ctx.outputs.out]))]

kernel_weights = rule(
    _weights_impl,
    attrs = {
        "library": attr.label(mandatory = True, providers = [KernelInfo]),
        "out": attr.output(),
        "weights": _WEIGHTS,
    },
    toolchains = [TOOLCHAIN_TYPE],
)
