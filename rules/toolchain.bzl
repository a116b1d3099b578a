"""Declares a toolchain around a generator that is already built."""

load("//rules/private:generator.bzl", "declare_toolchain", "prebuilt_generator")

def kiln_prebuilt_toolchain(name, binary, data):
    """Called by the BUILD file inside `//rules:archive`.

    Args:
      name: The target to give to `register_toolchains`.
      binary: The `kiln` executable.
      data: The shared libraries that it loads.
    """
    prebuilt_generator(name = name + "_generator", binary = binary, data = data)
    declare_toolchain(name = name, generator = name + "_generator")
