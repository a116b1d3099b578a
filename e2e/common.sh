# Sourced by the scripts here: makes a scratch folder for other workspaces, which
# use the last commit through a git URL. `flags` go to each of their builds.
# shellcheck shell=bash

root=$(readlink -f "$(dirname "$0")/..")
flags=(--noshow_progress --show_result=0 --test_output=errors)
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch" && rm -rf "$scratch"' EXIT

step() { echo "== $*"; }

fail() { echo "$*" >&2 && exit 1; }

# bazel COMMAND ARGUMENT...: runs in the workspace of the current folder.
bazel() {
  "${KILN_BAZEL:-$root/bazelw}" --output_base="$PWD.out" --max_idle_secs=60 "$1" "${flags[@]}" "${@:2}"
}

# Unpacks //rules:archive as $scratch/kiln.
unpack_generator() {
  (cd "$root" && ./bazelw build //rules:archive)
  tar -C "$scratch" -xf "$root/bazel-bin/rules/kiln-linux-x86_64.tar.gz"
}

# enter_workspace NAME UNUSED_FILE
enter_workspace() {
  cp -r "$root/e2e/consumer" "$scratch/$1" && cd "$scratch/$1" || exit
  sed -i "s|@REMOTE@|file://$root|; s|@COMMIT@|$(git -C "$root" rev-parse HEAD)|" MODULE.bazel WORKSPACE
  rm "$2"
  cp -r "$scratch/kiln" .
}
