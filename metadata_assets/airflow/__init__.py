"""Runs pipelines as Airflow DAGs. `build_dags` is the public name."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metadata_assets.core.errors import UsageError

if TYPE_CHECKING:
    from airflow.sdk import DAG

__all__ = ["build_dags"]


def build_dags(
    *recipes: str | Path, default_args: Mapping[str, Any] | None = None, tags: Iterable[str] = ()
) -> list["DAG"]:
    """Builds the DAGs of these recipes, folders or projects. Call it at the top of a DAG file.

    `default_args` go to every task, and `tags` to every DAG. It makes no network call, and needs
    none of the secrets.
    """
    try:
        from metadata_assets.airflow.dags import dags_of
    except ImportError as error:
        if (error.name or "").partition(".")[0] != "airflow":
            raise
        raise UsageError(
            f"build_dags needs Airflow 3.2 or later, as the extra `airflow` installs it: {error}."
        ) from None
    return dags_of(recipes, default_args or {}, list(tags))
