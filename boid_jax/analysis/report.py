"""The reports that hold figures: the HTML page, and the PDF for a paper."""

import base64
import logging

from boid_jax.analysis import figures, tables
from boid_jax.analysis.pages import render
from boid_jax.analysis.systems import System, by_test_set
from boid_jax.errors import UserError

log = logging.getLogger(__name__)


def html_page(systems: list[System]) -> str:
    """Return one self-contained page with the scores, paired tests and figures of each test set."""
    sections = [_section(name, members) for name, members in by_test_set(systems).items()]
    return render("report.html", sections=sections, paper=tables.beside_paper(systems))


def _section(test_set: str, systems: list[System]) -> dict[str, object]:
    """Return what the page's template shows for one test set."""
    images = {}
    for kind in figures.KINDS.values():
        if figure := figures.draw(systems, kind, figures.PAGE_WIDTH):
            images[kind.title] = base64.b64encode(figures.as_png(figure)).decode()
    scores_without_test_set = [row[1:] for row in tables.all_scores(systems)]
    return {
        "test_set": test_set,
        "paragraphs": systems[0].scores["paragraphs"],
        "scores": scores_without_test_set,
        "differences": tables.setting_differences(systems),
        "tests": tables.paired_tests(systems),
        "images": images,
    }


def figures_pdf(systems: list[System], only: str | None = None) -> bytes:
    """Return a PDF with a page for each figure of each test set, as wide as a paper's column.

    Args:
        systems: The systems to draw.
        only: The name of the one kind of figure to draw. By default, all that the runs allow.

    Raises:
        UserError: If the runs have the data for no such figure.
    """
    kinds = [figures.KINDS[only]] if only else list(figures.KINDS.values())
    test_sets = by_test_set(systems)
    pages = []
    for test_set, members in test_sets.items():
        title = test_set if len(test_sets) > 1 else ""
        for kind in kinds:
            if figure := figures.draw(members, kind, figures.COLUMN_WIDTH, title):
                pages.append(figure)
                log.info("page %d: %s, on %s", len(pages), kind.title, test_set)
    if not pages:
        raise UserError(
            "there is nothing to draw. A point needs ten paragraphs, `position` and `gate` need a "
            "run's analysis.npz, `gate` needs BOID, and `oracle` needs a run's metrics.json"
        )
    return figures.as_pdf(pages)
