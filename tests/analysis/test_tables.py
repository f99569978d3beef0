import csv
import io

from markdown_it import MarkdownIt

from boid_jax.analysis import paper, tables
from boid_jax.analysis.runs import group, load_run
from scripts.published import FOLDER

ODD = [
    "=1+1",
    "-2+3",
    "@a",
    "a|b <i> *c* _d_ `e` [f](g) &amp; ~~h~~",
    r"50% $x_1^2$ \\ {#}",
    "a,\nb",
]


def test_markdown_shows_each_cell_as_it_is():
    tokens = MarkdownIt("js-default").parse(tables.as_markdown([["name"], *([c] for c in ODD)]))
    cells = [[(c.type, c.content) for c in t.children] for t in tokens if t.type == "inline"]
    assert cells[1:] == [[("text", cell.replace("\n", " "))] for cell in ODD]


def test_csv_holds_no_formula_and_keeps_numbers():
    (row,) = csv.reader(io.StringIO(tables.as_csv([[*ODD, "-0.25"]])))
    assert row == ["'=1+1", "'-2+3", "'@a", *ODD[3:5], "a, b", "-0.25"]


def test_latex_escapes_what_it_would_obey():
    lines = tables.as_latex([["name", "tau"], [ODD[4], "0.5"], ["[a] & b", ""]]).splitlines()
    assert lines[0] == r"\begin{tabular}{lr}"
    assert lines[4:6] == [
        r"50\% \$x\_1\textasciicircum{}2\$ \textbackslash{}\textbackslash{} \{\#\} & 0.5 \\",
        r"{[}a{]} \& b &  \\",
    ]


def test_table_2_gives_a_published_row_only_to_the_model_that_it_describes():
    names = ["nips_attnet_boid_seed0", "nips_attnet_boid+model.partner=none_seed0"]
    systems = group([load_run(str(FOLDER / name)) for name in names])
    _, *rows = paper.table_2(systems)
    assert len(rows) == 16
    assert rows[0] == ["nips", "Pairwise Model", *[""] * 5, "0.47", "19.72", "26.63"]
    scores = systems[0].runs[0].metrics["test"]
    tau = "{:.3f} [{:.3f}, {:.3f}]".format(scores["tau"], *scores["intervals"]["tau"])
    assert rows[10][1:5] == ["ATTNet+BOID", "attnet_boid model.partner=gold", "1", tau]
    assert rows[10][-3:] == ["0.73", "30.98", "57.32"]
    assert (rows[15][1:3], rows[15][-3:]) == (["", "attnet_boid model.partner=none"], [""] * 3)
