"""Sends keys again, always at the source's current value."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from metadata_assets.delivery.channel import Channel
from metadata_assets.model.proposal import Batch, Key, Proposal, Refusal, prerequisites_first
from metadata_assets.state import dead_letters
from metadata_assets.state.dead_letters import DeadLetter
from metadata_assets.state.tables import dead_letters as letters_table

DEAD_LETTERS = "dead_letters"
CHECKS = {DEAD_LETTERS: "No record waits as a dead letter."}

_MAX_ROUNDS = 10
_REASONS_SHOWN = 20


def resend(channel: Channel, keys: Iterable[Key], *, sync: bool = False) -> None:
    for part in channel.queries.split(keys):
        _send_current(channel, part, sync=sync)


def _send_current(channel: Channel, keys: Sequence[Key], *, sync: bool = False) -> list[Proposal]:
    """Returns the records that the keys gave, after the transformers.

    A key that changes meanwhile is sent again, since another run may have been quicker.
    """
    current, made = channel.scan.current, list[Proposal]()
    assert current
    sync = sync or channel.queries.synchronous
    records = current(list(dict.fromkeys(keys)))
    for _ in range(_MAX_ROUNDS):
        if not records:
            break
        sent = {record.key: record.value for record in records}
        channel.scan.report.sink.add("records_resent", len(records))
        batches = list(channel.transformed(_as_a_scan_sends(records, sync)))
        channel.send(batches)
        for batch in batches:
            made += [*batch.records, *(refusal.record for refusal in batch.refused)]
        records = [r for r in current(list(sent)) if r.value != sent.get(r.key)]
    return made


def _as_a_scan_sends(records: Sequence[Proposal], sync: bool) -> Iterator[Batch]:
    """Only definitions are always synchronous. Any other would overtake its own queued value."""
    yield from checked([record for record in records if record.is_definition], sync=sync)
    for batch in checked([record for record in records if not record.is_definition]):
        yield replace(batch, sync=sync)


def checked(records: Sequence[Proposal], *, sync: bool = False) -> Iterator[Batch]:
    """Loose records as batches: definitions first, and those that are not JSON refused."""
    errors = [record.syntax_error() for record in records]
    for batch in prerequisites_first(r for r, e in zip(records, errors, strict=True) if not e):
        yield replace(batch, sync=batch.sync or sync)
    yield Batch(refused=[Refusal(r, e) for r, e in zip(records, errors, strict=True) if e])


def retry_dead_letters(channel: Channel) -> None:
    """Also those of this run, since what they needed may have arrived. Reports what is left."""
    with channel.sender.lenient():
        for page in _letters(channel):
            _retry(channel, page)
    _report(channel)


def retry_patches(channel: Channel) -> None:
    """Before newer records are read: unlike a whole value, a patch is not superseded by them."""
    with channel.sender.lenient():
        for page in () if channel.scan.current else _letters(channel):
            patches = [it.record for it in page if it.readable and it.record.change_type == "PATCH"]
            channel.send(checked(patches))


def _letters(channel: Channel) -> Iterator[list[DeadLetter]]:
    return dead_letters.pages(channel.run.store, channel.route.rows_of(letters_table))


def _retry(channel: Channel, letters: list[DeadLetter]) -> None:
    rereadable, stored = [], []
    for letter in letters:
        if channel.scan.current and not letter.record.is_timeseries:
            rereadable.append(letter)
        elif letter.readable:
            stored.append(letter.record)
    channel.send(checked(stored))
    if rereadable:
        keys = [letter.record.origin or letter.record.key for letter in rereadable]
        sent = {dead_letters.letter_id(record) for record in _send_current(channel, keys)}
        # The source, or a transformer, no longer gives the others.
        channel.ledger.close(letter.id for letter in rereadable if letter.id not in sent)
        channel.save()


def _report(channel: Channel) -> None:
    report, ours = channel.scan.report, channel.route.rows_of(letters_table)
    with channel.run.store.transaction() as connection:
        reasons = dead_letters.reasons(connection, ours)
    total = report.sink[DEAD_LETTERS] = sum(reasons.values())
    if total:
        report.sink["dead_letters_by_reason"] = dict(list(reasons.items())[:_REASONS_SHOWN])
        first = next(_letters(channel), [])[:3]
        report.fail(
            f"{total:,} {'record was' if total == 1 else 'records were'} not delivered. Every run "
            "tries again, and `metadata-assets dead-letters list` shows them all."
            + "".join(f"\n{it.record.aspect} of {it.record.urn}: {it.reason}" for it in first),
            DEAD_LETTERS,
        )
