"""Tries dead letters again, and reports those that are left."""

from collections import defaultdict
from itertools import chain, islice, zip_longest

from metadata_assets.core.model.keyset import KeySet
from metadata_assets.core.model.proposal import Key, is_event
from metadata_assets.core.model.report import DEAD_LETTERS, Problem, Report
from metadata_assets.engine.delivery.channel import Channel
from metadata_assets.engine.delivery.deleted_properties import resend_past_deletions
from metadata_assets.engine.delivery.writes import Resend
from metadata_assets.state.dead_letters import DeadLetter, DeadLetters
from metadata_assets.state.records import IdRange

SAMPLE_SIZE = 4
_REASONS_SHOWN = 10
_ADVICE = "Later runs try again, and `metadata-assets dead-letters list` shows them all."

_Kind = tuple[str, str]
"""A reason and an entity type. Letters of one kind are mostly mended together."""


def retry_due(channel: Channel) -> None:
    """Tries this step's letters, since what they needed may have arrived, and a few older ones.

    The older ones take turns. If one is delivered, all of its kind are tried, and a few more.
    """
    letters, due, tried = channel.ledger.letters, channel.ledger.take_refused_keys(), set[_Kind]()
    while True:
        samples = _choose_samples(channel, due, tried)
        retry_all(channel, due)
        left = {record.key for record in letters.without_values() if record.key in samples}
        if not (mended := {kind for key, kind in samples.items() if key not in left}):
            break
        tried.update(samples.values())
        # By key, so that a patch is not tried without the letter that it follows.
        due = KeySet()
        due.update(letter.record.key for letter in letters if _kind(letter) in mended)
    channel.ledger.take_refused_keys()


def retry_all(channel: Channel, of_keys: KeySet | None = None) -> None:
    resend = Resend()
    for page in channel.ledger.letters.pages():
        chosen = [letter for letter in page if of_keys is None or letter.record.key in of_keys]
        whole = [it for it in chosen if it.readable or channel.can_reread(it.record)]
        untransformed = [it for it in chosen if it.is_untransformed and is_event(it.record)]
        untransformed = [it for it in untransformed if not channel.can_reread(it.record)]
        if due := [*whole, *untransformed]:
            sent = channel.resend([letter.record for letter in whole], resend)
            sent |= channel.transform_again([letter.record for letter in untransformed], resend)
            # The source, or a transformer, no longer gives the others.
            channel.ledger.close(IdRange.only(letter.id) for letter in due if letter.id not in sent)
            refused = [it for it in due if it.record.key in resend.refused_keys]
            resend_past_deletions(channel, refused)
            channel.outbox.save()


def _kind(letter: DeadLetter) -> _Kind:
    return letter.reason_group, letter.record.entity_type


def _choose_samples(channel: Channel, due: KeySet, tried: set[_Kind]) -> dict[Key, _Kind]:
    """Adds the samples to `due`, with the letters whose retry costs the target nothing."""
    oldest: defaultdict[_Kind, list[Key]] = defaultdict(list)
    for page in channel.ledger.letters.pages():
        lookups = channel.look_up([it.record for it in page if channel.can_reread(it.record)])
        gone = {key for found in lookups for key in (*found.deleted, *found.filtered_out)}
        for letter in page:
            record = letter.record
            if not letter.readable or (
                record.source_key in gone and record.change_type != "DELETE"
            ):
                due.add(record.key)
            elif record.key not in due and (kind := _kind(letter)) not in tried:
                oldest[kind] = [*oldest[kind], record.key][:SAMPLE_SIZE]
    by_kind = ([(key, kind) for key in keys] for kind, keys in oldest.items())
    in_turn = filter(None, chain.from_iterable(zip_longest(*by_kind)))
    samples = dict(islice(in_turn, SAMPLE_SIZE))
    due.update(samples)
    return samples


def report_left(letters: DeadLetters, report: Report, advice: str = _ADVICE) -> None:
    reasons = letters.count_by_reason()
    total = report.delivery.dead_letters = sum(reasons.values())
    if not total:
        return
    if len(reasons) > _REASONS_SHOWN:
        shown = dict(islice(reasons.items(), _REASONS_SHOWN - 1))
        others = f"{len(reasons) - len(shown):,} other reasons"
        reasons = shown | {others: total - sum(shown.values())}
    report.delivery.dead_letters_by_reason = reasons
    page = next(letters.pages(), [])
    by_reason = {letter.reason_group: letter for letter in reversed(page)}
    examples = [f"{it.record.aspect} of {it.record.urn}: {it.reason}" for it in by_reason.values()]
    if len(by_reason) == 1:
        examples += (f"{it.record.aspect} of {it.record.urn}: likewise" for it in page[1:3])
    text = f"{total:,} {'record was' if total == 1 else 'records were'} not delivered."
    report.note(Problem("failure", text, DEAD_LETTERS, advice, tuple(examples[:3])))
