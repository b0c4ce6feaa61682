"""The state store's tables as they are today. A change here needs a migration."""

import sqlalchemy as sa

VERSION = "3"
VERSION_TABLE = "metadata_assets_version"

metadata = sa.MetaData()

_SEQUENCE = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_BYTE_ORDERED = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

checkpoints = sa.Table(
    "metadata_assets_checkpoints",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("stream", sa.Text, nullable=False),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("document", sa.Text, nullable=False),
)

dead_letters = sa.Table(
    "metadata_assets_dead_letters",
    metadata,
    sa.Column("seq", _SEQUENCE, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("id", _BYTE_ORDERED, nullable=False),
    sa.Column("stream", sa.Text, nullable=False),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("envelope", sa.Text, nullable=False),
    sa.Column("value", sa.LargeBinary, nullable=False),
    sa.Column("system_metadata", sa.LargeBinary),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("readable", sa.Boolean, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("first_failed", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("reason_group", sa.Text, nullable=False, server_default=""),
    sa.Column("day", sa.Text),
    sa.UniqueConstraint("pipeline", "route", "id", name="metadata_assets_dead_letter_id"),
    sa.Index("metadata_assets_dead_letter_order", "pipeline", "route", "seq"),
    sqlite_autoincrement=True,
)

pending = sa.Table(
    "metadata_assets_pending",
    metadata,
    sa.Column("seq", _SEQUENCE, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("id", _BYTE_ORDERED, nullable=False),
    sa.Column("sort", _BYTE_ORDERED, nullable=False),
    sa.Column("envelope", sa.Text, nullable=False),
    sa.Column("value", sa.LargeBinary, nullable=False),
    sa.Column("system_metadata", sa.LargeBinary),
    sa.Column("added_at", sa.Double, nullable=False),
    sa.Index("metadata_assets_pending_order", "pipeline", "route", "kind", "sort"),
    sqlite_autoincrement=True,
)

changing_runs = sa.Table(
    "metadata_assets_changing_runs",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("began", sa.Double, nullable=False),
    sa.Column("gap", sa.Text),
)

changes = sa.Table(
    "metadata_assets_changes",
    metadata,
    sa.Column("seq", _SEQUENCE, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("id", _BYTE_ORDERED, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("before", sa.LargeBinary),
    sa.Column("after", sa.LargeBinary),
    sa.Column("system_metadata", sa.LargeBinary),
    sa.Column("place", sa.Integer, nullable=False, server_default="0"),
    sa.Index("metadata_assets_change_order", "pipeline", "run_id", "id"),
    sqlite_autoincrement=True,
)

inventories = sa.Table(
    "metadata_assets_inventories",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("document", sa.Text, nullable=False),
    sa.UniqueConstraint("pipeline", "target", name="metadata_assets_inventory_owner"),
)

written_keys = sa.Table(
    "metadata_assets_written_keys",
    metadata,
    sa.Column("inventory", sa.Integer, primary_key=True),
    sa.Column("urn", sa.LargeBinary, primary_key=True),
    sa.Column("aspect", sa.LargeBinary, primary_key=True),
    sa.Column("mark", sa.SmallInteger, nullable=False),
    sa.Column("origin", sa.LargeBinary),
    sa.Column("digest", sa.BigInteger),
    sa.Column("created", sa.BigInteger),
    sa.Index(
        "metadata_assets_marked_keys",
        *("inventory", "mark"),
        sqlite_where=sa.text("mark > 0"),
        postgresql_where=sa.text("mark > 0"),
    ),
    sqlite_with_rowid=False,
)

supplied_elements = sa.Table(
    "metadata_assets_supplied_elements",
    metadata,
    sa.Column("inventory", sa.Integer, primary_key=True),
    sa.Column("urn", sa.LargeBinary, primary_key=True),
    sa.Column("aspect", sa.LargeBinary, primary_key=True),
    sa.Column("elements", sa.LargeBinary, nullable=False),
)

steps = sa.Table(
    "metadata_assets_steps",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("step", sa.Text, primary_key=True),
    sa.Column("stop_time", sa.Text, nullable=False),
    sa.Column("began", sa.Text, nullable=False),
    sa.Column("recipe", sa.Text, nullable=False),
    sa.Column("report", sa.Text, nullable=False),
    sa.Column("seq", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("scope", sa.Text, nullable=False, server_default=""),
    sa.Index("metadata_assets_step_sequence", "pipeline", "seq", "scope", "step"),
)

notes = sa.Table(
    "metadata_assets_notes",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("document", sa.Text, nullable=False),
)

rates = sa.Table(
    "metadata_assets_rates",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("busy_until", sa.Double, nullable=False),
    sa.Column("booked_at", sa.Double, nullable=False, server_default="0"),
)
