#!/bin/bash
# Follows the links between the pages, and compiles their specs and schedules.
#
#   manual_test.sh KILN PAGE...
set -euo pipefail

kiln=$PWD/$1
shift
awk -f tools/manual/links.awk "${@#./}"
awk -f tools/manual/extract.awk -v to="$TEST_TMPDIR" "$@"
cp testdata/cases/imported/{helpers.kiln,model.onnx} "$TEST_TMPDIR"
cd "$TEST_TMPDIR"

for spec in *.[0-9]*.kiln; do
  echo "$spec"
  "$kiln" compile "$spec" --target=x86-64-v3 --name=example --out=out
done

for schedule in *.schedule; do
  echo "$schedule"
  if grep -q 'on "sm_' "$schedule"; then target=sm_90; else target=x86-64-v3; fi
  # A schedule that matches nothing is only a warning, so there must be none.
  if ! "$kiln" show "${schedule%.*.schedule}.kiln" --schedules="$schedule" --target=$target \
    --stage=llvm >/dev/null 2>messages || [[ -s messages ]]; then
    cat messages && exit 1
  fi
done
