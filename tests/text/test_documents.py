import subprocess
import sys

import pytest

from boid_jax.errors import UserError
from tests.text.support import A, B, a, b, docx, paragraphs, parquet, read, xlsx

MARKDOWN = f"""\
---
title: Notes. On pots.
---
Pottery
=======

The *kiln* cooled [overnight](https://example.org/a.b). By dawn,
the `glaze` had cracked.<!-- Or so. -->
![A bowl.](bowl.png)Ren&eacute;e’s <b>bowl</b> survived.

~~~python
# Not a heading.

print("No. Text.")
~~~

| Pot | Cone |
|---|---|
| A big bowl | 6 |

$$
x = 1.
$$

> {B[0]}
> {B[1]}

3. {B[0]}
1. {B[1]}
"""
HTML = f"""\
<html><head><title>No. Text.</title><style>p {{ color: red }}</style>
<body><nav><ul><li>Home<li>About</ul></nav><h1>Pottery</h1>
<div>The <em>kiln</em> cooled   overnight. By dawn,
the glaze had cracked.<script>say("No. Text.")</script><br>
Ren&eacute;e&rsquo;s bowl survived.</div><pre>x = 1.</pre>
<table><tr><th>Id<th>Story<tr><td>1<td>{b}</table>
<ol type=A><li><p>{B[0]}</p>
<li>{B[1]}</ol><footer>All rights reserved.</footer>
"""


@pytest.mark.parametrize(
    ("name", "text", "lines", "labels"),
    [
        ("x.md", MARKDOWN, [[7, 7, 9], [25, 26], [28, 29]], ["3.", "1."]),
        ("x.html", HTML, [[3, 3, 5], [6, 6], [7, 8]], ["A.", "B."]),
    ],
    ids=["markdown", "html"],
)
def test_markup_is_dropped_and_lines_are_kept(name, text, lines, labels):
    found = paragraphs(text, name)
    assert [p.sentences for p in found] == [A, B, B]
    assert [p.lines for p in found] == lines
    assert found[-1].labels == labels


def test_markdown_keeps_what_only_looks_like_markup():
    sentences = ["A List<int> ends in <eos>.", "So $a*b*c$ and $\\{x\\}$ hold.", "It is $5 or $6."]
    assert read(" ".join(sentences), "x.md") == [sentences]
    assert read(f"\t{a}\n\n    x = 1\n\n{b}", "x.md") == [A, B]
    assert read("Peel it\nSlice it\nEat it", "x.md") == [["Peel it", "Slice it", "Eat it"]]


def test_markdown_footnotes_and_rules():
    assert read(f"{B[0]}[^1] {B[1]}\n\n[^1]: {a}", "x.md") == [B]
    assert read(f"{a}\n---\n{b}", "x.md") == read("\n".join([*A, "---", *B])) == [A, B]


def test_a_document_of_single_sentences_has_a_paragraph_for_each_heading():
    assert read("\n\n".join([*A, "# Farm", *B]), "x.md") == [A, B]
    assert read(docx(*A, ("Farm", "Heading 1"), *B), "x.docx") == [A, B]


def test_word():
    listed = [(text, "List Number") for text in A]
    typed = [f"{label}.\t{text}" for label, text in zip("AB", B, strict=True)]
    found = paragraphs(docx(("Notes", "Title"), a, *listed, b, *typed), "x.docx")
    assert [(p.sentences, p.line) for p in found] == [(A, 2), (A, 3), (B, 6), (B, 7)]
    assert [p.labels for p in found] == [[""] * 3, ["1.", "2.", "3."], [""] * 2, ["A.", "B."]]


def test_excel(caplog):
    table = [["My export"], [], ["ID", "Text"], [1, a], [None, None], [2, b]]
    found = paragraphs(xlsx(Notes=[["Made on Monday."]], Data=table), "x.xlsx")
    assert [(p.sentences, p.line, p.id) for p in found] == [(A, 4, "1"), (B, 6, "2")]
    assert "skipped the sheet 'Notes'" in caplog.text
    assert read(xlsx(One=[A], Two=[[text] for text in B]), "x.xlsx") == [A, B]


@pytest.mark.parametrize(
    "columns",
    [
        {"id": [1, 2], "sentences": [A, B], "picture": [b"\xff", None]},
        {"title": ["A pot", "A fox", "None"], "abstract": [a, b, None]},
        {"doc_id": [7, 7, 7, 8, 8], "sentence": A + B},
    ],
)
def test_parquet(columns):
    assert read(parquet(**columns), "x.parquet") == [A, B]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.docx", a, "x.docx: this is no .docx file, or is damaged"),
        ("x.xlsx", a, "x.xlsx: this is no .xlsx file"),
        ("x.parquet", a, "x.parquet: this is no .parquet file"),
        ("x.md", f"```\n{a}\n```", "only headings, code or other markup.*--format"),
        ("x.html", f"<p>{a}\n<nav>{b}", "line 2: <nav> is not closed"),
        ("x.html", f"<p>{a}\n<!-- {b}", "line 2: a tag or comment is not closed"),
    ],
)
def test_bad_documents(name, content, message):
    with pytest.raises(UserError, match=message):
        read(content, name)


def test_a_format_library_is_imported_only_for_its_format():
    code = "import sys, boid_jax.text.reader; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"markdown_it", "mammoth", "python_calamine", "pyarrow"} & set(loaded)
