"""What happens to a record that cannot be parsed: `commit_with_parse_errors` decides."""

from typing import Any

from metadata_assets.core.model.proposal import Proposal, Refusal
from metadata_assets.core.model.report import PARSE_ERRORS
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.datahub.config import DataHubConfig

CHECKS = {PARSE_ERRORS: "Every record that was read could be parsed."}

_MAX_KINDS = 50
_MAX_URNS = 20


class ParseErrors:
    """Reports them as `num_<stream>_parse_errors`, and samples in `<stream>_parse_errors`."""

    def __init__(
        self, stream: str, config: DataHubConfig, context: SourceContext, consequence: str
    ) -> None:
        """`consequence` says what follows for a record that does not become a dead letter."""
        report = context.report
        self._count, self._report = f"num_{stream}_parse_errors", report
        self._as_dead_letters = config.commit_with_parse_errors or context.verifying
        self._consequence = consequence
        self._samples: list[dict[str, Any]] = []
        report.source.start(self._count)
        report.source[f"{stream}_parse_errors"] = self._samples
        self.day: str | None = None
        """In a window, the day of the records that are being read."""
        self.failed = False
        """There was one that did not become a dead letter."""

    def add(self, record: Proposal, error: str) -> list[Refusal]:
        """Note one, and give the dead letter that it becomes, if it becomes one."""
        self._report.source.add(self._count)
        self._report.count_day(self.day, "unparsable")
        self._sample(record, error)
        if self._as_dead_letters:
            self._report.warn("Unparsable records became dead letters.", PARSE_ERRORS)
            return [Refusal(record, error)]
        if not self.failed:
            self.failed = True
            self._report.fail(
                f"{record.aspect} of {record.urn}: {error}\n{self._consequence}. Mend or delete "
                "it at the source, or set `commit_with_parse_errors: true` to make it a dead "
                "letter and move on.",
                PARSE_ERRORS,
            )
        return []

    def _sample(self, record: Proposal, error: str) -> None:
        for sample in self._samples:
            if (sample["error"], sample["aspect"]) == (error, record.aspect):
                sample["urns"] = [*sample["urns"], record.urn][:_MAX_URNS]
                return
        if len(self._samples) < _MAX_KINDS:
            self._samples.append({"error": error, "aspect": record.aspect, "urns": [record.urn]})
