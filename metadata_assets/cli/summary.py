"""A run's report in a few sentences. A source's figures go by their names in the JSON."""

import json
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from metadata_assets.core import environment
from metadata_assets.core.model.report import DEAD_LETTERS, VERIFIED, Verification
from metadata_assets.core.redaction import redact

if TYPE_CHECKING:
    from metadata_assets.core.model.results import RunReport, StepReport
    from metadata_assets.recipe.loader import Pipeline

Nouns = Mapping[str, str]
"""By figure, the words for what it counts. `[one/many]` marks the part that a plural changes."""

_RECORDS = "record[/s]"
_READ: Nouns = {
    "num_database_aspects_ingested": "aspect[/s]",
    "num_api_aspects_ingested": "aspect[/s]",
    "num_changed_aspects": "changed aspect[/s]",
    "num_kafka_aspects_ingested": "timeseries value[/s]",
    "num_timeseries_history_values": "timeseries value[/s]",
    "num_deleted_aspects": "deletion[ of an aspect/s of aspects]",
    "num_deleted_entities": "deletion[ of an entity/s of entities]",
    "files": "file[/s]",
    "databases": "database[/s]",
    "tables": "table[/s]",
    "views": "view[/s]",
    "procedures": "procedure[/s]",
    "deployments_read": "Flink deployment[/s]",
    "jobs_processed": "Flink job[/s]",
}
_PROFILED: Nouns = {"tables_profiled": "table[/s]"}
_NOT_PROFILED: Nouns = {
    "tables_filtered": "table[/s] that a pattern leaves out",
    "tables_too_large": "table[ that is/s that are] too large",
}
_TRACED: Nouns = {
    "lineage_sources_found": "input[/s]",
    "lineage_sinks_found": "output[/s]",
    "column_links_found": "column link[/s]",
}
_SKIPPED: Nouns = {
    "exclude_aspects": "record[/s] by `exclude_aspects`",
    "urn_pattern": "record[/s] by `urn_pattern`",
    "num_api_entities_unmatched": "entit[y/ies] by `urn_pattern`",
    "soft_deleted": "record[/s] of soft-deleted entities",
    "instance_entities": "record[/s] of instance entities (secrets, tokens, settings)",
    "num_timeseries_orphans_skipped": "timeseries value[/s] of entities that the source lacks",
    "num_timeseries_deletions_dropped": "deletion[/s] of timeseries values",
    "num_kafka_messages_with_none_value": "empty Kafka message[/s]",
    "jobs_filtered_by_name": "job[/s] by name",
    "jobs_filtered_by_state": "job[/s] by state",
    "databases_filtered": "database[/s] by pattern",
    "tables_filtered": "table[/s] by pattern",
    "views_filtered": "view[/s] by pattern",
    "procedures_filtered": "procedure[/s] by pattern",
}
_UNREAD: Nouns = {
    "num_database_parse_errors": _RECORDS,
    "num_kafka_parse_errors": _RECORDS,
    "parse_errors": _RECORDS,
    "num_api_parse_errors": "entit[y/ies]",
    "deployments_unanswered": "Flink deployment[/s]",
    "jobs_failed": "Flink job[/s]",
    "lineage_failed": "job['s plan/s' plans]",
}
_STALE = "entit[y/ies] that the source no longer has"
_UNSELECTED = "entit[y/ies] that the recipe no longer lists: its source or filters changed"
_RETRACTED = "aspect[/s] that the source no longer gives"
_DRY = "This was a dry run: nothing was sent or saved."

_HARMLESS = ("matched", "rewritten", "expired", "changed_meanwhile")
"""Findings that the verdict's scope counts, and that need nobody's attention."""
_ENTRIES_SHOWN = 10


class Line(NamedTuple):
    text: str
    colour: str | None = None
    error: bool = False
    """It goes to standard error."""


