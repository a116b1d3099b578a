"""Packs the generator with its shared libraries, to run on any x86-64 Linux."""

load(":generator.bzl", "GeneratorInfo")

_PACK = """
set -euo pipefail
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
install -D "$2" "$stage/kiln/bin/kiln"
install -m 644 "$3" "$stage/kiln/BUILD.bazel"
install -m 644 "$4" "$stage/kiln/LICENSE"
install -D -t "$stage/kiln/lib" "${@:5}"
tar -C "$stage" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -c kiln | gzip -n >"$1"
"""

def _archive_impl(ctx):
    generator = ctx.attr.generator[GeneratorInfo]
    libraries = {
        file.basename: file
        for file in generator.runfiles.files.to_list()
        if ".so" in file.basename
    }
    inputs = [generator.executable, ctx.file.build_file, ctx.file.license] + libraries.values()
    ctx.actions.run_shell(
        command = _PACK,
        arguments = [file.path for file in [ctx.outputs.out] + inputs],
        inputs = inputs,
        outputs = [ctx.outputs.out],
        mnemonic = "KilnArchive",
        use_default_shell_env = True,
    )

generator_archive = rule(
    _archive_impl,
    attrs = {
        "build_file": attr.label(allow_single_file = True),
        "generator": attr.label(providers = [GeneratorInfo]),
        "license": attr.label(allow_single_file = True),
        "out": attr.output(),
    },
)
