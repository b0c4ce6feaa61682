"""Adds the records that await the target and the changes that runs made, and groups reasons."""

import sqlalchemy as sa
from alembic import op

from metadata_assets.state.reasons import group_of

revision = "2"
down_revision = "1"


def upgrade() -> None:
    byte_ordered = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    sequence = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "metadata_assets_pending",
        sa.Column("seq", sequence, primary_key=True),
        sa.Column("pipeline", sa.Text, nullable=False),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("id", byte_ordered, nullable=False),
        sa.Column("sort", byte_ordered, nullable=False),
        sa.Column("envelope", sa.Text, nullable=False),
        sa.Column("value", sa.LargeBinary, nullable=False),
        sa.Column("system_metadata", sa.LargeBinary),
        sa.Column("added_at", sa.Double, nullable=False),
        sa.Index("metadata_assets_pending_order", "pipeline", "route", "kind", "sort"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "metadata_assets_changing_runs",
        sa.Column("pipeline", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("began", sa.Double, nullable=False),
        sa.Column("gap", sa.Text),
    )
    op.create_table(
        "metadata_assets_changes",
        sa.Column("seq", sequence, primary_key=True),
        sa.Column("pipeline", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("id", byte_ordered, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("before", sa.LargeBinary),
        sa.Column("after", sa.LargeBinary),
        sa.Column("system_metadata", sa.LargeBinary),
        sa.Index("metadata_assets_change_order", "pipeline", "run_id", "id"),
        sqlite_autoincrement=True,
    )
    _group_reasons()


def _group_reasons() -> None:
    op.add_column(
        "metadata_assets_dead_letters",
        sa.Column("reason_group", sa.Text, nullable=False, server_default=""),
    )
    columns = [sa.column(name, sa.Text) for name in ("reason", "reason_group")]
    letters = sa.table("metadata_assets_dead_letters", sa.column("seq", sa.BigInteger), *columns)
    connection = op.get_bind()
    listing = sa.select(letters.c.seq, letters.c.reason).order_by(letters.c.seq).limit(1000)
    update = letters.update().where(letters.c.seq == sa.bindparam("letter"))
    after = 0
    while rows := connection.execute(listing.where(letters.c.seq > after)).all():
        groups = [{"letter": seq, "text": group_of(reason)} for seq, reason in rows]
        connection.execute(update.values(reason_group=sa.bindparam("text")), groups)
        after = rows[-1].seq
