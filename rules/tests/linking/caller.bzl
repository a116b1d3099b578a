"""One of two libraries that have the same name, namespace and function."""

load("@rules_cc//cc:defs.bzl", "cc_library")
load("//rules:defs.bzl", "tensor_kernel_library")

def kernel_and_caller(name):
    """Compiles the package's k.kiln, and a C++ function that calls its `k::f`.

    Args:
      name: name of the function and of its cc_library.
    """
    tensor_kernel_library(name = "k", srcs = ["k.kiln"], test = False)
    cc_library(
        name = name,
        srcs = [Label(":caller.cc")],
        # Unoptimised, the inline wrapper is emitted for the linker to merge.
        copts = ["-O0"],
        local_defines = [
            "CALLER=" + name,
            "KERNEL_HEADER='\"{}/k.h\"'".format(native.package_name()),
        ],
        visibility = [Label(":__pkg__")],
        deps = [":k"],
    )
