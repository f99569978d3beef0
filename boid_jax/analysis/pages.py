"""Self-contained HTML. Text is escaped unless it is `Html` already, and pages run no scripts."""

import html
from collections.abc import Iterable, Sequence

_STYLE = """
body { font: 16px/1.55 system-ui, sans-serif; color: #1c2430 }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-top: 1px solid #d8dde4; padding-top: 1rem }
table { border-collapse: collapse; margin: .8rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #e4e8ed }
th, td { text-align: left; vertical-align: top }
td, p, h2 { overflow-wrap: break-word }
th { font-size: .85rem; color: #55606e }
.note { color: #55606e; font-size: .9rem }
.scroll { overflow-x: auto }
summary { cursor: pointer }
img { max-width: 100% }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class Html(str):
    """Markup that is safe to insert as it is."""


def join(*parts: object) -> Html:
    return Html(
        "".join(part if isinstance(part, Html) else html.escape(str(part)) for part in parts)
    )


def tag(name: str, *children: object, **attributes: str) -> Html:
    given = "".join(
        f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items()
    )
    return Html(f"<{name}{given}>" + ("" if name == "img" else f"{join(*children)}</{name}>"))


def note(text: str) -> Html:
    return tag("p", text, class_="note")


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Html:
    head = tag("tr", *(tag("th", cell) for cell in header))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", head, *body), class_="scroll")


def page(title: str, *body: object) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"{tag('title', title)}<style>{_STYLE}</style></head>"
        f"{tag('body', tag('h1', title), *body)}</html>\n"
    )
