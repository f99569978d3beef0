"""`boid report` on published runs, as the author of a paper uses it."""

import csv
import json
import re
import shutil
import statistics
import subprocess
from pathlib import Path

import pytest

from scripts.published import FOLDER
from tests.train.bucket import bucket  # noqa: F401

CONTROL = "results/nips_attnet_boid+model.partner=none_seed"
ODD_NAME = r"[a] w/o 50% $x_1^2$ \b {#} & <~|> λ=0.1"
ACL_PAPER = r"""\documentclass[11pt,twocolumn]{article}
\usepackage[a4paper,margin=2.5cm,columnsep=0.6cm]{geometry}
PACKAGES
\begin{document}
\input{table}
\end{document}
"""


@pytest.fixture(autouse=True)
def _beside_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("results").symlink_to(FOLDER)


@pytest.fixture
def rows(boid):
    """Returns each row's test set, name, number of seeds and baseline."""

    def report(*words):
        status, _, err = boid("report", *words, "-o", "table.csv")
        assert status == 0, err
        records = csv.DictReader(Path("table.csv").read_text().splitlines())
        return [
            (row["Data"], row["Our system"], int(row["Seeds"]), row.get("Baseline"))
            for row in records
            if row["Seeds"]
        ]

    return report


@pytest.fixture
def latex(boid):
    def report(*words):
        status, _, err = boid("report", *words, "-o", "table.tex")
        assert status == 0, err
        return Path("table.tex").read_text()

    return report


def cells_of(table):
    lines = [line.removesuffix(r" \\").split(" & ") for line in table.splitlines() if " & " in line]
    return {name: cells for name, *cells in lines[1:]}


def test_named_rows_keep_their_order_and_take_patterns_and_repeats(rows):
    found = rows(
        f"Ours={CONTROL}*",
        "Base=results/nips_attnet_seed0",
        "results/nips_tgcm_seed0",
        "Base=./results/nips_attnet_seed[02]/",
        "--baseline=Base",
    )
    assert found == [
        ("nips", "Ours", 3, "Base"),
        ("nips", "Base", 2, "Base"),
        ("nips", "tgcm", 1, "Base"),
    ]


def test_an_equals_sign_may_be_in_a_path_or_in_a_name(rows):
    assert rows(f"{CONTROL}0") == [("nips", "attnet_boid partner=none", 1, None)]
    assert rows(f"{CONTROL}*") == [("nips", "attnet_boid partner=none", 3, None)]
    assert rows(f"w/o gate, p=0.1={CONTROL}0") == [("nips", "w/o gate, p=0.1", 1, None)]
    Path("Ours=results").mkdir()
    Path("Ours=results/nips_tgcm_seed0").symlink_to(FOLDER / "nips_slm_seed0")
    assert rows("Ours=results/nips_tgcm_seed0") == [("nips", "slm", 1, None)]


def test_a_name_gets_a_row_on_each_corpus_and_is_the_baseline_of_each(rows):
    found = rows("A=results/[an][ci]*[ls]_attnet_seed0", "B=results/*_cnn_ptr*", "--baseline=A")
    assert found == [(data, name, 1, "A") for data in ("acl", "nips") for name in "AB"]


def test_a_baseline_is_a_name_first_and_otherwise_a_path_in_any_spelling(rows):
    Path("B").mkdir()
    named = ["A=results/nips_slm_seed0", "B=results/nips_tgcm_seed0"]
    expected = [("nips", "A", 1, "B"), ("nips", "B", 1, "B")]
    assert rows(*named, "--baseline=B") == expected
    assert rows(*named, "--baseline", FOLDER / "nips_tgcm_seed0") == expected


def test_a_pattern_may_be_in_a_bucket(rows, bucket):  # noqa: F811
    for seed in "01":
        shutil.copytree(FOLDER / f"nips_attnet_seed{seed}", bucket.folder / f"runs/a{seed}")
    assert rows("Ours=gs://store/runs/a*") == [("nips", "Ours", 2, None)]


