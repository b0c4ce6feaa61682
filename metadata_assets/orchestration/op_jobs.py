"""A job of one step that materializes nothing, for what an operator does by hand."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import dagster as dg

from metadata_assets.core.model.results import StepReport
from metadata_assets.engine.context import Run
from metadata_assets.orchestration import execution
from metadata_assets.orchestration.names import identifier, job_name
from metadata_assets.recipe.loader import Outline


class OpResult(NamedTuple):
    steps: Mapping[str, StepReport]
    """Their failures fail the run."""
    metadata: Mapping[str, Any] = {}
    """Shown with the step's output."""


def op_job(
    outline: Outline,
    executor: dg.ExecutorDefinition,
    name: str,
    description: str,
    work: Callable[[dg.OpExecutionContext, Run], OpResult],
    config: Mapping[str, dg.Field] | None = None,
) -> dg.JobDefinition:
    tags = execution.op_tags(outline)

    @dg.op(
        name=identifier(outline.name, name, "step"),
        out=dg.Out(dg.Nothing),
        config_schema=config,
        tags=tags,
        required_resource_keys=execution.resource_keys(outline),
        retry_policy=execution.retry_policy(outline),
    )
    def step(context: dg.OpExecutionContext) -> Iterator[dg.Output[None]]:
        result = execution.execute(context, outline, partial(work, context))
        yield dg.Output(None, metadata=result.metadata)
        execution.fail_if_incomplete(context, outline, result.steps)

    @dg.job(name=job_name(outline, name), description=description, executor_def=executor, tags=tags)
    def job() -> None:
        step()

    return job
