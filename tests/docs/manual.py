"""The README and docs/, taken apart."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@cache
def sections(file):
    """Each token of a page, with the anchor of the heading above it."""
    tokens = MarkdownIt().enable("table").parse(file.read_text(encoding="utf-8"))
    anchor, found = "", []
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            anchor = re.sub(r"[^\w -]", "", tokens[position + 1].content.lower()).replace(" ", "-")
        found.append((anchor, token))
    return found


def tokens_of(place):
    page, _, wanted = place.partition("#")
    return [token for anchor, token in sections(PAGES[page]) if anchor == wanted]


def blocks():
    """Every block of code, fenced or indented, as `page#anchor`. A section's later ones add `:2`, `:3` and so on."""
    counts, found = Counter(), {}
    for page, file in PAGES.items():
        for anchor, token in sections(file):
            if token.type in ("fence", "code_block"):
                counts[place := f"{page}#{anchor}"] += 1
                found[place if counts[place] == 1 else f"{place}:{counts[place]}"] = token.content
    return found


def rows(place, table=0):
    """The cells of one of a section's tables, without its head."""
    tables, is_in_row = [], False
    for token in tokens_of(place):
        if token.type == "table_open":
            tables.append([])
        elif token.type in ("tr_open", "tr_close"):
            if is_in_row := token.type == "tr_open":
                tables[-1].append([])
        elif token.type == "inline" and is_in_row:
            tables[-1][-1].append(token.content)
    return tables[table][1:]


def names_in(text):
    """The first word of each piece of code."""
    return [code.split()[0] for code in re.findall(r"`([^`]+)`", text)]


def names(place, table=0, column=0):
    return sorted(name for row in rows(place, table) for name in names_in(row[column]))
