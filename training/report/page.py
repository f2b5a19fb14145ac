"""The sections as one HTML page that needs no other file."""

import base64
import re
from importlib.resources import files

from jinja2 import Environment
from markupsafe import Markup, escape

from training.report.plots import as_png
from training.report.sections import HOLDS, Section


def render(model: str, summary: list[str], chapters: dict[str, list[Section]]) -> str:
    environment = Environment(autoescape=True)
    environment.filters["code"] = lambda text: Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))
    environment.filters["png"] = lambda plot: base64.b64encode(as_png(plot)).decode()
    findings = [(section, each) for sections in chapters.values() for section in sections for each in section.findings]
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    held = sum(finding.verdict == HOLDS for _, finding in findings)
    return template.render(model=model, summary=summary, chapters=chapters, findings=findings, held=held)
