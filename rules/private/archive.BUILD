load("@rules_kiln//rules:toolchain.bzl", "kiln_prebuilt_toolchain")

kiln_prebuilt_toolchain(
    name = "toolchain",
    binary = "bin/kiln",
    data = glob(["lib/*"]),
)
