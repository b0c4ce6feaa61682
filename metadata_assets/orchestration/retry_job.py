"""The job that sends a pipeline's dead letters again."""

import dagster as dg

from metadata_assets.delivery.channel import WRITTEN
from metadata_assets.delivery.retry import DEAD_LETTERS
from metadata_assets.delivery.run import Run
from metadata_assets.model.results import RunReport
from metadata_assets.operations.state import retry_letters
from metadata_assets.orchestration import checks, execution
from metadata_assets.orchestration.graph import PipelineGraph
from metadata_assets.orchestration.names import RETRY_JOB, identifier, job_name


def retry_job(graph: PipelineGraph, executor: dg.ExecutorDefinition) -> dg.JobDefinition:
    outline = graph.outline

    @dg.op(
        name=identifier(outline.name, "dead_letters"),
        out=dg.Out(dg.Nothing),
        tags=execution.op_tags(outline),
        required_resource_keys=execution.resource_keys(outline),
        retry_policy=execution.retry_policy(outline),
    )
    def retry(context: dg.OpExecutionContext) -> None:
        def work(run: Run) -> RunReport:
            report = retry_letters(run)
            checks.refresh(context.instance, run, graph)
            return report

        steps = execution.execute(context, outline, work).steps
        sent, left = (
            sum(step.sink.get(figure, 0) for step in steps.values())
            for figure in (WRITTEN, DEAD_LETTERS)
        )
        context.log.info(f"Records delivered: {sent:,}. Dead letters left: {left:,}.")
        execution.fail_if_incomplete(context, outline, steps)

    @dg.job(
        name=job_name(outline, RETRY_JOB),
        description="Sends every dead letter again, at the source's current value.",
        executor_def=executor,
        tags=execution.op_tags(outline),
    )
    def job() -> None:
        retry()

    return job
