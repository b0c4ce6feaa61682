"""Stores reports as typed records, and adds a dead letter's day and a kept change's place."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

_COUNTS = (
    *("unconfirmed", "dead_letters", "dead_letters_by_reason"),
    *("changes_kept_for_undo", "deletions_kept_for_undo"),
)


def upgrade() -> None:
    op.add_column("metadata_assets_dead_letters", sa.Column("day", sa.Text))
    place = sa.Column("place", sa.Integer, nullable=False, server_default="0")
    op.add_column("metadata_assets_changes", place)
    op.execute(
        "UPDATE metadata_assets_changing_runs SET gap = 'They are those to `forward_to`.' "
        "WHERE gap IS NULL AND target LIKE 'datahub-lite %#% and %'"
    )
    key = ("pipeline", "run_id", "step")
    steps = sa.table("metadata_assets_steps", *map(sa.column, (*key, "report")))
    connection = op.get_bind()
    for row in connection.execute(sa.select(*steps.c[key])).mappings().all():
        stored = connection.execute(sa.select(steps.c.report).filter_by(**row)).scalar_one()
        report = json.dumps(_typed(row["step"], json.loads(stored)))
        connection.execute(steps.update().filter_by(**row).values(report=report))


def _typed(step: str, old: dict[str, Any]) -> dict[str, Any]:
    source, sink = old["source"], old["sink"]
    opened_sink = "total_records_written" in sink
    delivery = {"opened_sink": opened_sink, "written": sink.pop("total_records_written", 0)}
    checks = {it["message"]: name for name, it in old.get("failed_checks", {}).items()}
    if sink.get("dead_letters"):  # The first format did not store which check a message failed.
        checks |= {text: "dead_letters" for text in old["failures"] if " not delivered" in text}
    new = {
        "kind": _kind(step, opened_sink),
        "outcome": old["outcome"],
        "delivery": delivery | {name: sink.pop(name) for name in _COUNTS if sink.get(name)},
        "by_day": source.pop("by_day", {}),
        "source_figures": source,
        "sink_figures": sink,
        "problems": [
            {"severity": severity, "text": text, "check": checks.get(text)}
            for severity in ("warning", "failure")
            for text in old[f"{severity}s"]
        ],
    }
    if "error" in old:
        kind = old.get("error_kind", "usage" if "wrong_recipe" in old else "permanent")
        new["error"] = {"kind": kind, "message": old["error"]}
    if "stop_time" in old:
        new["timing"] = {name: old.get(name) for name in ("stop_time", "seconds", "window")}
    return new


def _kind(step: str, opened_sink: bool) -> str:
    if step == "verification":
        return "repair" if opened_sink else "verify"
    endings = {"undo": "undo", "_by_day": "backfill", "_dead_letters": "retry"}
    return next((kind for ending, kind in endings.items() if step.endswith(ending)), "run")
