"""How a kernel library meets the C++ rules."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain")

def cc_arguments(ctx):
    """Returns the keyword arguments that every function of cc_common takes."""
    toolchain = find_cc_toolchain(ctx)
    return {
        "actions": ctx.actions,
        "cc_toolchain": toolchain,
        "feature_configuration": cc_common.configure_features(
            ctx = ctx,
            cc_toolchain = toolchain,
            requested_features = ctx.features,
            unsupported_features = ctx.disabled_features,
        ),
    }

def cc_info(ctx, cc):
    """Wraps the generated header and object as cc_library would.

    Args:
      ctx: the library's context.
      cc: the result of cc_arguments.

    Returns:
      CcInfo that also links `deps` and the runtime.
    """
    runtime = ctx.attr._runtime[CcInfo]
    compilation_context, _ = cc_common.compile(
        name = ctx.label.name,
        public_hdrs = [ctx.outputs.header],
        compilation_contexts = [runtime.compilation_context],
        **cc
    )

    # The object is position-independent, so it serves both kinds of link.
    objects = depset([ctx.outputs.object])
    linking_context, _ = cc_common.create_linking_context_from_compilation_outputs(
        name = ctx.label.name,
        compilation_outputs = cc_common.create_compilation_outputs(objects = objects, pic_objects = objects),
        linking_contexts = [dep[CcInfo].linking_context for dep in ctx.attr.deps] + [runtime.linking_context],
        **cc
    )
    return CcInfo(compilation_context = compilation_context, linking_context = linking_context)

def _whole(library, cc):
    if not (library.static_library or library.pic_static_library):
        return library
    return cc_common.create_library_to_link(
        static_library = library.static_library,
        pic_static_library = library.pic_static_library,
        alwayslink = True,
        **cc
    )

def link_externs(ctx, cc):
    """Links `deps` into a shared library, in which the generator can find externs.

    Args:
      ctx: the library's context.
      cc: the result of cc_arguments.

    Returns:
      The File.
    """

    # Nothing in this link calls the externs, so archives must be taken whole.
    deps = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    inputs = [
        cc_common.create_linker_input(
            owner = input.owner,
            libraries = depset([_whole(library, cc) for library in input.libraries]),
            user_link_flags = input.user_link_flags,
            additional_inputs = depset(input.additional_inputs),
        )
        for input in deps.linking_context.linker_inputs.to_list()
    ]
    library = cc_common.link(
        name = ctx.label.name + ".externs",
        output_type = "dynamic_library",
        linking_contexts = [cc_common.create_linking_context(linker_inputs = depset(inputs))],
        **cc
    ).library_to_link
    return library.resolved_symlink_dynamic_library or library.dynamic_library
