"""Makes the contents of files available to C++."""

_ENTRY = """{{
  static constexpr char kContents[] = {{
#embed "{path}"
  }};
  add("{name}", {{kContents, sizeof kContents}});
}}
"""

def _embed_impl(ctx):
    ctx.actions.write(ctx.outputs.out, "".join([
        _ENTRY.format(
            name = file.owner.package + "/" + file.owner.name,
            path = file.path,
        )
        for file in sorted(ctx.files.srcs, key = lambda file: file.path)
    ]))

embed = rule(
    _embed_impl,
    doc = """Writes statements that call `add(path, contents)` for each ASCII source file.

Compile them with `--embed-dir=.`, and with `srcs` among the textual headers.""",
    attrs = {
        "out": attr.output(mandatory = True),
        "srcs": attr.label_list(allow_files = True),
    },
)
