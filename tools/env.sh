# Sourced by the developers' scripts: enters the checkout and puts the locked
# linters and jq on PATH, installing them on first use.
# shellcheck shell=bash

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
lint_env=${KILN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/kiln}
mkdir -p "$lint_env"
lint_env+=/lint-$(sha256sum <rules/locks/lint.txt | cut -c1-12)
(
  flock 9
  if [[ ! -e $lint_env/ready ]]; then
    rm -rf "$lint_env"
    micromamba create -y -q -p "$lint_env" --override-channels -c conda-forge \
      -f rules/locks/lint.txt >&2
    touch "$lint_env/ready"
  fi
) 9>"$lint_env.lock"
PATH=$lint_env/bin:$PATH