def of_run(
    report: "RunReport", pipeline: "Pipeline", seconds: float, *, next_steps: bool = True
) -> Iterator[Line]:
    """Leaves out the problems that the log has shown. The last line is the outcome."""
    if not report.steps:
        yield Line("There are no dead letters.", "green")
        return
    if report.kind in ("run", "backfill"):
        yield from _read(report, pipeline)
    if report.dry_run:
        yield from _not_sent(_copies(report))
    elif report.kind == "undo":
        yield from _undone(report, pipeline)
    else:
        yield from delivered(report, pipeline)
    yield from changed(report)
    yield from findings(report)
    for message in dict.fromkeys(
        step.error.message for step in report.steps.values() if step.error
    ):
        yield Line(f"Error: {message}", "red", error=True)
    ending = _DRY if report.dry_run else f"The run's id is {report.run_id}."
    if next_steps:
        yield from _browse(report)
        ending = _how_to_undo(report, pipeline) or ending
    sentences = [*verdicts(report), _outcome(report, seconds), ending]
    yield Line(" ".join(sentences), colour_of(report.outcome))


def in_brief(report: "RunReport", pipeline: "Pipeline") -> Iterable[Line]:
    """Says only what a successful run read, restored or proved."""
    if report.kind == "undo":
        return _undone(report, pipeline)
    return [Line(verdict, "green") for verdict in verdicts(report)] or _read(report, pipeline)


def changed(report: "RunReport") -> Iterator[Line]:
    if changes := report.changes:
        yield Line(f"Changes: {changes.sentence}.", "yellow" if changes.breaking else None)


def colour_of(outcome: str) -> str:
    return {"succeeded": "green", "failed": "red"}.get(outcome, "yellow")


def _browse(report: "RunReport") -> Iterator[Line]:
    """Says how to see what the run stored in the local catalog."""
    commands = (it.sink_figures.get("open_with") for it in _copies(report) if it.delivery.written)
    if report.kind != "undo" and (command := next(commands, None)):
        yield Line(f"To browse the catalog: {command}")


def _copies(report: "RunReport") -> list["StepReport"]:
    return [step for step in report.steps.values() if not step.verifies]


def _read(report: "RunReport", pipeline: "Pipeline") -> Iterator[Line]:
    steps = _copies(report)
    profiles = report.steps.get("profiles")  # It counts the same tables again.
    totals = _totals(step.source for step in steps if step is not profiles)
    profiled = _totals([profiles.source] if profiles else [])
    if pipeline.connector.source:  # Its other figures mean what each connector likes.
        totals = Counter(events_produced=totals["events_produced"])
    else:
        totals += _totals(step.source.get("skipped", {}) for step in steps)
    if read := _listed(totals, {**_READ, "events_produced": _RECORDS}):
        yield Line(f"Read {read}.")
    elif all(step.outcome == "succeeded" for step in steps) and not _listed(totals, _SKIPPED):
        if report.kind == "backfill":
            yield Line("Found nothing in this window at the source.")
        elif pipeline.recipe.source.type == "datahub":
            yield Line("Found nothing new at the source.")
        else:  # A scan reads old things too, so this may be a lack of privileges.
            yield Line("Read nothing from the source.")
    for verb, counts, nouns in (
        ("Traced", totals, _TRACED),
        ("Skipped", totals, _SKIPPED),
        ("Profiled", profiled, _PROFILED),
        ("Did not profile", profiled, _NOT_PROFILED),
    ):
        if words := _listed(counts, nouns):
            yield Line(f"{verb} {words}.")
    if unread := _listed(totals, _UNREAD):
        yield Line(f"Could not read {unread}.", "yellow")


def _not_sent(steps: Sequence["StepReport"]) -> Iterator[Line]:
    totals = _totals(step.source for step in steps)
    aspects = _totals(step.would_send or {} for step in steps)
    count = _counted(aspects.total(), _RECORDS)
    yield Line(f"A run would send {count}{':' if aspects else '.'}")
    yield from map(Line, _tally(aspects))
    if stale := totals["num_stale_entities_to_remove"]:
        yield Line(f"It would soft-delete {_stale(stale, steps)}.", "yellow")


def _stale(count: int, steps: Sequence["StepReport"]) -> str:
    has_changed = any(step.source.get("recipe_changed") for step in steps)
    return _counted(count, _UNSELECTED if has_changed else _STALE)


