"""Shows each recipe that cannot be loaded as a failed asset, and fails a run to say so."""

import zlib
from collections.abc import Mapping
from datetime import UTC, datetime

import dagster as dg

from metadata_assets.core.errors import Error, describe
from metadata_assets.core.redaction import redact
from metadata_assets.orchestration.names import asset_key, identifier, key_part
from metadata_assets.recipe.members import Member

GROUP = "broken_recipes"


def broken_definitions(errors: Mapping[Member, Exception]) -> dg.Definitions:
    """Dagster colours an asset red only after a failed run, so a sensor asks for one."""
    if not errors:
        return dg.Definitions()
    causes = {_key(member): _cause(member, error) for member, error in errors.items()}
    name = f"{GROUP}_{_checksum(sorted(causes))}"  # Each component has its own.
    job = dg.define_asset_job(
        name,
        list(causes),
        description="Fails with the cause for each recipe that cannot be loaded.",
        executor_def=dg.in_process_executor,
        run_tags={"dagster/retry_on_asset_or_op_failure": "false"},
    )

    @dg.sensor(
        name=f"{name}_sensor",
        job=job,
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Fails a run once a day, for as long as a recipe cannot be loaded.",
    )
    def sensor() -> dg.RunRequest:
        return dg.RunRequest(f"{datetime.now(UTC).date()} {_checksum(causes)}")

    assets = [_failing_asset(key, cause) for key, cause in causes.items()]
    return dg.Definitions(assets, jobs=[job], sensors=[sensor])


def _failing_asset(key: dg.AssetKey, cause: str) -> dg.AssetsDefinition:
    text = (
        f"This cannot be loaded.\n\n```\n{cause.replace('```', '')}\n```\n\n"
        "Mend it, and reload the definitions."
    )

    @dg.multi_asset(
        name=identifier(key.path[2], key.path[1]),
        specs=[dg.AssetSpec(key, description=text, group_name=GROUP, kinds={"yaml"})],
    )
    def fail() -> None:
        raise dg.Failure(cause, allow_retries=False)

    return fail


def _key(member: Member) -> dg.AssetKey:
    # The checksum tells apart files of one name in several folders, and one file's pipelines.
    checksum = _checksum([str(member.path), member.entries, member.variables.given])
    name = member.name if member.is_named_by_project else member.path.name
    return asset_key(GROUP, checksum, key_part(name))


def _cause(member: Member, error: Exception) -> str:
    return redact(str(error) if isinstance(error, Error) else f"{member.path}: {describe(error)}")


def _checksum(value: object) -> str:
    return f"{zlib.crc32(ascii(value).encode()):08x}"
