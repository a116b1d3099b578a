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
        "files": "depset of File: what `flags` names, and what that refers to.",
        "flags": "list of (prefix, string or File): those of every command, without targets and databases.",
        "generator": "GeneratorInfo.",
        "targets": "struct: the result of resolve_targets.",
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
        if not value.removeprefix("<=").strip().lstrip("-").isdigit():
            fail("params[\"{}\"] is `{}`; it must be like `256` or `<=256`".format(key, value))

def _label(ctx):
    """The label, spelt alike under Bzlmod and WORKSPACE if it is in the main repository."""
    repository = ctx.label.workspace_name
    return "{}//{}:{}".format(repository and "@" + repository, ctx.label.package, ctx.label.name)

def _kernel_info(ctx, cc):
    attr = ctx.attr
    targets = resolve_targets(ctx)
    words = [("", src) for src in ctx.files.srcs]
    words += flags("weights", ctx.files.weights)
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
        targets = targets,
    )

def _action(ctx, kernel, command, targets, extra):
    """Returns the keyword arguments that the actions of all commands share."""
    args = ctx.actions.args().add(command)
    for prefix, value in kernel.flags + flags("database", kernel.databases) + flags("target", targets) + extra:
        args.add(value, format = prefix + "%s")
    return {
        "arguments": [args],
        "inputs": depset(kernel.databases, transitive = [kernel.files]),
        "toolchain": TOOLCHAIN_TYPE,
        "tools": [kernel.generator.tool],
    }

def _compile(ctx, kernel):
    """Returns the files that `kiln compile` writes."""
    outputs = [ctx.outputs.header, ctx.outputs.object, ctx.outputs.manifest]
    if kernel.targets.cuda:
        outputs.append(ctx.actions.declare_file(ctx.label.name + ".fatbin"))
    extra = flags("name", [ctx.label.name.rpartition("/")[2]])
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
        **_action(ctx, kernel, "compile", kernel.targets.cpu + kernel.targets.cuda, extra)
    )
    return outputs

def _show(ctx, kernel, stage, targets, extension):
    """Returns the text of `stage`, in a file for each of `targets`."""
    outputs = []
    for target in targets:
        output = ctx.actions.declare_file("{}.{}.{}".format(ctx.label.name, target, extension))
        action = _action(ctx, kernel, "show", [target], flags("stage", [stage]))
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
    return [
        DefaultInfo(
            files = depset(_compile(ctx, kernel)),
            runfiles = ctx.runfiles().merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps]),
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
        "params": attr.string_dict(),
        "require_records": attr.bool(),
        "schedules": attr.label_list(allow_files = [".schedule"]),
        "srcs": attr.label_list(allow_empty = False, allow_files = [".kiln", ".onnx"]),
        "task_filter": attr.string(default = "default", values = ["default", "allow_extern"]),
        "weights": attr.label_list(allow_files = [".npy", ".safetensors"]),
        "_fatbinary": _cuda_tool("fatbinary"),
        "_ptxas": _cuda_tool("ptxas"),
        "_runtime": attr.label(default = _runtime, providers = [CcInfo]),
    },
    fragments = ["cpp"],
    provides = [CcInfo],
    toolchains = [TOOLCHAIN_TYPE] + use_cc_toolchain(mandatory = True),
)
