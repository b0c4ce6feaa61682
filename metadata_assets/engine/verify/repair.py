"""Sends what the target lacks, and deletes what is left over on it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.compare import DIFFERENT, MISSING
from metadata_assets.core.model.final_state import JoinedPatches
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.values import pluck
from metadata_assets.engine.delivery.channel import Channel, open_channel
from metadata_assets.engine.delivery.concurrent_changes import resend_concurrent_changes
from metadata_assets.engine.delivery.deleted_properties import resend_past_deletions
from metadata_assets.engine.verify.audit import Audit
from metadata_assets.engine.verify.kinds import REFUSED
from metadata_assets.engine.verify.leftovers import Leftovers
from metadata_assets.engine.verify.mismatches import Mismatch
from metadata_assets.engine.verify.scope import Leftover
from metadata_assets.engine.verify.source_view import SourceView
from metadata_assets.sinks.target import Target
from metadata_assets.state.inventory import WAITING, Inventory, Mark

REPAIRABLE = (MISSING, DIFFERENT, REFUSED)
ONE_DATA_PRODUCT = (
    "Before DataHub 1.6, adding an asset to a data product removes it from any other. If the "
    "source has an asset in several, upgrade the target, or give it the setting "
    "MULTIPLE_DATA_PRODUCTS_PER_ASSET=true."
)
_ENTITIES_PER_CHECK = 100


def is_about_assets(aspect: str | None, fields: Iterable[Json]) -> bool:
    """Tells whether a data product differs in how many assets it has."""
    return aspect == "dataProductProperties" and any(it["path"] == "assets" for it in fields)


@contextmanager
def _repairing(
    audit: Audit, source: SourceView, report: Report, only: Target | None = None
) -> Iterator[Channel]:
    run, stream = audit.run, source.stream
    with (
        open_channel(run, stream, run.source(report, stream), only) as channel,
        resend_concurrent_changes(channel, "a repair", sync=True),
    ):
        yield channel


def resend_mismatches(audit: Audit, source: SourceView, report: Report) -> None:
    def pages() -> Iterator[list[Proposal]]:
        for page in audit.mismatches.pages(source.stream.name):
            yield [it.record for it in page if it.kind in REPAIRABLE and not _only_the_flag(it)]

    if not any(pages()):
        return
    mismatches = chain.from_iterable(audit.mismatches.pages(source.stream.name))
    if audit.target.is_server and any(
        is_about_assets(it.record.aspect, it.fields) for it in mismatches
    ):
        report.warn(f"The assets of a data product are sent again. {ONE_DATA_PRODUCT}")
    with _repairing(audit, source, report) as channel:
        for records in pages():
            # A verification's source also leaves out entities that were created again meanwhile.
            due = source.without_deleted_entities(records)
            parts = (it.parts if isinstance(it, JoinedPatches) else [it] for it in due)
            channel.resend(list(chain.from_iterable(parts)), sync=True)
        channel.outbox.save()
        for letters in channel.ledger.letters.pages():
            resend_past_deletions(channel, letters)


def mend_latest_flags(audit: Audit, source: SourceView, report: Report) -> None:
    """Only the server sets `isLatest`: on the two members involved, when a set's `latest` changes.

    So the set is pointed at a member that is not the latest, and then back.
    """

    def wrongly_flagged() -> Iterator[Proposal]:
        for page in audit.mismatches.pages(source.stream.name):
            yield from (it.record for it in page if _only_the_flag(it))

    if not any(wrongly_flagged()):
        return
    with _repairing(audit, source, report) as channel:
        for member in wrongly_flagged():
            names = pluck(member.json(), "versionSet")
            for stored in audit.target.read([Proposal(it, "versionSetProperties") for it in names]):
                properties = stored.json()
                members = [member.urn, *audit.expected.some_versions(stored.urn)]
                others = [urn for urn in members if urn != properties["latest"]]
                for value in (*(properties | {"latest": urn} for urn in others[:1]), properties):
                    channel.send([Batch([Proposal.of(*stored.key, value)], sync=True)])


def _only_the_flag(mismatch: Mismatch) -> bool:
    paths = [field["path"] for field in mismatch.fields]
    return mismatch.record.aspect == "versionProperties" and paths == ["isLatest"]


def delete_leftovers(audit: Audit, leftovers: Leftovers, report: Report) -> None:
    """Both sides are read again just before each few deletions, and the source just after."""
    assert leftovers.source
    source = leftovers.source
    leftovers.note_source_changes()
    counts = report.delivery
    counts.entities_deleted = counts.aspects_deleted = 0
    # A sink that is forwarded to was not compared, and may hold more of these entities.
    with _repairing(audit, source, report, audit.run.pipeline.target.verified_place) as channel:
        for page in leftovers.pages(_ENTITIES_PER_CHECK):
            deletable = [leftover for leftover in leftovers.rechecked(page) if not leftover.kept]
            deletions = [record for leftover in deletable for record in _deletions(leftover)]
            channel.send([Batch(deletions, sync=True, removals="approved")])
            remaining = leftovers.rechecked(deletable)
            deleted = _tally(deletable) - _tally(remaining)
            if channel.guard:
                stayed = {leftover.urn for leftover in remaining}
                _end_holds(
                    channel.guard.inventory, [it for it in deletable if it.urn not in stayed]
                )
            counts.entities_deleted += deleted["entities"]
            counts.aspects_deleted += deleted["aspects"]
            _restore_recreated(channel, source, deletable)


def _deletions(leftover: Leftover) -> Iterator[Proposal]:
    source = leftover.sources[0]
    for aspect in [leftover.key_aspect] if leftover.is_entity else sorted(leftover.aspects):
        origin = None if source == leftover.urn else (source, aspect)
        yield Proposal(leftover.urn, aspect, change_type="DELETE", origin=origin)


def _end_holds(inventory: Inventory, deleted: Sequence[Leftover]) -> None:
    """A forced repair may have made removals that a run was holding."""
    ours = inventory.of_entities(leftover.urn for leftover in deleted)
    inventory.put(
        entry._replace(mark=Mark.DELETED)
        for leftover in deleted
        if any(entry.mark in WAITING for entry in ours[leftover.urn].values())
        for entry in ours[leftover.urn].values()
        if leftover.is_entity or entry.aspect in leftover.aspects
    )


def _tally(leftovers: Sequence[Leftover]) -> Counter[str]:
    return Counter(
        entities=sum(it.is_entity for it in leftovers),
        aspects=sum(len(it.aspects) for it in leftovers if not it.is_entity),
    )


def _restore_recreated(channel: Channel, source: SourceView, deleted: Sequence[Leftover]) -> None:
    """Another run may have copied one between our last look at the source and its deletion."""
    keys = [key for leftover in deleted for key in leftover.source_keys()]
    back = {record.key for found in source.look_up(keys) for record in found.records}
    if back and source.by_key:
        urns = {urn for urn, _ in back}
        back.update(key for key in source.by_key.changed_since(source.began) if key[0] in urns)
        channel.send_current(list(back), sync=True)
