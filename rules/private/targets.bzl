"""Chooses a library's targets from its attributes and the target platform."""

# What each architecture builds unless `cpu_targets` says otherwise.
_DEFAULT_CPU_TARGETS = {
    "aarch64": ["aarch64+dotprod", "aarch64"],
    "x86_64": ["x86-64-v4+vnni", "x86-64-v4", "x86-64-v3", "x86-64-v2"],
}
_CPU_TARGETS = _DEFAULT_CPU_TARGETS | {
    "x86_64": _DEFAULT_CPU_TARGETS["x86_64"] + ["x86-64-v3+vnni"],
}
_CUDA_ARCHS = ["sm_80", "sm_86", "sm_87", "sm_89", "sm_90"]

PLATFORM_ATTRS = {
    "_aarch64": attr.label(default = "@platforms//cpu:aarch64"),
    "_linux": attr.label(default = "@platforms//os:linux"),
    "_x86_64": attr.label(default = "@platforms//cpu:x86_64"),
}

def _platform_is(ctx, name):
    constraint = getattr(ctx.attr, "_" + name)[platform_common.ConstraintValueInfo]
    return ctx.target_platform_has_constraint(constraint)

def _check_names(attribute, names, known):
    for name in names:
        if name not in known:
            fail("`{}` in {} is not one of: {}".format(name, attribute, ", ".join(sorted(known))))

def _cpu_targets(ctx, architecture):
    listed = ctx.attr.cpu_targets
    if not ctx.attr.cpu:
        if listed:
            fail("cpu_targets has no effect with cpu = False")
        return []
    if "host" in listed:
        fail("`host` in cpu_targets would make the build depend on the machine that runs it")
    _check_names("cpu_targets", listed, _CPU_TARGETS["aarch64"] + _CPU_TARGETS["x86_64"])
    if not listed:
        return _DEFAULT_CPU_TARGETS[architecture]
    targets = [target for target in _CPU_TARGETS[architecture] if target in listed]
    if not targets:
        fail("cpu_targets has no target for the platform's architecture, " + architecture)
    return targets

def resolve_targets(ctx):
    """Fails if the attributes and the platform allow no code.

    Args:
      ctx: the context of a rule with PLATFORM_ATTRS.

    Returns:
      A struct of the `architecture`, and lists of `cpu` and `cuda` targets.
    """
    architectures = [name for name in _CPU_TARGETS if _platform_is(ctx, name)]
    if not architectures or not _platform_is(ctx, "linux"):
        fail("the target platform must be Linux on x86_64 or aarch64")
    _check_names("cuda_archs", ctx.attr.cuda_archs, _CUDA_ARCHS)
    cuda = [arch for arch in _CUDA_ARCHS if arch in ctx.attr.cuda_archs]
    if not ctx.attr.cpu and not cuda:
        fail("cpu = False needs cuda_archs, or the library would be empty")
    return struct(
        architecture = architectures[0],
        cpu = _cpu_targets(ctx, architectures[0]),
        cuda = cuda,
    )
