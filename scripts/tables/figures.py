"""The docs' figures."""

from pathlib import Path

from matplotlib.figure import Figure

from boid_jax.benchmark import report
from scripts import published
from scripts.tables import interaction

_PAPERS_GAIN_ON_ARXIV = 0.02  # in tau, of ATTNet+BOID over ATTNet: Table 2 of Bai et al.


def draw_pieces(path: Path) -> None:
    """Draw what a second decoder and the interaction add on arXiv, beside the paper's gain."""
    figure = Figure((7, 1.9), layout="constrained")
    axes = figure.subplots()
    for label, gains in interaction.gains_of_the_pieces().items():
        axes.plot(gains["tau"]["interval"], [label, label], "C0-")
        (ours,) = axes.plot(gains["tau"]["difference"], label, "C0o")
    (papers,) = axes.plot(_PAPERS_GAIN_ON_ARXIV, "Both together", "C1x")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.legend(
        [ours, papers],
        ["Ours, with its 95% interval", "The paper's"],
        loc="upper right",
        fontsize="small",
    )
    axes.set_xlabel("Gain in tau on arXiv")
    axes.set_xlim(-0.01, 0.03)
    axes.margins(y=0.3)
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)


def draw_gains(path: Path) -> None:
    """Draw BOID's gain over its control in each comparison, beside the paper's gain."""
    figure = Figure((8, 2.5), layout="constrained")
    axes = figure.subplots()
    for label, gains, papers_gain in interaction.comparisons():
        if gains:
            axes.plot(gains["tau"]["interval"], [label, label], "C0-")
            axes.plot(gains["tau"]["difference"], label, "C0o")
            axes.plot(papers_gain, label, "C1x")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel("BOID's gain in tau over its control, with 95% interval; ×: the paper's")
    axes.margins(y=0.15)
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)


def draw_benchmark(path: Path) -> None:
    """Draw the published timings of the decoders, as `--mode=benchmark` draws its own."""
    path.write_bytes(report.plot(published.measurement("benchmark")["rows"]))
