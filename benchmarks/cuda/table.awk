# Prints the lines of `kiln bench` beside the best peer that was timed here, or
# else beside the recorded one. `file` says which input is being read.

BEGIN {
  in_us["ns"] = 1e-3; in_us["us"] = 1; in_us["ms"] = 1e3; in_us["s"] = 1e6
  format = "%-20s %-7s %9s %9s %8s  %s\n"
  print "Microseconds a call on " card ": graph replay, with inputs rotated past L2."
  printf format, "workload", "class", "kiln", "peer", "speed-up", "best peer"
}

/^#/ { next }

file == "recorded" { class[$1] = $2; peer[$1] = $4 " *"; peer_us[$1] = $5 }

file == "peers" && (!($1 in here) || $3 < peer_us[$1]) { here[$1]; peer[$1] = $2; peer_us[$1] = $3 }

file == "kiln" {
  c = class[$1]
  if (!(c in rows)) { order[++classes] = c; rows[c] = 0 }
  if (!($1 in here)) recorded = 1
  sub(/,$/, "", $5)
  if (!($5 in in_us)) {
    failed[c]++
    printf format, $1, c, "FAILED", peer_us[$1], "-", peer[$1]
    next
  }
  us = $4 * in_us[$5]
  ratio = peer_us[$1] / us
  logs[c] += log(ratio)
  if (!rows[c]++ || ratio < least[c]) least[c] = ratio
  printf format, $1, c, sprintf("%.2f", us), peer_us[$1], sprintf("%.2f", ratio), peer[$1]
}

END {
  if (recorded) print "* Not timed here: recorded on an NVIDIA H100 80GB HBM3, so the ratio means little on another card."
  for (i = 1; i <= classes; i++) {
    c = order[i]
    printf "%s: %d timed, %d failed", c, rows[c], failed[c]
    if (rows[c]) printf "; geometric mean %.2f, least %.2f", exp(logs[c] / rows[c]), least[c]
    print ""
  }
}
