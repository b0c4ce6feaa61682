"""Shows in Dagster the steps that `follow` ran. It runs as a short-lived process of its own."""

import pickle
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import dagster as dg

from metadata_assets.core.errors import describe
from metadata_assets.core.model.report import COMPLETE, Problem
from metadata_assets.core.model.results import StepReport
from metadata_assets.engine import steps
from metadata_assets.orchestration import launch, pruning, results
from metadata_assets.orchestration.names import asset_key
from metadata_assets.orchestration.steps import as_assets
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.outline import outline


def report_without_a_run(recipe: RecipeAddress, reports: Mapping[str, StepReport]) -> None:
    """Reports each step's materialization and checks. An error fails the check `complete`."""
    pipeline = outline(recipe)
    with launch.open_instance() as instance:
        for step in as_assets(pipeline, list(map(steps.copy, pipeline.streams))):
            if not (report := reports.get(step.name)):
                continue
            key, checks = asset_key(pipeline.name, step.name), list(step.checks)
            if report.error:
                problem = Problem("failure", report.error.message)
                report, checks = replace(report, problems=[problem]), [COMPLETE]
            else:
                event = dg.AssetMaterialization(key, "By `follow`.", results.metadata(report))
                instance.report_runless_asset_event(event)
            for name in checks:
                result = results.check_of(name, report)
                evaluation = dg.AssetCheckEvaluation(
                    asset_key=key,
                    check_name=name,
                    passed=result.passed,
                    metadata=result.metadata,
                    severity=result.severity,
                    description=result.description,
                )
                instance.report_runless_asset_event(evaluation)
        pruning.prune(instance, jobs=())


if __name__ == "__main__":
    try:
        for reports in pickle.load(sys.stdin.buffer):
            report_without_a_run(RecipeAddress(Path(sys.argv[1]), (*sys.argv[2:],)), reports)
    except Exception as error:
        sys.stdout.write(describe(error))
        sys.exit(1)
