"""The DAGs of each pipeline: their names, schedules and tasks."""

import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import (
    DAG,
    Asset,
    AssetOrTimeSchedule,
    CronDataIntervalTimetable,
    CronTriggerTimetable,
    Param,
    chain,
)

from metadata_assets.airflow.tasks import FORCE, BrokenRecipeOperator, StepOperator, WatchOperator
from metadata_assets.core.errors import Error, UsageError, describe
from metadata_assets.engine import steps
from metadata_assets.engine.steps import Step
from metadata_assets.recipe.finder import Finder
from metadata_assets.recipe.members import Member, namesakes, title
from metadata_assets.recipe.outline import Outline, outline
from metadata_assets.recipe.schema import Orchestration
from metadata_assets.recipe.variables import expand_those_set

_TAG = "metadata-assets"
_RETRY_DELAY = timedelta(seconds=10)
_FORCE_HELP = "Apply held removals, and pass `orchestration.max_change_percent`."


def dags_of(
    recipes: Sequence[str | Path], default_args: Mapping[str, Any], tags: Sequence[str]
) -> list[DAG]:
    finder, dags, taken = Finder(lenient=True), list[DAG](), dict[str, Member]()
    members = finder.listing(recipes).members
    _, wrong_order = finder.order_and_faults(members)
    for member in [*members, *finder.unmatched_entries(recipes)]:
        earlier = finder.earlier(member) if member.project and member not in wrong_order else []
        name = re.sub(r"[^\w-]+", "_", member.name)[:200]
        if (first := taken.setdefault(name, member)) is not member:
            name += f"_{zlib.crc32(f'{member.path}{len(dags)}'.encode()):08x}"
        pipeline = _PipelineDags(member, name, default_args, tags)
        try:
            recipe = outline(member)
            if first is not member:
                raise UsageError(namesakes([first, member]))
            if member in wrong_order:
                raise wrong_order[member]
        except Exception as error:  # An error of the DAG file would stop all of its DAGs.
            dags.append(pipeline.broken(error, earlier))
            continue
        dags.append(pipeline.run(recipe, earlier))
        # Where each run replaces the output, a backfill would leave only its last day.
        if any(stream.windowed for stream in recipe.streams) and not recipe.sink.finish:
            dags.append(pipeline.backfill(recipe))
        if recipe.verification.schedule:
            dags.append(pipeline.verify(recipe))
    if notifying := [name for name, member in taken.items() if member.written.get("notify")]:
        dags.append(_watcher(notifying[0], recipes, default_args, tags))
    return dags


def _watcher(
    name: str, recipes: Sequence[str | Path], default_args: Mapping[str, Any], tags: Sequence[str]
) -> DAG:
    """Gives the one DAG that watches all these pipelines. `name` is that of the first."""
    with DAG(
        f"metadata_assets_notify_{name}",
        description="Tells the recipes' `notify` recipients of killed runs and overdue pipelines.",
        schedule=CronTriggerTimetable("*/5 * * * *", timezone="UTC"),
        default_args=dict(default_args),
        tags=[_TAG, *tags],
        catchup=False,
        max_active_runs=1,
        is_paused_upon_creation=False,
    ) as dag:
        WatchOperator(task_id="notify", recipes=recipes, retries=0)
    return dag


