# Sourced by the benchmarks' scripts, which set $root to the repository's.
# shellcheck shell=bash

# shellcheck source=../tools/cache.sh
source "${root:?}/tools/cache.sh"

# install_peers VARIABLE FILE: installs that environment of benchmarks/cpu once,
# and sets the variable to its interpreter.
install_peers() {
  local file=$root/benchmarks/cpu/$2 folder
  folder=$cache/benchmark-$(digest <"$file")
  [[ -e $folder/ready ]] || echo "installing the peers of $2 in $folder" >&2
  install_once "$folder" conda_install "$folder/env" -f "$file"
  printf -v "$1" %s "$folder/env/bin/python"
}

# choose_kiln FLAG...: unless the flags name a generator or ask for help, builds
# one and adds it to the array `flags`.
choose_kiln() {
  local flag
  for flag in "$@"; do
    case $flag in --kiln | --kiln=* | -h | --help) return ;; esac
  done
  (cd "$root" && ./bazelw build //generator:kiln >&2)
  flags+=(--kiln "$root/bazel-bin/generator/kiln")
}
