"""What past runs changed, as `metadata-assets changes` shows it. Only the state store is read."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.changes import Changes
from metadata_assets.core.model.results import Kind
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.finder import Finder
from metadata_assets.recipe.members import selected
from metadata_assets.state.store import StateStore
from metadata_assets.state.summaries import Summaries


class PastRun(NamedTuple):
    """A run that changed something."""

    pipeline: str
    run_id: str
    kind: Kind
    began: datetime
    changes: Changes

    @property
    def heading(self) -> str:
        kind = "" if self.kind == "run" else f" ({self.kind})"
        return f"{self.began:%Y-%m-%d %H:%M:%S} UTC  {self.pipeline}{kind}"

    def to_json(self) -> Json:
        """Gives the public form."""
        run = {"pipeline": self.pipeline, "run_id": self.run_id, "kind": self.kind}
        return run | {"stop_time": self.began.isoformat()} | self.changes.to_json()


def runs(address: RecipeAddress, since: datetime) -> list[PastRun]:
    """Lists those with breaking changes first, and then the newest first."""
    members = selected(Finder().listing([address.path]).members, address.select)
    if len(members) == 1 and (error := members[0].error):
        raise error  # Its name is not known.
    with StateStore() as store:
        found = [
            PastRun(name, summary.run_id, summary.kind, summary.began, summary.changes)
            for name in dict.fromkeys(member.name for member in members)
            for summary in Summaries(store, name).since(since)
            if summary.steps
        ]
    return sorted(found, key=lambda it: (bool(it.changes.breaking), it.began), reverse=True)


def breaking_lines(found: Sequence[PastRun]) -> Iterator[str]:
    for run in found:
        if run.changes.breaking:
            yield f"{run.heading}  {run.run_id}"
            yield from (f"  {line}" for line in run.changes.breaking_lines())


def summary_lines(found: Sequence[PastRun]) -> Iterator[str]:
    for run in sorted(found, key=lambda it: it.began, reverse=True):
        yield f"{run.heading}  {run.changes.sentence}"
