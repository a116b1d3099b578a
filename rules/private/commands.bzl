"""A library's `.test`, `.bench`, `.report`, `.tune` and `.pack`: scripts that run the generator on its sources."""

load(":generator.bzl", "TOOLCHAIN_TYPE")
load(":library.bzl", "KernelInfo", "command_action", "flags")

def _quote(text):
    return "'" + text.replace("'", "'\\''") + "'"

def _script(ctx, command, extra, files = [], raw = []):
    """Writes a script that runs `command` in the runfiles folder.

    It passes the flags `extra`, the shell words `raw` and then its own arguments.
    """
    kernel = ctx.attr.library[KernelInfo]
    words = [kernel.generator.executable.short_path, command] + [
        prefix + (value.short_path if type(value) == "File" else value)
        for prefix, value in kernel.flags + flags("target", kernel.targets.cpu + kernel.targets.cuda) + extra
    ]
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    line = " ".join([_quote(word) for word in words] + raw)
    ctx.actions.write(script, '#!/bin/sh\nexec {} "$@"\n'.format(line), is_executable = True)
    runfiles = ctx.runfiles(files, transitive_files = kernel.files)
    return [DefaultInfo(executable = script, runfiles = runfiles.merge_all([
        ctx.attr.library[DefaultInfo].default_runfiles,
        kernel.generator.runfiles,
    ]))]

def _run_on_samples(ctx, name, raw = []):
    kernel = ctx.attr.library[KernelInfo]
    extra = flags("weights", kernel.weights) + flags("database", kernel.databases) + flags("load", kernel.externs) + flags("input", ctx.files.inputs)
    extra += flags("size", ["{}={}".format(*item) for item in ctx.attr.sizes.items()])
    return _script(ctx, name, extra, kernel.weights + kernel.databases + kernel.externs + ctx.files.inputs, raw)

_ATTRS = {"library": attr.label(providers = [KernelInfo])}
_SAMPLE_ATTRS = _ATTRS | {
    "inputs": attr.label_list(allow_files = [".npy", ".safetensors"]),
    "sizes": attr.string_dict(),
}

kernel_test = rule(lambda ctx: _run_on_samples(ctx, "check"), attrs = _SAMPLE_ATTRS, test = True)

kernel_bench = rule(lambda ctx: _run_on_samples(ctx, "bench"), attrs = _SAMPLE_ATTRS, executable = True)

def _report_impl(ctx):
    page = '--out="${BUILD_WORKING_DIRECTORY:-.}"/' + _quote(ctx.label.name + ".html")
    return _run_on_samples(ctx, "report", [page])

kernel_report = rule(_report_impl, attrs = _SAMPLE_ATTRS, executable = True)

def _whole_machine(_os, _inputs):
    return {"cpu": 1024}

def _tune_shards(ctx):
    """Returns a file of new records for each shard."""
    kernel = ctx.attr.library[KernelInfo]

    # The tuner writes to a database that is named after a target, else to the last.
    databases = []
    for index, file in enumerate(kernel.databases):
        databases.append(ctx.actions.declare_file("{}.start{}.jsonl".format(ctx.label.name, index)))
        ctx.actions.symlink(output = databases[-1], target_file = file)
    outputs = []
    for shard in range(ctx.attr.shards):
        outputs.append(ctx.actions.declare_file("{}.shard{}.jsonl".format(ctx.label.name, shard)))
        extra = flags("weights", kernel.weights) + flags("database", [outputs[-1].path])
        extra += flags("shard", ["{}/{}".format(shard, ctx.attr.shards)])
        extra += [("", flag) for flag in ctx.attr.flags]
        action = command_action(ctx, kernel, "tune", kernel.targets.cpu + kernel.targets.cuda, extra, databases)
        action["arguments"] = [outputs[-1].path, kernel.generator.executable.path] + action["arguments"]
        ctx.actions.run_shell(
            # A shard may have no task.
            command = ': >"$1" && exec "${@:2}"',
            outputs = outputs[-1:],
            # A measurement is no function of its inputs, and wants a quiet machine.
            execution_requirements = {"no-cache": "1"},
            resource_set = _whole_machine,
            mnemonic = "KilnTune",
            progress_message = "Tuning %{output}",
            **action
        )
    return outputs

def _tune_impl(ctx):
    if ctx.label.repo_name:
        fail("a library of another repository can be tuned only from its own workspace")
    if ctx.attr.shards < 0:
        fail("tune_shards is {}; it must be positive".format(ctx.attr.shards))
    kernel = ctx.attr.library[KernelInfo]
    shards = _tune_shards(ctx) if ctx.attr.shards else []
    extra = flags("import_records", shards) if shards else [("", flag) for flag in ctx.attr.flags]

    # Only files of this source tree can take the new records.
    paths = [
        file.short_path
        for file in kernel.databases
        if file.is_source and not file.owner.repo_name
    ]
    folder = paths[0].rpartition("/")[0] if paths else (ctx.label.package + "/tuning").lstrip("/")
    return _script(ctx, "tune", flags("weights", kernel.weights) + extra, kernel.weights + shards, raw = [
        prefix + '"${BUILD_WORKSPACE_DIRECTORY:?use bazel run}"/' + _quote(path)
        for prefix, path in flags("database", paths) + flags("out", [folder])
    ])

kernel_tune = rule(
    _tune_impl,
    attrs = _ATTRS | {"flags": attr.string_list(), "shards": attr.int()},
    executable = True,
    # So that shards run on a platform that the generator runs on.
    toolchains = [TOOLCHAIN_TYPE],
)

def _pack_impl(ctx):
    kernel = ctx.attr.library[KernelInfo]
    extra = flags("database", kernel.databases) + flags("manifest", [kernel.manifest])
    return _script(ctx, "pack", extra, kernel.databases + [kernel.manifest])

kernel_pack = rule(_pack_impl, attrs = _ATTRS, executable = True)
