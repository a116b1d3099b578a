"""A library's `.test`, `.bench` and `.tune`: scripts that run the generator on its sources."""

load(":library.bzl", "KernelInfo", "flags")

def _quote(text):
    return "'" + text.replace("'", "'\\''") + "'"

def _command(kernel, name, extra):
    """A shell command for the runfiles folder, which passes on the script's arguments."""
    words = [kernel.generator.executable.short_path, name] + [
        prefix + (value.short_path if type(value) == "File" else value)
        for prefix, value in kernel.flags + extra
    ]
    return " ".join([_quote(word) for word in words]) + ' "$@"'

def _script(ctx, lines, files = []):
    kernel = ctx.attr.library[KernelInfo]
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, "\n".join(["#!/bin/sh", "set -e"] + lines + [""]), is_executable = True)
    runfiles = ctx.runfiles(files, transitive_files = kernel.files)
    return [DefaultInfo(executable = script, runfiles = runfiles.merge_all([
        ctx.attr.library[DefaultInfo].default_runfiles,
        kernel.generator.runfiles,
    ]))]

def _run_on_samples(ctx, name):
    kernel = ctx.attr.library[KernelInfo]
    extra = flags("target", kernel.targets.cpu + kernel.targets.cuda) + flags("database", kernel.databases)
    extra += flags("load", kernel.externs) + flags("input", ctx.files.inputs)
    extra += flags("size", ["{}={}".format(*item) for item in ctx.attr.sizes.items()])
    return _script(ctx, ["exec " + _command(kernel, name, extra)], kernel.databases + kernel.externs + ctx.files.inputs)

_ATTRS = {"library": attr.label(providers = [KernelInfo])}
_SAMPLE_ATTRS = _ATTRS | {
    "inputs": attr.label_list(allow_files = [".npy", ".safetensors"]),
    "sizes": attr.string_dict(),
}

kernel_test = rule(lambda ctx: _run_on_samples(ctx, "check"), attrs = _SAMPLE_ATTRS, test = True)

kernel_bench = rule(lambda ctx: _run_on_samples(ctx, "bench"), attrs = _SAMPLE_ATTRS, executable = True)

def _tune_impl(ctx):
    return _script(ctx, [])

kernel_tune = rule(_tune_impl, attrs = _ATTRS, executable = True)
