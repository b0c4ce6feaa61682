"""Tries dead letters again, and reports those that are left."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest

from metadata_assets.core.model.keyset import KeySet
from metadata_assets.core.model.proposal import Key
from metadata_assets.engine.delivery.channel import Channel
from metadata_assets.engine.delivery.loose_records import valid_batches
from metadata_assets.state import dead_letters
from metadata_assets.state.dead_letters import DeadLetter
from metadata_assets.state.records import IdRange, record_id
from metadata_assets.state.tables import dead_letters as letters_table

DEAD_LETTERS = "dead_letters"
CHECKS = {DEAD_LETTERS: "No record waits as a dead letter."}

SAMPLE_SIZE = 4
_REASONS_SHOWN = 10
_ADVICE = "Later runs try again, and `metadata-assets dead-letters list` shows them all."

_Kind = tuple[str, str]
"""A reason and an entity type. Letters of one kind are mostly mended together."""


def retry_dead_letters(
    channel: Channel, *, everything: bool = False, advice: str = _ADVICE
) -> None:
    """Try this step's letters, since what they needed may have arrived, and a few older ones.

    The older ones take turns. If one is delivered, all of its kind are tried, and a few more.
    """
    due, tried = channel.ledger.take_refused_keys(), set[_Kind]()
    if everything:
        _retry(channel, None)
    while not everything:
        samples = _choose_samples(channel, due, tried)
        _retry(channel, due)
        left = {it.record.key for it in _letters(channel) if it.record.key in samples}
        if not (mended := {kind for key, kind in samples.items() if key not in left}):
            break
        tried.update(samples.values())
        # By key, so that a patch is not tried without the letter that it follows.
        due = KeySet()
        due.update(letter.record.key for letter in _letters(channel) if _kind(letter) in mended)
    channel.ledger.take_refused_keys()
    _report(channel, advice)


def _letters(channel: Channel) -> Iterator[DeadLetter]:
    return chain.from_iterable(_pages(channel))


def _pages(channel: Channel) -> Iterator[list[DeadLetter]]:
    return dead_letters.pages(channel.run.store, channel.route.rows_of(letters_table))


def _kind(letter: DeadLetter) -> _Kind:
    return letter.reason_group, letter.record.entity_type


def _source_key(letter: DeadLetter) -> Key:
    return letter.record.source_key


def _is_rereadable(channel: Channel, letter: DeadLetter) -> bool:
    record = letter.record
    return bool(channel.scan.current) and not (record.is_timeseries or record.is_aggregate)


def _choose_samples(channel: Channel, due: KeySet, tried: set[_Kind]) -> dict[Key, _Kind]:
    """Adds them to `due`, with the letters whose retry costs the target nothing."""
    oldest: defaultdict[_Kind, list[Key]] = defaultdict(list)
    for page in _pages(channel):
        rereadable = [letter for letter in page if _is_rereadable(channel, letter)]
        gone = _gone_from_source(channel, rereadable)
        for letter in page:
            record = letter.record
            if not letter.readable or (
                _source_key(letter) in gone and record.change_type != "DELETE"
            ):
                due.add(record.key)
            elif record.key not in due and (kind := _kind(letter)) not in tried:
                oldest[kind] = [*oldest[kind], record.key][:SAMPLE_SIZE]
    by_kind = ([(key, kind) for key in keys] for kind, keys in oldest.items())
    in_turn = filter(None, chain.from_iterable(zip_longest(*by_kind)))
    samples = dict(islice(in_turn, SAMPLE_SIZE))
    due.update(samples)
    return samples


def _gone_from_source(channel: Channel, letters: Sequence[DeadLetter]) -> set[Key]:
    gone: set[Key] = set()
    for part in channel.queries.split(map(_source_key, letters)):
        found = channel.queries.look_up(part)
        gone.update(found.deleted, found.filtered_out)
    return gone


def _retry(channel: Channel, keys: KeySet | None) -> None:
    """The letters of these keys, or else all."""
    with channel.outbox.resending():
        for page in _pages(channel):
            if letters := [letter for letter in page if keys is None or letter.record.key in keys]:
                _retry_page(channel, letters)


def _retry_page(channel: Channel, letters: Sequence[DeadLetter]) -> None:
    """A letter goes at the source's current value if there is one, or else as it is stored."""
    deletions = [
        it for it in letters if it.record.change_type == "DELETE" and _is_rereadable(channel, it)
    ]
    still_deleted = {
        key
        for part in channel.queries.split(map(_source_key, deletions))
        for key in channel.queries.look_up(part).deleted
    }
    rereadable, stored = [], []
    for letter in letters:
        deletes = letter.record.change_type == "DELETE" and _source_key(letter) in still_deleted
        if _is_rereadable(channel, letter) and not deletes:
            rereadable.append(letter)
        elif letter.readable:
            stored.append(letter.record)
    due = channel.queries.without_deleted_entities(stored) if stored else ()
    channel.send(valid_batches(due))
    channel.ledger.close(map(IdRange.only, {*map(record_id, stored)} - {*map(record_id, due)}))
    if rereadable:
        sent = channel.send_current(map(_source_key, rereadable))
        # The source, or a transformer, no longer gives the others.
        channel.ledger.close(IdRange.only(it.id) for it in rereadable if it.id not in sent)


def _report(channel: Channel, advice: str) -> None:
    report, ours = channel.scan.report, channel.route.rows_of(letters_table)
    with channel.run.store.transaction() as connection:
        reasons = dead_letters.reasons(connection, ours)
    total = report.sink[DEAD_LETTERS] = sum(reasons.values())
    if not total:
        return
    if len(reasons) > _REASONS_SHOWN:
        shown = dict(islice(reasons.items(), _REASONS_SHOWN - 1))
        others = f"{len(reasons) - len(shown):,} other reasons"
        reasons = shown | {others: total - sum(shown.values())}
    report.sink["dead_letters_by_reason"] = reasons
    examples = {letter.reason_group: letter for letter in reversed(next(_pages(channel), []))}
    report.fail(
        f"{total:,} {'record was' if total == 1 else 'records were'} not delivered. {advice}"
        + "".join(
            f"\n{it.record.aspect} of {it.record.urn}: {it.reason}"
            for it in islice(examples.values(), 3)
        ),
        DEAD_LETTERS,
    )
