# Fails if one of the Markdown pages links to a page or a heading that none has.

FNR == 1 { known[FILENAME] }
/^```/ { inside = !inside }
inside { next }

/^#+ / {
  anchor = tolower($0)
  sub(/^#+ /, "", anchor)
  gsub(/[^a-z0-9_ -]/, "", anchor)
  gsub(/ /, "-", anchor)
  known[FILENAME "#" anchor]
}

{
  for (rest = $0; match(rest, /\]\(([^):#]*\.md)?(#[^)]*)?\)/); rest = substr(rest, RSTART + RLENGTH)) {
    link = substr(rest, RSTART + 2, RLENGTH - 3)
    base = FILENAME
    if (link !~ /^#/) sub(/[^\/]*$/, "", base)
    link = base link
    sub(/[^\/]*\/\.\.\//, "", link)
    wanted[link] = FILENAME ":" FNR
  }
}

END {
  for (link in wanted) if (!(link in known)) { print wanted[link] ": there is no " link; broken = 1 }
  exit broken
}
