"""A run's report in a few sentences. Figures go by their names in the report's JSON."""

import json
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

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
    "num_deletions_withheld": "deletion[/s] over the limit",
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
    "jobs_failed": "Flink job[/s]",
    "lineage_failed": "job['s plan/s' plans]",
}
_DELETED: Nouns = {"entities_deleted": "entit[y/ies]", "aspects_deleted": "aspect[/s]"}
_STALE = "entit[y/ies] that the source no longer has"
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
    """Without the warnings and failures that the log has shown. The last line is the outcome."""
    if not report.steps:
        yield Line("There are no dead letters.", "green")
        return
    is_dry = not any(step.timing for step in report.steps.values())
    if report.kind in ("run", "backfill"):
        yield from _read(report, pipeline)
    if is_dry:
        yield from _not_sent(_copies(report))
    elif report.kind == "undo":
        yield from _undone(report, pipeline)
    else:
        yield from delivered(report, pipeline)
    yield from findings(report)
    for message in dict.fromkeys(filter(None, map(_error, report.steps.values()))):
        yield Line(f"Error: {message}", "red", error=True)
    ending = _DRY if is_dry else f"The run's id is {report.run_id}."
    if next_steps:
        yield from _browse(report)
        ending = _how_to_undo(report, pipeline) or ending
    sentences = [*verdicts(report), _outcome(report, seconds), ending]
    yield Line(" ".join(sentences), colour_of(report.outcome))


def _error(step: "StepReport") -> str:
    """Without the failures that it quotes, which the log has shown."""
    message = step.error.message if step.error else ""
    for failure in step.failures:
        message = message.replace(f"\n{failure}", "")
    return message


def colour_of(outcome: str) -> str:
    return {"succeeded": "green", "failed": "red"}.get(outcome, "yellow")


def _browse(report: "RunReport") -> Iterator[Line]:
    """How to see what the run stored in the local catalog."""
    figures = (step.sink for step in _copies(report))
    commands = (it.get("open_with") for it in figures if it.get("total_records_written"))
    if report.kind != "undo" and (command := next(commands, None)):
        yield Line(f"To browse the catalog: {command}")


def _copies(report: "RunReport") -> list["StepReport"]:
    return [step for name, step in report.steps.items() if not name.startswith("verification")]


def _proofs(report: "RunReport") -> list["StepReport"]:
    return [step for step in report.steps.values() if "verdict" in step.source]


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
    totals = _totals(step.figures for step in steps)
    aspects = _totals(step.sink.get("records_by_aspect", {}) for step in steps)
    count = _counted(totals["records_not_sent"], _RECORDS)
    yield Line(f"A run would send {count}{':' if aspects else '.'}")
    yield from map(Line, _tally(aspects))
    if stale := totals["num_stale_entities_to_remove"]:
        yield Line(f"It would soft-delete {_counted(stale, _STALE)}.", "yellow")


def delivered(report: "RunReport", pipeline: "Pipeline") -> Iterator[Line]:
    """What became of the records. Only those that the target is known to hold are "stored"."""
    steps = _copies(report)
    totals, sent = _totals(step.source for step in steps), _totals(step.sink for step in steps)
    replaced_file = pipeline.recipe.sink.type == "file" and not any(it.error for it in steps)
    if sent["total_records_written"] or (replaced_file and report.kind in ("run", "backfill")):
        stored = _stored(_counted(sent["total_records_written"], _RECORDS), steps, pipeline)
        if totals["num_deleted_aspects"] or totals["num_deleted_entities"]:
            stored += ", counting deletions"
        if unchanged := sent["aspects_unchanged"]:
            stored += f" ({unchanged:,} unchanged)"
        yield Line(f"{stored}.")
    if sent["unconfirmed"]:
        count = _counted(sent["unconfirmed"], "record[ that is/s that are] unconfirmed")
        yield Line(f"Sent {count}: the target may not have kept what it took.", "yellow")
    if stale := totals["num_stale_entities_removed"]:
        yield Line(f"Sent the soft deletion of {_counted(stale, _STALE)}.")
    if sent["dead_letters"]:
        yield from _dead_letters(sent["dead_letters"], steps)
    elif report.kind == "retry" and report.outcome == "succeeded":
        yield Line("No dead letter is left.")


def _dead_letters(count: int, steps: Sequence["StepReport"]) -> Iterator[Line]:
    """A step's message has its own count and the advice, then examples of up to three reasons."""
    advice = ""
    for failed in filter(None, (step.failed_checks.get("dead_letters") for step in steps)):
        first, _, examples = failed.message.partition("\n")
        advice = first.partition(". ")[2]
        yield Line(f"Error: Not delivered, for example:\n{examples}", "red", error=True)
    words = "refused or unreadable record[ waits as a dead letter/s wait as dead letters]"
    reasons = _totals(step.sink.get("dead_letters_by_reason", {}) for step in steps)
    several = len(reasons) > 3
    yield Line(_counted(count, words) + (":" if several else "."), "yellow")
    yield from (Line(line, "yellow") for line in _tally(reasons) if several)
    yield from [Line(advice, "yellow", error=True)] if advice else []


