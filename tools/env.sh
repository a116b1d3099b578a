# Sourced by the developers' scripts: enters the checkout and puts the locked
# linters and jq on PATH, installing them on first use.
# shellcheck shell=bash

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
source tools/cache.sh
lint_env=$cache/lint-$(digest <rules/locks/lint.txt)
install_once "$lint_env" conda_install "$lint_env" -f rules/locks/lint.txt
PATH=$lint_env/bin:$PATH
