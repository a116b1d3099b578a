"""The repositories of both entry points. Bazel fetches each repository only when it is used."""

load(":conda.bzl", "conda_repository")

def declare_repositories():
    """Declares @kiln_sdk (compiler and libraries) and @kiln_cuda."""
    conda_repository(
        name = "kiln_sdk",
        build_file = Label("//rules/private:sdk.BUILD"),
        lock = Label("//rules/locks:sdk.txt"),
    )
    conda_repository(
        name = "kiln_cuda",
        build_file = Label("//rules/private:cuda.BUILD"),
        lock = Label("//rules/locks:cuda.txt"),
    )