def delivered(report: "RunReport", pipeline: "Pipeline") -> Iterator[Line]:
    """Says what became of the records. Only those that the target is known to hold are "stored"."""
    steps, target = _copies(report), pipeline.target
    totals, written = (
        _totals(step.source for step in steps),
        sum(it.delivery.written for it in steps),
    )
    records, has_error = _counted(written, _RECORDS), any(step.error for step in steps)
    place = redact(target.sink.identity(target.config)) if not target.sink.stored else ""
    if target.is_replaced_by_each_run and has_error:
        yield from [Line(f"Prepared {records} for {place}, but did not finish writing it.")] * bool(
            written
        )
    elif written or (target.is_replaced_by_each_run and steps):
        stored = (
            target.sink.stored(target.config, records)
            if target.sink.stored
            else f"Stored {records} in {place}"
        )
        if totals["num_deleted_aspects"] or totals["num_deleted_entities"]:
            stored += ", counting deletions"
        if unchanged := _totals(step.sink_figures for step in steps)["aspects_unchanged"]:
            stored += f" ({unchanged:,} unchanged)"
        yield Line(f"{stored}.")
    if unconfirmed := sum(step.delivery.unconfirmed for step in steps):
        count = _counted(unconfirmed, "record[ that is/s that are] unconfirmed")
        yield Line(f"Sent {count}: the target may not have kept what it took.", "yellow")
    if stale := totals["num_stale_entities_removed"]:
        yield Line(f"Sent the soft deletion of {_stale(stale, steps)}.")
    if retracted := totals["num_aspects_retracted"]:
        yield Line(f"Took back {_counted(retracted, _RETRACTED)}.")
    if kept := sum(step.delivery.edits_kept for step in steps):
        yield Line(f"Kept what others added to {_counted(kept, 'aspect[/s]')}.")
    if letters := sum(step.delivery.dead_letters or 0 for step in steps):
        yield from _dead_letters(letters, steps)
    elif report.kind == "retry" and report.outcome == "succeeded":
        yield Line("No dead letter is left.")


def _dead_letters(count: int, steps: Sequence["StepReport"]) -> Iterator[Line]:
    problems = [it for step in steps for it in step.problems if it.check == DEAD_LETTERS]
    for problem in problems:
        lines = ["Error: Not delivered, for example:", *problem.examples]
        yield Line("\n".join(lines), "red", error=True)
    words = "refused or unreadable record[ waits as a dead letter/s wait as dead letters]"
    reasons = _totals(step.delivery.dead_letters_by_reason or {} for step in steps)
    several = len(reasons) > 3
    yield Line(_counted(count, words) + (":" if several else "."), "yellow")
    yield from (Line(line, "yellow") for line in _tally(reasons) if several)
    yield from (Line(problem.advice, "yellow", error=True) for problem in problems[-1:])


def _undone(report: "RunReport", pipeline: "Pipeline") -> Iterator[Line]:
    """An undo counts its changes before it sends them, so they are done only if all arrived."""
    [step] = report.steps.values()
    if step.error or step.delivery.dead_letters or step.delivery.unconfirmed:
        yield from delivered(report, pipeline)
        return
    counts = (step.source[it] for it in ("aspects_restored", "entities_deleted", "aspects_deleted"))
    yield Line(_repairs("Restored", "aspect[/s]", *counts) or "Changed nothing.")


def _repairs(
    verb: str, noun: str, count: int | None, entities: int | None, aspects: int | None
) -> str:
    deleted = [
        _counted(n, words)
        for n, words in ((entities, "entit[y/ies]"), (aspects, "aspect[/s]"))
        if n
    ]
    sentences = [
        count and f"{verb} {_counted(count, noun)}.",
        deleted and f"Deleted {_joined(deleted)}.",
    ]
    return " ".join(sentence for sentence in sentences if sentence)


