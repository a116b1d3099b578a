workspace(name = "rules_kiln")

load("//rules:repositories.bzl", "kiln_repositories")

kiln_repositories()
