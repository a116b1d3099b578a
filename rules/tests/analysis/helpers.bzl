"""Tests that analyse a tensor_kernel_library, with stand-ins for every tool."""

load("@rules_cc//cc:cc_toolchain_config_lib.bzl", "tool_path")
load("@rules_cc//cc:defs.bzl", "CcToolchainConfigInfo", "cc_common")
load("//rules:defs.bzl", "tensor_kernel_library")

fake_cc_config = rule(
    lambda ctx: cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        toolchain_identifier = "fake",
        compiler = "fake",
        target_cpu = "fake",
        target_libc = "fake",
        target_system_name = "fake",
        tool_paths = [
            tool_path(name = name, path = "fake")
            for name in ["ar", "cpp", "gcc", "ld", "nm", "objdump", "strip"]
        ],
    ),
    provides = [CcToolchainConfigInfo],
)

_CommandInfo = provider("The commands that run the generator, a line each.", fields = ["text"])

def _command_impl(target, _ctx):
    return [_CommandInfo(text = "\n".join([
        "env={} {}".format(action.env, " ".join(action.argv))
        for action in getattr(target, "actions", [])
        if action.mnemonic.startswith("Kiln")
    ]))]

_command = aspect(_command_impl)

def _test_impl(ctx):
    library = ctx.attr.library[0]
    if AnalysisFailureInfo in library:
        found = "error: " + library[AnalysisFailureInfo].causes.to_list()[0].message
    else:
        found = "command: " + library[_CommandInfo].text
    return [AnalysisTestResultInfo(
        success = found.startswith(ctx.attr.kind) and ctx.attr.text in found and 'env={"' not in found,
        message = "expected {} with `{}` and no environment; found {}".format(ctx.attr.kind, ctx.attr.text, found),
    )]

def _test_for(platform):
    return rule(
        _test_impl,
        analysis_test = True,
        attrs = {
            "kind": attr.string(),
            "library": attr.label(aspects = [_command], cfg = analysis_test_transition(settings = {
                "//command_line_option:allow_analysis_failures": "True",
                "//command_line_option:extra_toolchains": [str(Label(":fake_cc")), str(Label(":fake_kiln"))],
                "//command_line_option:platforms": str(Label(platform)),
            })),
            "text": attr.string(),
        },
    )

_x86_64_test = _test_for(":x86_64")
_aarch64_test = _test_for(":aarch64")
_riscv64_test = _test_for(":riscv64")

def library_case(name, error = None, command = None, platform = "x86_64", suffix = "", **attributes):
    """Declares a library and a test of its analysis.

    Args:
      name: name of the test.
      error: text that analysis must fail with, or
      command: text that the generator's command line must have.
      platform: the target platform's CPU.
      suffix: picks a companion, such as `.tune`, in place of the library.
      **attributes: those of the library; `srcs` has a default.
    """
    tensor_kernel_library(
        name = name + "_library",
        tags = ["manual"],
        **({"srcs": ["k.kiln"]} | attributes)
    )
    {"aarch64": _aarch64_test, "riscv64": _riscv64_test, "x86_64": _x86_64_test}[platform](
        name = name,
        size = "small",
        kind = "error" if error else "command",
        library = name + "_library" + suffix,
        text = error or command,
    )
