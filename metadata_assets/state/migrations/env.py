"""Alembic's entry point. `StateStore` hands it a connection."""

from alembic import context

from metadata_assets.state.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
