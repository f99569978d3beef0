"""Markdown as manuals are written. The sentences are model-written."""

import io
import textwrap
import time

import pytest

from boid_jax.data import first_splitter
from boid_jax.errors import UserError
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.reader import read_passages
from tests.text.support import A, B, a, b, paragraphs, read

DIALECTS = {
    "admonition": f'!!! warning "Mind the heat. Always."\n    {a}\n\n{b}',
    "admonition after a blank line": f"!!! note\n\n    {a}\n\n    ```\n    Go on.\n    ```\n\n{b}",
    "collapsed admonition": f"???+ tip\n\t{a}\n\n??? faq inline end\n    {b}",
    "tabs": f'=== "Gas"\n\n    {a}\n\n===+ "Wood"\n    {b}',
    "tab in an admonition": f'!!! example\n\n    === "Gas"\n\n        {a}\n\n{b}',
    "pymdown block": f"/// note | Heat\n{a}\n///\n\n{b}",
    "alerts": f"> [!NOTE]\n> {a}\n\n> [!warning]  \n> {b}",
    "alerts with more on the line": f"> [!tip]- Heat\n> {a}\n\n> [!NOTE] {b}",
    "nested divs": f":::: {{.columns}}\n::: column\n## Kiln\n{a}\n:::\n::: x\n{b}\n:::\n::::",
    "titled div": f":::tip[Heat]\n{a}\n:::\n{b}",
    "labelled formulas": f"{a}\n\n$$\nx = 1.\n$$ {{#eq-x}}\n\n$$ y $$ (2)\n\n{b}\n\n$$\nz\n$$",
    "formula with no blank lines": f"{a}\n$$\n- x\n$$ {{#eq-x}}\n{b}",
    "formula with a blank line": f"{a}\n\n$$\nx\n\ny\n$$ {{#eq-x}}\n\n{b}\n\n$$\nz\n$$",
    "LaTeX formulas": f"{a}\n\n\\begin{{align}}\nx &= 1.\n\\end{{align}}\n\n\\[\ny.\n\\]\n\n{b}",
    "attributes": f"{a}\n{{: .wide }}\n\n![A pot.](a.png){{width=50%}}\n\n[{B[0]}]{{.x}} {B[1]}",
    "templates": f'{{{{< note >}}}}\n{a}\n{{{{< /note >}}}}\n\n{{% if x %}}\n{b}\n--8<-- "x.md"',
    "template in a link": f'[{A[0]}]({{{{< ref "kiln" >}}}}) {A[1]} {A[2]}\n\n[TOC]\n\n{b}',
    "markup in code": f"{a}\n\n```md\n::: tip\n$$\n!!! note\n```\n\n{b}\n\n<!--\n:::\nNo.\n-->",
}
MDX = f"""\
import Kiln, {{
  Shelf,
}} from "./kiln";
import './style.css'
export const cones = {{
  low: "It melts. It runs.",

  high: 10,
}};

{{/* Rewrite this.

It is old. */}}

<Kiln
  onHeat={{() => set({{ cone: 6 }})}}
>
    <Shelf label="Top">
        The *kiln* cooled overnight. {{/* Or so. */}}{A[1]} {A[2]}
    </Shelf>
</Kiln>

<Note>{b}</Note> <Badge count={{3}} />
"""


@pytest.mark.parametrize("name", DIALECTS)
def test_markup_is_dropped_and_the_prose_inside_it_is_read(name):
    assert read(DIALECTS[name], "x.md") == [A, B]
    assert read("\ufeff" + DIALECTS[name].replace("\n", "\r\n"), "X.QMD") == [A, B]


def test_mdx():
    found = paragraphs(MDX, "x.mdx")
    assert [(each.sentences, each.line) for each in found] == [(A, 19), (B, 23)]


def test_prose_that_starts_like_mdx_is_kept():
    sentences = ["You may import 'old' files or export default settings.", "Then export them."]
    wrapped = " ".join(sentences).replace(" import", "\nimport").replace(" export", "\nexport")
    assert read(wrapped, "x.mdx") == [sentences]


def test_markup_inside_an_admonition_is_dropped():
    assert read("!!! tip\n    Open the *lid*. See [the map](a.md).", "x.md") == [
        ["Open the lid.", "See the map."]
    ]


def test_inline_code_is_never_split():
    sentences = ["Call `Kiln.Fire now` first.", "`hot ? Wait : Go` decides.", 'Type `"` or `a. B`.']
    assert read(" ".join(sentences), "x.md") == [[text.replace("`", "") for text in sentences]]
    assert read("- Run `a.B`\n- Run `c`", "x.md") == [["Run a.B", "Run c"]]


def test_the_first_splitter_gets_inline_code_as_plain_text():
    (passage,) = read_passages(io.BytesIO(b"Run `fire` once. Then rest."), "x.md", ReadOptions())
    assert first_splitter.divide(passage, "en").sentences == ["Run fire once.", "Then rest."]


@pytest.mark.parametrize("width", [30, 50, 70])
def test_a_wrapped_sentence_may_end_in_a_colon(width):
    sentence = "To fire the bowls that came in from the studio in North Devon, Anna runs this:"
    assert read(f"{textwrap.fill(sentence, width)}\n\n{a}", "x.md") == [[sentence], A]


def test_a_wrapped_sentence_of_plain_text_may_end_in_a_colon():
    sentence = "To fire the bowls that came in from the studio, run this:"
    assert read(f"{textwrap.fill(sentence, 35)}\n\n{a}") == [[sentence], A]


@pytest.mark.parametrize("name", ["x.rst", "X.RST", "x.rst.txt", "standard input"])
def test_restructured_text_is_refused_by_name(name):
    with pytest.raises(UserError, match="the format .rst is not read"):
        read(f"{a}\n\n.. note:: Mind the heat.\n", name)


@pytest.mark.parametrize("piece", ["{/* x\n\n", "{% x\n\n", "<Kiln {\n\n", "$$ x\n\n", "{/*"])
def test_markup_that_is_never_closed_is_read_quickly(piece):
    began = time.process_time()
    assert read(f"{a}\n\n" + piece * 3000, "x.md")[0] == A
    assert time.process_time() - began < 5


@pytest.mark.parametrize(
    "front",
    [
        "---\n# A comment.\n\n# Another.\ntitle: Pots are here.\n---",
        "---\n\n'og.title': Pots are here.\n...",
        '+++\n# A comment.\n[extra]\ntitle = "Pots are here."\n+++',
    ],
)
def test_front_matter_may_start_with_a_comment(front):
    assert read(f"{front}\n\n{b}", "x.md") == read(f"{front}\n\n{b}", "stdin") == [B]


def test_prose_between_rules_is_no_front_matter():
    assert read(f"---\n# Farm\n\n{b}\n\n---\n", "x.md") == [B]
