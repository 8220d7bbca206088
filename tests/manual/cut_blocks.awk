# Cuts the blocks of C out of Markdown pages, for tests to include. A block goes to FOLDER/PAGE/HEADING.inc, in lower
# case and with hyphens; later ones under the same heading go to HEADING-2.inc and so on. Prints each PAGE/HEADING.inc.
#
# usage: awk -v folder=FOLDER -f cut_blocks.awk PAGE.md...

function slug(text) {
    text = tolower(text)
    gsub(/[^a-z0-9]+/, "-", text)
    gsub(/^-|-$/, "", text)
    return text
}

FNR == 1 {
    page = FILENAME
    gsub(/.*\/|\.md$/, "", page)
    page = slug(page)
}

/^```/ {
    fenced = !fenced
    if (path) close(path)
    path = ""
    if ($0 != "```c") next
    name = page "/" heading
    if (++blocks[name] > 1) name = name "-" blocks[name]
    print name ".inc"
    path = folder "/" name ".inc"
    # The compiler's messages, and the library's, then point into the page.
    printf "#line %d \"%s\"\n", FNR + 1, FILENAME > path
    next
}

path { print > path }

!fenced && /^#+ / { heading = slug($0) }
