# Sourced by the scripts that keep tools in ~/.cache/kiln, or in $KILN_CACHE.
# shellcheck shell=bash

cache=$(readlink -m "${KILN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/kiln}")

# Prints a short hash of its input. A folder named after that of its lock file
# is never out of date.
digest() { sha256sum | cut -c1-12; }

# install_once FOLDER COMMAND...: unless it has succeeded before, runs the
# command while FOLDER, in the cache, does not exist. The caller sets -e.
install_once() {
  mkdir -p "$cache"
  (
    flock 9
    if [[ ! -e $1/ready ]]; then
      rm -rf "$1"
      "${@:2}" >&2
      touch "$1/ready"
    fi
  ) 9>"$1.lock"
}

# conda_install FOLDER PACKAGE...: `-f FILE` stands for the packages that it lists.
conda_install() { micromamba create -y -q --override-channels -c conda-forge -p "$@"; }
