import csv
import io

from markdown_it import MarkdownIt

from boid_jax.analysis import tables
from boid_jax.analysis.runs import load_run
from boid_jax.analysis.systems import group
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


def test_a_published_row_goes_only_to_the_model_that_it_describes():
    names = ["nips_attnet_boid+model.partner=none_seed0", "nips_attnet_boid_seed0"]
    systems = group([load_run(str(FOLDER / name)) for name in names])
    _, control, boid, *others = tables.beside_paper(systems)
    assert (control[1:3], control[-3:]) == (["", "attnet_boid partner=none"], [""] * 3)
    scores = systems[1].runs[0].metrics["test"]
    tau = "{:.3f} [{:.3f}, {:.3f}]".format(scores["tau"], *scores["intervals"]["tau"])
    assert boid[1:5] == ["ATTNet+BOID", "attnet_boid", "1", tau]
    assert boid[-3:] == ["0.73", "30.98", "57.32"]
    assert len(others) == 14
    assert others[0] == ["nips", "Pairwise Model", *[""] * 5, "0.47", "19.72", "26.63"]
