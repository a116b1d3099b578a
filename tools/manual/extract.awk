# Writes the code blocks of Markdown pages into the folder `to`:
#
#   PAGE.N.kiln            the page's Nth block with no language that is a spec
#   PAGE.N.LINE.schedule   each one after it that is a schedule or a rule
#   PAGE.cc, PAGE.c        the C++ and C blocks, each as the body of a function

function finish(  page, out) {
  page = FILENAME
  gsub(/.*\/|\.md$/, "", page)
  out = to "/" page
  if (language == "cpp" || language == "c") {
    out = out (language == "c" ? ".c" : ".cc")
    gsub(/#include [^\n]*/, "", text)
    if (!started[out]++) printf "#include \"tools/manual/%s_context.h\"\n", tolower(page) > out
    printf "void Line%d(void) {\n#line %d \"%s\"\n%s}\n", first, first, FILENAME, text > out
  } else if (language == "" && text ~ /(^|\n)(pin )?(schedule|rule) "/) {
    printf "%s", text > (out "." specs[page] "." first ".schedule")
  } else if (language == "") {
    gsub(/# from `weights`/, "= 1", text)
    printf "%s", text > (out "." ++specs[page] ".kiln")
  }
}

/^```/ && inside { inside = 0; finish(); next }
/^```/ { inside = 1; language = substr($0, 4); first = FNR + 1; text = ""; next }
inside { text = text $0 "\n" }
