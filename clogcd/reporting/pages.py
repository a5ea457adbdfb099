"""Renders the HTML templates."""

from typing import Any

import jinja2

from clogcd.reporting.tables import format_interval, format_percent


def render_template(template: str, **values: Any) -> str:
    """Renders the file `template` in `templates/` with `values`, which are HTML-escaped."""
    loader = jinja2.PackageLoader("clogcd.reporting")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(percent=format_percent, interval=format_interval)
    return environment.get_template(template).render(**values)
