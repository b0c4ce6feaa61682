"""The job that sends a pipeline's dead letters again."""

import dagster as dg

from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery.channel import WRITTEN
from metadata_assets.engine.delivery.retry import DEAD_LETTERS
from metadata_assets.engine.maintenance import retry_letters
from metadata_assets.orchestration import checks
from metadata_assets.orchestration.graph import PipelineGraph
from metadata_assets.orchestration.names import RETRY_JOB
from metadata_assets.orchestration.op_jobs import OpResult, op_job


def retry_job(graph: PipelineGraph, executor: dg.ExecutorDefinition) -> dg.JobDefinition:
    def retry(context: dg.OpExecutionContext, run: Run) -> OpResult:
        steps = retry_letters(run).steps
        checks.refresh(context.instance, run, graph)
        sent, left = (
            sum(step.sink.get(figure, 0) for step in steps.values())
            for figure in (WRITTEN, DEAD_LETTERS)
        )
        context.log.info(f"Records delivered: {sent:,}. Dead letters left: {left:,}.")
        return OpResult(steps)

    description = "Sends every dead letter again, at the source's current value."
    return op_job(graph.outline, executor, RETRY_JOB, description, retry)
