"""Packs the generator with its shared libraries, to run on any x86-64 Linux."""

load(":generator.bzl", "GeneratorInfo")

# The operands after the third are pairs of a file and its path in the archive.
_PACK = """
set -euo pipefail
out=$1 strip=$2 compress=$3 stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
shift 3
while (($#)); do
  case $2 in bin/* | lib/* | run) mode=755 ;; *) mode=644 ;; esac
  install -D -m $mode "$1" "$stage/kiln/$2"
  shift 2
done
"$strip" "$stage"/kiln/{bin/kiln,lib/*}
tar -C "$stage" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -c kiln | $compress >"$out"
"""

_COMPRESSORS = {"gz": "gzip -n", "xz": "xz --x86 --lzma2=preset=3 --threads=1"}

def _archive_impl(ctx):
    generator = ctx.attr.generator[GeneratorInfo]
    contents = {"bin/kiln": generator.executable}
    for target, path in ctx.attr.files.items():
        for file in target[DefaultInfo].files.to_list():
            contents[path + file.basename if path.endswith("/") else path] = file
    runfiles = generator.runfiles.merge_all([target[DefaultInfo].default_runfiles for target in ctx.attr.files])
    contents |= {"lib/" + file.basename: file for file in runfiles.files.to_list() if ".so" in file.basename}

    strip = [file for file in ctx.files._tools if file.basename == "llvm-strip"]
    args = ctx.actions.args().add_all([ctx.outputs.out] + strip).add(_COMPRESSORS[ctx.outputs.out.extension])
    for path, file in contents.items():
        args.add(file).add(path)
    ctx.actions.run_shell(
        command = _PACK,
        arguments = [args],
        inputs = contents.values(),
        tools = ctx.files._tools,
        outputs = [ctx.outputs.out],
        mnemonic = "KilnArchive",
        use_default_shell_env = True,
    )

generator_archive = rule(
    _archive_impl,
    attrs = {
        "files": attr.label_keyed_string_dict(
            allow_files = True,
            doc = "The path of each in the archive; a folder if it ends in a slash.",
        ),
        "generator": attr.label(providers = [GeneratorInfo]),
        "out": attr.output(doc = "A .tar.gz or .tar.xz file."),
        "_tools": attr.label(default = "@kiln_sdk//:toolchain_tools"),
    },
)
