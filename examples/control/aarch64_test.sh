#!/bin/bash
# Cross-compiles the example and its real-time test for AArch64, as a build
# without Bazel would, and runs both under qemu.
#
#   aarch64_test.sh KILN
set -euo pipefail

if ! hash aarch64-linux-gnu-g++ qemu-aarch64-static 2>/dev/null; then
  echo "skipped: this needs Debian's g++-aarch64-linux-gnu and qemu-user-static"
  exit
fi

here=examples/control
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
gen=$out/$here
qemu=(qemu-aarch64-static -L /usr/aarch64-linux-gnu)

"$1" compile "$here/controller.kiln" --target=aarch64 --name=controller \
  --c_prefix=controller --max_threads=1 --out="$gen" --runtime
cxx=(aarch64-linux-gnu-g++ -std=c++17 -O1 -I "$out" -I "$gen")
for source in "$gen"/*.cc; do "${cxx[@]}" -c "$source" -o "$source.o"; done
for program in main realtime_test; do
  "${cxx[@]}" "$here/$program.cc" "$gen"/*.o -pthread -o "$out/$program"
done

"${qemu[@]}" "$out/main"
"${qemu[@]}" -strace "$out/realtime_test" --traced 2>"$out/trace"

# The parent only waits while a child runs, so with the parent's own lines left
# out, each child's two markers must be neighbours.
parent=$(head -n 1 "$out/trace" | cut -d ' ' -f 1)
grep -oE '[0-9]+ [a-z_0-9]+\(' "$out/trace" | grep -v "^$parent " | awk '
  inside && $2 != "getppid(" { print "a call made the system call " $2 ")"; bad = 1 }
  $2 == "getppid(" { inside = !inside; markers++ }
  END { exit bad || markers != 12 }'
