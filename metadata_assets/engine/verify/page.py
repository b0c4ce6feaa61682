"""A verification's report as one HTML page that needs no other file and runs no script."""

import json
from datetime import UTC
from typing import Any

import jinja2

from metadata_assets.core.model.report import VERIFIED
from metadata_assets.core.model.results import RunReport, StepReport
from metadata_assets.engine.verify.kinds import FAULTS, LEFTOVERS, MEANINGS

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(
    number="{:,}".format,
    label=lambda kind: kind.replace("_", " ").capitalize(),
    time=lambda moment: f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
    value=lambda value: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
)


def render(report: RunReport, step: StepReport) -> str:
    failures = [problem for problem in step.problems if problem.severity == "failure"][:20]
    remarks = [it.advice if it.check == VERIFIED else it.message for it in failures]
    figures: dict[str, Any] = step.figures
    return _ENVIRONMENT.get_template("page.html").render(
        report=report,
        step=step,
        figures=figures,
        kinds=[kind for kind in MEANINGS if figures.get(kind)],
        remarks="\n".join(remarks).splitlines(),
        meanings=MEANINGS,
        differences=(*FAULTS, *LEFTOVERS),
    )