def findings(report: "RunReport") -> Iterator[Line]:
    """Says what a verification found and repaired, what to do next, and what it did not compare."""
    for step in report.steps.values():
        if not (found := step.verification):
            continue
        counts = (
            step.delivery.repaired,
            step.delivery.entities_deleted,
            step.delivery.aspects_deleted,
        )
        if repairs := _repairs("Repaired", _RECORDS, *counts):
            yield Line(repairs)
        matched = _counted(found.counts["matched"], "record[ matches/s match]")
        yield Line(f"{matched} in {redact(found.target)}.")
        yield from (Line(f"  {line}", "yellow") for line in _finding_lines(found))
        if (failed := step.failed_checks.get(VERIFIED)) and failed.advice:
            yield Line(failed.advice, "yellow", error=True)
        yield Line(f"Out of scope: {'; '.join(found.not_compared)}.")


def verdicts(report: "RunReport") -> list[str]:
    return [step.verification.summary for step in report.steps.values() if step.verification]


def _finding_lines(found: Verification) -> Iterator[str]:
    harmful = [finding for finding in found.findings if finding["kind"] not in _HARMLESS]
    for finding in harmful[:_ENTRIES_SHOWN]:
        yield " ".join(finding[key] for key in ("kind", "aspect", "urn") if key in finding)
        yield from [f"  {finding['reason']}"] if "reason" in finding else []
        for field in finding.get("fields", ())[:3]:
            source, target = (
                json.dumps(field[side]) if side in field else "nothing"
                for side in ("source", "target")
            )
            yield f"  {field['path']}: {source} at the source, {target} at the target"
    if len(harmful) > _ENTRIES_SHOWN:
        yield f"The rest are in {found.findings_file}. By aspect:"
        for aspect, counts in found.by_aspect.items():
            if kinds := [f"{n:,} {kind}" for kind, n in counts.items() if kind not in _HARMLESS]:
                yield f"  {aspect}: {', '.join(kinds)}"


def _outcome(report: "RunReport", seconds: float) -> str:
    took = f"{seconds:.1f} s" if seconds < 120 else timedelta(seconds=round(seconds))
    errors = {name: step.error for name, step in report.steps.items() if step.error}
    if errors:
        where = f" in {_joined(list(errors))}" if len(report.steps) > 1 else ""
        passing = all(error.kind in ("transient", "stopped") for error in errors.values())
        return f"Failed{where} after {took}." + " It is safe to start it again." * passing
    if report.outcome == "succeeded":
        return f"Succeeded in {took}."
    if all(step.outcome == "succeeded" for step in _copies(report)):
        return f"The verification did not pass, after {took}."
    return f"Ended {report.outcome} after {took}."


def _how_to_undo(report: "RunReport", pipeline: "Pipeline") -> str | None:
    if not report.sent_anything:
        return None
    chosen = ["--env", name] if (name := environment.name()) else []
    undo = (
        f"metadata-assets undo {shlex.join([*pipeline.address.arguments, report.run_id, *chosen])}"
    )
    if any(step.delivery.changes_kept_for_undo for step in report.steps.values()):
        return f"To take this {report.kind} back: {undo}"
    if any(step.delivery.deletions_kept_for_undo for step in report.steps.values()):
        return f"To restore what it deleted: {undo}"
    return None


def _totals(figures: Iterable[Mapping[str, Any]]) -> Counter[str]:
    totals = Counter[str]()
    for each in figures:
        totals.update({name: count for name, count in each.items() if isinstance(count, int)})
    return totals


def _listed(totals: Counter[str], nouns: Nouns) -> str:
    """Gives words such as `2 tables and 1 view`. What is zero is left out."""
    by_noun = _totals({noun: totals[name]} for name, noun in nouns.items())
    return _joined([_counted(count, noun) for noun, count in by_noun.items() if count])


def _counted(count: int, noun: str) -> str:
    start, _, rest = noun.partition("[")
    forms, _, end = rest.partition("]")
    one, _, many = forms.partition("/")
    return f"{count:,} {start}{one if count == 1 else many}{end}"


def _joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _tally(counts: Counter[str]) -> Iterator[str]:
    """Lists the largest counts, one to a line."""
    rows = counts.most_common(_ENTRIES_SHOWN)
    if rest := counts.total() - sum(count for _, count in rows):
        rows.append(("others", rest))
    width = len(f"{counts.total():,}")
    yield from (f"  {count:>{width},}  {name}" for name, count in rows)