@dataclass(frozen=True)
class _PipelineDags:
    """Makes the DAGs of one pipeline. Their ids are its name, and the kind of their runs."""

    member: Member
    name: str
    default_args: Mapping[str, Any]
    tags: Sequence[str]

    def run(self, recipe: Outline, earlier: Sequence[Member]) -> DAG:
        settings = recipe.orchestration
        with self._dag(
            "run",
            settings,
            recipe.source_type,
            description=f"Delivers what is new in the source {recipe.source_type}.",
            schedule=_schedule(settings, earlier),
            params={FORCE: Param(False, type="boolean", description_md=_FORCE_HELP)},
        ) as dag:
            self._add_tasks(steps.of_copy(recipe, by_day=False), [_asset(self.member)])
        return dag

    def backfill(self, recipe: Outline) -> DAG:
        with self._dag(
            "backfill",
            recipe.orchestration,
            recipe.source_type,
            description="Copies one UTC day, and leaves the checkpoint alone.",
            schedule=CronDataIntervalTimetable("@daily", timezone="UTC"),
            start_date=datetime.combine(recipe.orchestration.history_start, time(), UTC),
            is_paused_upon_creation=True,
            max_active_runs=2,
        ) as dag:
            self._add_tasks(steps.of_copy(recipe, by_day=True))
        return dag

    def verify(self, recipe: Outline) -> DAG:
        settings, verification = recipe.orchestration, recipe.verification
        with self._dag(
            "verify",
            settings,
            recipe.source_type,
            description="Compares the whole target with the source.",
            schedule=CronTriggerTimetable(verification.schedule, timezone=settings.timezone),
        ) as dag:
            self._add_tasks([steps.verification(repair=verification.repair)])
        return dag

    def broken(self, error: Exception, earlier: Sequence[Member]) -> DAG:
        """Keeps the pipeline's id and schedule, so that its runs fail and do not just cease."""
        member = self.member
        cause = str(error) if isinstance(error, Error) else f"{member.path}: {describe(error)}"
        settings = _readable_settings(member)
        with self._dag(
            "run",
            settings,
            "broken",
            description="This recipe cannot be loaded.",
            doc_md=f"This recipe cannot be loaded.\n\n```\n{cause.replace('`' * 3, '')}\n```",
            schedule=_schedule(settings, earlier),
        ) as dag:
            BrokenRecipeOperator(task_id="broken_recipe", member=member, cause=cause)
        return dag

    def _dag(self, kind: str, settings: Orchestration, tag: str, **arguments: Any) -> DAG:
        retries = {"retries": settings.retries}
        default_args = {
            **retries,
            "retry_delay": _RETRY_DELAY,
            "retry_exponential_backoff": 2.0,
            **self.default_args,
            **(retries if "retries" in settings.model_fields_set else {}),
            **({"owner": ", ".join(settings.owners)} if settings.owners else {}),
        }
        shown = title(self.member.name, self.member.path)
        dag = DAG(
            f"{self.name}_{kind}",
            dag_display_name=f"{shown}_{kind}",
            default_args=default_args,
            tags=[_TAG, tag[:100], *self.tags],
            catchup=False,
            **{"max_active_runs": 1} | arguments,
        )
        # Later releases start a run for each event, and those would pile up behind a slow pipeline.
        if hasattr(dag.timetable, "batch_asset_events"):
            dag.timetable.batch_asset_events = True
        return dag

    def _add_tasks(self, planned: Sequence[Step], outlets: Sequence[Asset] = ()) -> None:
        """A step runs also after one that fails for refused records.

        Airflow judges a run by its last task alone, so a last one waits for all steps to succeed.
        """
        is_alone = len(planned) == 1
        tasks = [
            StepOperator(
                task_id=step.name,
                member=self.member,
                steps=planned,
                doc=step.stream.description if step.stream else None,
                trigger_rule="all_done",
                outlets=list(outlets) if is_alone else [],
            )
            for step in planned
        ]
        chain(*tasks)
        if not is_alone:
            EmptyOperator(task_id="succeeded", outlets=list(outlets)).set_upstream(tasks)


def _asset(member: Member) -> Asset:
    """Gives the asset that each successful run of the pipeline updates."""
    return Asset(f"metadata-assets/{quote(member.name, safe='')}")


def _schedule(settings: Orchestration, earlier: Sequence[Member]) -> Any:
    assets = [_asset(member) for member in earlier]
    if not settings.schedule:
        return assets or None
    clock = CronTriggerTimetable(settings.schedule, timezone=settings.timezone)
    return AssetOrTimeSchedule(timetable=clock, assets=assets) if assets else clock


def _readable_settings(member: Member) -> Orchestration:
    """Takes from a broken recipe those keys of `orchestration` that are right."""
    block = member.written.get("orchestration")
    block = expand_those_set(block, member.variables.without_providers)
    right = {}
    for key, value in block.items() if isinstance(block, dict) else ():
        with suppress(ValueError):
            Orchestration.model_validate({key: value})
            right[key] = value
    return Orchestration.model_validate(right)
