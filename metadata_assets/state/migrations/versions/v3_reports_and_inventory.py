"""Adds the inventory, typed and numbered reports, and columns for letters, changes and rates."""

import json
import time
from collections import defaultdict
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
    _listings_into_inventory(*_create_inventory())
    op.add_column("metadata_assets_dead_letters", sa.Column("day", sa.Text))
    place = sa.Column("place", sa.Integer, nullable=False, server_default="0")
    op.add_column("metadata_assets_changes", place)
    booked_at = sa.Column("booked_at", sa.Double, nullable=False, server_default="0")
    op.add_column("metadata_assets_rates", booked_at)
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
    _number_steps()


def _number_steps() -> None:
    """The clock is all that tells the order of the steps so far, and their scope is unknown."""
    table, key = "metadata_assets_steps", ("pipeline", "run_id", "step")
    op.add_column(table, sa.Column("seq", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column(table, sa.Column("scope", sa.Text, nullable=False, server_default=""))
    steps, connection = sa.table(table, *map(sa.column, (*key, "began", "seq"))), op.get_bind()
    rows = connection.execute(sa.select(*steps.c[key]).order_by(steps.c.began)).mappings().all()
    for number, row in enumerate(rows, 1):
        connection.execute(steps.update().filter_by(**row).values(seq=number))
    op.drop_index("metadata_assets_step_order", table)
    op.create_index("metadata_assets_step_sequence", table, ["pipeline", "seq", "scope", "step"])


def _create_inventory() -> tuple[sa.Table, sa.Table]:
    def key() -> list[sa.Column[Any]]:
        return [
            sa.Column("inventory", sa.Integer, primary_key=True),
            sa.Column("urn", sa.LargeBinary, primary_key=True),
            sa.Column("aspect", sa.LargeBinary, primary_key=True),
        ]

    inventories = op.create_table(
        "metadata_assets_inventories",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("pipeline", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        sa.UniqueConstraint("pipeline", "target", name="metadata_assets_inventory_owner"),
    )
    keys = op.create_table(
        "metadata_assets_written_keys",
        *key(),
        sa.Column("mark", sa.SmallInteger, nullable=False),
        sa.Column("origin", sa.LargeBinary),
        sa.Column("digest", sa.BigInteger),
        sa.Column("created", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "metadata_assets_marked_keys",
        keys.name,
        ["inventory", "mark"],
        sqlite_where=sa.text("mark > 0"),
        postgresql_where=sa.text("mark > 0"),
    )
    elements = sa.Column("elements", sa.LargeBinary, nullable=False)
    op.create_table("metadata_assets_supplied_elements", *key(), elements)
    return inventories, keys


def _listings_into_inventory(inventories: sa.Table, keys: sa.Table) -> None:
    """A pipeline had a listing for each source, and has one inventory for all.

    Where there are several, each would remove the other's entities as stale. So they are kept as
    written, but count as listed only once a run lists them.
    """
    names, connection = ("pipeline", "target", "name", "document"), op.get_bind()
    checkpoints = sa.table("metadata_assets_checkpoints", *map(sa.column, names))
    is_listing = checkpoints.c.name == "listed"
    listings = defaultdict[tuple[str, str], list[list[str]]](list)
    for row in connection.execute(checkpoints.select().where(is_listing)).all():
        position = json.loads(row.document).get("position") or {}
        listings[row.pipeline, row.target].append(position.get("urns", []))
    for (pipeline, target), found in listings.items():
        document = json.dumps({"active_at": time.time()})
        insert = inventories.insert().values(pipeline=pipeline, target=target, document=document)
        number = connection.scalar(insert.returning(inventories.c.id))
        urns = {urn.encode(errors="surrogatepass") for listing in found for urn in listing}
        same = {"inventory": number, "aspect": b"status" if len(found) == 1 else b"", "mark": 0}
        if rows := [same | {"urn": urn} for urn in sorted(urns) if len(urn) <= 2000]:
            connection.execute(keys.insert(), rows)
    connection.execute(checkpoints.delete().where(is_listing))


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
