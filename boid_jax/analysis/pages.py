"""Self-contained HTML from `templates/`. All text is escaped, and pages run no scripts."""

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: object) -> str:
    """Return the HTML of a file in `templates/`, filled in with the values."""
    return _TEMPLATES.get_template(template).render(values) + "\n"
