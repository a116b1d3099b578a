load("@rules_cc//cc:defs.bzl", "cc_library")
load("@rules_kiln//rules/private:toolchain.bzl", "sdk_toolchain")

package(default_visibility = ["//visibility:public"])

sdk_toolchain(name = "toolchain")

# Shared libraries are listed under their SONAME, the name the loader seeks.
cc_library(
    name = "runtime",
    srcs = [
        "env/lib/libgcc_s.so.1",
        "env/lib/libstdc++.so.6",
    ],
    includes = ["env/include"],
)

cc_library(
    name = "llvm",
    srcs = glob(["env/lib/libLLVM*.a"]) + [
        "env/lib/libz.so.1",
        "env/lib/libzstd.so.1",
    ],
    hdrs = glob([
        "env/include/llvm/**",
        "env/include/llvm-c/**",
    ]),
    deps = [":runtime"],
)

cc_library(
    name = "absl",
    srcs = glob(["env/lib/libabsl_*.so.*"]),
    hdrs = glob(["env/include/absl/**"]),
    deps = [":runtime"],
)

cc_library(
    name = "re2",
    srcs = ["env/lib/libre2.so.11"],
    hdrs = glob(["env/include/re2/**"]),
    deps = [":absl"],
)

cc_library(
    name = "onnx",
    srcs = [
        "env/lib/libonnx.so",
        "env/lib/libz.so.1",
    ] + glob([
        "env/lib/libprotobuf.so.*",
        "env/lib/libutf8_*.so.*",
    ]),
    hdrs = glob([
        "env/include/google/protobuf/**",
        "env/include/onnx/**",
        "env/include/utf8_*.h",
    ]),
    defines = [
        "ONNX_ML=1",
        "ONNX_NAMESPACE=onnx",
    ],
    deps = [":absl"],
)

cc_library(
    name = "json",
    hdrs = glob(["env/include/nlohmann/**"]),
    deps = [":runtime"],
)

cc_library(
    name = "gtest_main",
    testonly = True,
    srcs = glob([
        "env/lib/libgmock.so.*",
        "env/lib/libgtest.so.*",
        "env/lib/libgtest_main.so.*",
    ]),
    hdrs = glob([
        "env/include/gmock/**",
        "env/include/gtest/**",
    ]),
    deps = [":runtime"],
)