def _stored(records: str, steps: Sequence["StepReport"], pipeline: "Pipeline") -> str:
    sink = pipeline.recipe.sink
    match sink.type:
        case "console":
            return f"Printed {records}"
        case "blackhole":
            return f"Discarded {records}"
        case "file" if any(step.error for step in steps):  # The file is replaced at the end.
            return f"Prepared {records} for {sink.config.path}, but did not finish writing it"
        case "file":
            return f"Stored {records} in {sink.config.path}"
        case "datahub-lite":
            return f"Stored {records} in the catalog"
        case "datahub-kafka":
            return f"Stored {records} in DataHub, through Kafka"
    return f"Stored {records} in {redact(sink.plugin.identity(sink.config))}"


def _undone(report: "RunReport", pipeline: "Pipeline") -> Iterator[Line]:
    """An undo counts its changes before it sends them, so they are done only if all arrived."""
    [step] = report.steps.values()
    if step.error or step.sink.get("dead_letters") or step.sink.get("unconfirmed"):
        yield from delivered(report, pipeline)
        return
    totals = _totals([step.source])
    restored = _listed(totals, {"aspects_restored": "aspect[/s]"})
    yield Line(_repairs(restored and f"Restored {restored}.", totals) or "Changed nothing.")


def _repairs(first: str, totals: Counter[str]) -> str:
    deleted = _listed(totals, _DELETED)
    return f"{first} Deleted {deleted}.".strip() if deleted else first


def findings(report: "RunReport") -> Iterator[Line]:
    """What a verification found and repaired, what to do next, and what it did not compare."""
    for step in _proofs(report):
        figures, totals = step.source, _totals([step.sink])
        repaired = _listed(totals, {"repaired": _RECORDS})
        if repairs := _repairs(repaired and f"Repaired {repaired}.", totals):
            yield Line(repairs)
        matched = _counted(figures["matched"], "record[ matches/s match]")
        yield Line(f"{matched} in {redact(figures['target'])}.")
        yield from (Line(f"  {line}", "yellow") for line in _finding_lines(figures))
        if failed := step.failed_checks.get("verified"):  # Its first line is the verdict.
            yield from (Line(it, "yellow", error=True) for it in failed.message.splitlines()[1:])
        yield Line(figures["conclusion"].removeprefix(figures["summary"]).strip())


def verdicts(report: "RunReport") -> list[str]:
    return [step.source["summary"] for step in _proofs(report)]


def _finding_lines(figures: Mapping[str, Any]) -> Iterator[str]:
    found = [it for it in figures["findings"] if it["kind"] not in _HARMLESS]
    for finding in found[:_ENTRIES_SHOWN]:
        yield " ".join(finding[key] for key in ("kind", "aspect", "urn") if key in finding)
        yield from [f"  {finding['reason']}"] if "reason" in finding else []
        for field in finding.get("fields", ())[:3]:
            source, target = (
                json.dumps(field[it]) if it in field else "nothing" for it in ("source", "target")
            )
            yield f"  {field['path']}: {source} at the source, {target} at the target"
    if len(found) > _ENTRIES_SHOWN:
        yield f"The rest are in {figures['findings_file']}. By aspect:"
        for aspect, counts in figures["by_aspect"].items():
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
    kept = _totals(step.sink for step in report.steps.values())
    if not kept["total_records_written"] and not kept["unconfirmed"]:
        return None
    undo = f"metadata-assets undo {shlex.quote(str(pipeline.path))} {report.run_id}"
    if kept["changes_kept_for_undo"]:
        return f"To take this {report.kind} back: {undo}"
    if kept["deletions_kept_for_undo"]:
        return f"To restore what it deleted: {undo}"
    return None


def _totals(figures: Iterable[Mapping[str, Any]]) -> Counter[str]:
    totals = Counter[str]()
    for each in figures:
        totals.update({name: count for name, count in each.items() if isinstance(count, int)})
    return totals


def _listed(totals: Counter[str], nouns: Nouns) -> str:
    """Such as `2 tables and 1 view`. What is zero is left out."""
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
    """The largest counts, one to a line."""
    rows = counts.most_common(_ENTRIES_SHOWN)
    if rest := counts.total() - sum(count for _, count in rows):
        rows.append(("others", rest))
    width = len(f"{counts.total():,}")
    yield from (f"  {count:>{width},}  {name}" for name, count in rows)
