"""Says what a verification's findings prove, what they leave open, and what to do next."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from metadata_assets.core.model.compare import DIFFERENT, FIELDS_DROPPED, MISSING, REWRITTEN
from metadata_assets.core.model.report import VERIFIED, Problem, ProofResult, Report, Verification
from metadata_assets.engine.delivery.guard import held_removals
from metadata_assets.engine.verify.audit import EXPIRING_ASPECTS, Audit
from metadata_assets.engine.verify.kinds import (
    CHANGED,
    EXPIRED,
    EXTRA,
    FAULTS,
    NOT_CHECKED,
    ONLY_ON_TARGET,
    REFUSED,
    UNREADABLE,
)
from metadata_assets.engine.verify.leftovers import Leftovers
from metadata_assets.engine.verify.repair import ONE_DATA_PRODUCT, is_about_assets
from metadata_assets.engine.verify.spared import NEEDS_FORCE, OF_ANOTHER, OWN_ACCESS
from metadata_assets.state.notes import LAST_PROOF, Proof

_USUAL_RETENTION_DAYS = 30


@dataclass(frozen=True)
class Conclusion:
    """Draws the verdict from a verification's counts and findings."""

    audit: Audit
    leftovers: Leftovers
    found: Verification
    repaired: bool
    deletions_withheld: str | None
    """Why the repair deleted nothing, if so."""

    def record(self, report: Report) -> None:
        """Completes `found`, reports its problems, and keeps the proof of a whole target."""
        audit, found, run = self.audit, self.found, self.audit.run
        unread = [*audit.source_failures, *audit.target.damage]
        for message in unread:
            report.fail(message)
        found.gaps, found.not_compared = list(self._gaps()), list(self._scope())
        found.verdict, found.summary = self._summary(bool(unread), found.gaps)
        if found.verdict == "different" or (found.exact and found.verdict != "equal"):
            report.note(Problem("failure", found.summary, VERIFIED, "\n".join(self._advice())))
        for gap in found.gaps:
            report.warn(gap)
        if first := next((it for it in self.leftovers.spared() if it.reason == NEEDS_FORCE), None):
            report.warn(
                f"Users, groups and policies that only the target has: "
                f"{self._spared()[NEEDS_FORCE]:,}, such as {first.urn}. They stay, unless "
                "`metadata-assets verify --exact --repair --force` deletes them."
            )
        if not audit.window:
            passed = not report.failures
            proof = Proof(run.stop_time, found.verdict, passed, found.summary, found.target, run.id)
            run.state.notes.write(LAST_PROOF, proof)

    def _spared(self) -> Counter[str]:
        return Counter(it.reason for it in self.leftovers.spared())

    def _summary(self, unread: bool, gaps: Sequence[str]) -> tuple[ProofResult, str]:
        counts = self.found.counts
        faults = [f"{counts[kind]:,} {kind}" for kind in FAULTS if counts[kind]]
        surplus = [
            _counted(counts[EXTRA], "extra aspect", "extra aspects"),
            _counted(
                counts[ONLY_ON_TARGET],
                "entity that the source lacks",
                "entities that the source lacks",
            ),
        ]
        surplus = [words for words in surplus if words]
        if faults:
            found = ", ".join(faults + surplus)
            return "different", f"The target is not the same as the source: {found}."
        if unread:
            side = "source" if self.audit.source_failures else "target"
            return "different", f"Not all of the {side} could be read."
        if self.audit.window:
            return "complete", "The target is complete for this window."
        if surplus:
            return (
                "complete",
                f"The target is complete, but not equal: it has {' and '.join(surplus)}.",
            )
        if gaps:
            holes = _counted(len(gaps), "gap", "gaps")
            return (
                "complete",
                f"The target is complete as far as was checked, but the proof has {holes}.",
            )
        return "equal", "The target is equal to the source."

    def _gaps(self) -> Iterator[str]:
        """Says what keeps a target with no differences from being proved equal."""
        counts = self.found.counts
        if counts[FIELDS_DROPPED]:
            dropped = [it for it in self.found.findings if it["kind"] == FIELDS_DROPPED]
            fields = {f"{it['aspect']}.{field['path']}" for it in dropped for field in it["fields"]}
            yield (
                f"The target lacks fields in {counts[FIELDS_DROPPED]:,} aspects, and was not seen "
                f"to hold them anywhere, as with an older server: {', '.join(sorted(fields)[:10])}."
            )
        if counts[NOT_CHECKED] and self.audit.target.reads_timeseries:
            yield "Timeseries values of a custom model were not checked."
        elif counts[NOT_CHECKED]:
            yield "Timeseries values were not checked. Name the target's server in `datahub_api`."
        if unlisted := self.leftovers.unlisted:
            yield (
                f"The target would not list {', '.join(unlisted)}, so `extra` and `only_on_target` "
                f"are incomplete: {next(iter(unlisted.values()))}"
            )
        if not self.leftovers.source and not self.audit.window:
            yield "The recipe reads only timeseries, so the target was not searched for leftovers."

    def _scope(self) -> Iterator[str]:
        audit, counts = self.audit, self.found.counts
        if audit.window:
            yield "what lies outside the window, and what only the target has"
        yield from audit.sources[0].filters.left_out().descriptions
        if audit.run.pipeline.recipe.transformers:
            yield "what the transformers would never write"
        if audit.target.is_server:
            yield "what a server adds or maintains by itself"
        if len(audit.run.pipeline.target.places) > 1:
            yield (
                "the catalog" if audit.run.pipeline.target.verified_place.place else "`forward_to`"
            )
        spared = self._spared()
        if audit.skips_own_access or spared[OWN_ACCESS]:
            yield "what the token's own access depends on"
        if spared[NEEDS_FORCE]:
            yield "users, groups and policies that only the target has"
        if spared[OF_ANOTHER]:
            yield "what only other pipelines have written"
        yield "timeseries values that only the target has"
        for kind, one, many in (
            (REWRITTEN, "value that the server rewrote", "values that the server rewrote"),
            (EXPIRED, "expired timeseries value", "expired timeseries values"),
            (CHANGED, "aspect that changed meanwhile", "aspects that changed meanwhile"),
        ):
            yield from filter(None, [_counted(counts[kind], one, many)])

    def _advice(self) -> Iterator[str]:
        counts = self.found.counts
        if counts[REFUSED]:
            yield (
                "`metadata-assets dead-letters list` shows why the target refused records. Mend "
                "the cause, and then run `metadata-assets dead-letters retry`."
            )
        if counts[UNREADABLE]:
            yield "Mend the unreadable rows at the source."
        if self.audit.run.pipeline.target.is_replaced_by_each_run:
            yield "`metadata-assets run` writes the file anew."
            return
        if self._may_have_expired():
            yield (
                "If the target's nightly job removes old usage and operations, set "
                "`verification.timeseries_retention_days`."
            )
        run = self.audit.run
        if counts[DIFFERENT] and held_removals(run.state.inventory(run.pipeline.target.identity)):
            yield "A soft deletion that is held differs until `metadata-assets run --force`."
        elif (counts[MISSING] or counts[DIFFERENT]) and self.repaired:
            yield "The missing or different were sent again, to no effect: see the target's log."
        elif counts[MISSING] or counts[DIFFERENT]:
            yield "`metadata-assets verify --repair` sends the missing or different again."
        if any(
            is_about_assets(it.get("aspect"), it.get("fields", ())) for it in self.found.findings
        ):
            yield ONE_DATA_PRODUCT
        if self.found.exact:
            yield from self._advice_on_leftovers()

    def _advice_on_leftovers(self) -> Iterator[str]:
        deletable = self.leftovers.count(deletable=True)
        if self.deletions_withheld:
            yield self.deletions_withheld
        elif deletable and self.repaired:
            yield "The target kept some that were deleted: see `metadata-assets dead-letters list`."
        elif deletable:
            yield "`metadata-assets verify --exact --repair` deletes what the source lacks."
        if deletable < self.leftovers.count():
            yield "A repair keeps some entities, and their findings say why. Delete those by hand."

    def _may_have_expired(self) -> bool:
        if self.audit.run.pipeline.recipe.verification.timeseries_retention_days:
            return False
        oldest_kept = (time.time() - _USUAL_RETENTION_DAYS * 24 * 3600) * 1000
        return any(
            isinstance(millis := finding.get("timestampMillis"), int) and millis < oldest_kept
            for finding in self.found.findings
            if finding["kind"] == MISSING and finding["aspect"] in EXPIRING_ASPECTS
        )


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}" if count else ""