@pytest.mark.parametrize(
    "words, message",
    [
        (["Ours=runs/a*"], "Ours=runs/a*: no run or file matches"),
        (["Ours="], "Ours=: no run or file matches"),
        (["A=results/nips_slm_seed0", "--baseline=a"], "a run's path, or one of 'A'"),
        (["A=results/nips_attnet_boid[+_]*none_seed0", f"B={CONTROL}0"], "in both A and B"),
        (
            ["A=results/nips_attnet_boid_seed0", f"A={CONTROL}1"],
            "by more than its seed (model.partner is 'none', not 'gold')",
        ),
        (["A=results/nips_slm_seed0", "--figure=gate"], "--figure is for a PDF"),
        (["A=results/nips_slm_seed0", "--figure=gate", "-o", "a.pdf"], "nothing to draw"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(boid, words, message):
    status, out, err = boid("report", *words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert [path.name for path in Path().iterdir()] == ["results"]


def test_a_difference_that_the_user_allows_is_averaged(rows):
    words = ["A=results/nips_attnet_boid_seed0", f"A={CONTROL}1", "--may-differ=model.partner"]
    assert rows(*words) == [("nips", "A", 2, None)]


def test_the_table_has_the_mean_and_deviation_of_the_recorded_scores(latex):
    table = latex("A=results/nips_attnet_seed*")
    runs = FOLDER.glob("nips_attnet_seed*")
    recorded = [json.loads((run / "metrics.json").read_text())["test"] for run in runs]
    expected = []
    for key, scale, digits in [("tau", 1, 3), ("pmr", 100, 1), ("acc_macro", 100, 1)]:
        values = [scale * scores[key] for scores in recorded]
        mean, deviation = statistics.mean(values), statistics.stdev(values)
        expected.append(rf"{mean:.{digits}f}$_{{\pm{deviation:.{digits}f}}}$")
    assert cells_of(table) == {"A": expected}
    assert "means over 3 seeds" in table and "standard deviation" in table
    assert "bold" not in table and "star" not in table


def test_the_best_is_bold_and_only_a_significant_gain_has_a_star(latex):
    table = latex(
        "Base=results/nips_attnet_seed*",
        "Level=results/nips_attnet_boid_seed0",
        "Worse=results/nips_seq2seq_seed0",
        "Better=results/nips_berson_albert_boid_seed0",
        "--baseline=Base",
    )
    taus = {name: cells[0] for name, cells in cells_of(table).items()}
    assert list(taus) == ["Base (3)", "Level (1)", "Worse (1)", "Better (1)"]
    assert [name for name in taus if "textbf" in taus[name]] == ["Better (1)"]
    assert [name for name in taus if "*" in taus[name]] == ["Better (1)"]

    scores = json.loads((FOLDER / "nips_seq2seq_seed0/metrics.json").read_text())["test"]
    low, high = scores["intervals"]["tau"]
    assert rf"\pm{(high - low) / 2:.3f}" in taus["Worse (1)"]
    assert r"95\% bootstrap interval" in table


def test_published_rows_come_only_on_request_and_are_never_bold(latex):
    words = ["A=results/nips_slm_seed0", "B=results/nips_tgcm_seed0"]
    assert list(cells_of(latex(*words))) == ["A", "B"]
    cells = cells_of(latex(*words, "--published"))
    assert len(cells) == 2 + 15
    assert cells["SIM"] == ["0.85", "42.29", "68.06"]
    assert cells["BERT4SO"] == ["0.75", "24.13", "--"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", [r"\usepackage{times,booktabs}\usepackage[T1]{fontenc}", ""])
def test_the_table_compiles_within_a_column_of_an_acl_paper(latex, packages):
    latex(
        "[Base]=results/nips_attnet_seed*",
        "[Base]=results/acl_attnet_seed0",
        f"{ODD_NAME}=results/nips_seq2seq_seed0",
        f"{'W' * 40}=results/nips_berson_albert_boid_seed0",
        "*=results/acl_cnn_ptr_seed0",
        "results/nips_berson_albert_boid+train*",
        "--baseline=[Base]",
        "--published",
    )
    Path("paper.tex").write_text(ACL_PAPER.replace("PACKAGES", packages))
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    compiled = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout
    assert r"Overfull \hbox" not in compiled.stdout


def test_a_name_stays_text_in_latex(latex):
    table = latex(f"{ODD_NAME}=results/nips_slm_seed0")
    assert (
        r"{[}a] w/o 50\% \$x\_1\textasciicircum{}2\$ \textbackslash{}b \{\#\} \& "
        r"\textless{}\textasciitilde{}\textbar{}\textgreater{} $\lambda$=0.1 & "
    ) in table


def test_a_pdf_has_a_page_as_wide_as_a_column_for_each_figure_in_truetype(boid, trained):
    for words, page_count in [([], 4), (["--figure=gate"], 1)]:
        assert boid("report", f"Ours={trained}", *words, "-o", "figures.pdf")[0] == 0
        pdf = Path("figures.pdf").read_bytes()
        points = [float(width) for width in re.findall(rb"/MediaBox \[ 0 0 (\S+)", pdf)]
        assert points == pytest.approx([7.7 / 2.54 * 72] * page_count)
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_the_page_says_how_a_row_differs_from_the_baseline(boid):
    boid("report", f"Ours={CONTROL}0", "Base=results/nips_attnet_boid_seed0", "--baseline=Base")
    page = Path("report.html").read_text().replace("&#39;", "'")
    assert "How it differs from Base" in page
    assert "<td>Ours</td><td>model.partner is 'none', not 'gold'</td>" in page
