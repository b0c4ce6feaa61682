"""The SQL that matches words. Every word must match somewhere, and where decides the rank."""

import re
from collections.abc import Mapping
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import cached, derive, names
from metadata_assets.core.errors import UsageError

MAX_WORDS = 32

_WEIGHTS = {
    "name": 10,
    "urn": 8,
    "tag": 5,
    "term": 5,
    "owner": 4,
    "domain": 4,
    "column": 4,
    "description": 3,
    "column tag": 2,
    "column term": 2,
    "column description": 1,
}
_BITS = {kind: 1 << n for n, kind in enumerate(_WEIGHTS)}
_COLUMN_NOTES = ("description", "tag", "term")
_WHOLE_NAME_BONUS = 20
_WHOLE, _LOOSE = 10, 2
"""The best and the worst quality of a match."""
_LOOSE_FACTOR = 0.005
"""Puts an entity that has some word only loosely below all that have every word exactly."""

# Chinese, Japanese and Thai put no spaces between words.
_UNSPACED = re.compile("([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]+)")


def words_in(text: str) -> list[str]:
    """Lists the words to look for. Text without spaces is split into pairs, a word's usual size."""
    words = []
    for token in names.tokens(text):
        for n, run in enumerate(_UNSPACED.split(token)):
            starts = range(0, len(run), 2)
            words += [run[max(0, min(s, len(run) - 2)) :][:2] for s in starts] if n % 2 else [run]
    words = list(dict.fromkeys(filter(None, words)))
    if len(words) > MAX_WORDS:
        raise UsageError(f"A search takes up to {MAX_WORDS} words, and this has {len(words)}.")
    return words


def _texts(db: Connection, condition: str = "true", columns: bool = False) -> str:
    """Builds a query for the `words` that meet a condition, each with its entity and its `bit`.

    A link also has the words of its target's name. The notes on a `schemaField` count for its
    dataset, unless `columns` are looked for. A soft-deleted column or target gives no words.
    """
    removed, links = cached.removed(db), cached.LINKS.source(db)
    label_names = cached.table(
        db,
        "label_names",
        "SELECT id AS target, words FROM catalog_fact WHERE kind = 'name' "
        f"AND id IN (SELECT id FROM {cached.listed(db)} WHERE type <> 'dataset')",
    )
    of_column = _case("kind", {kind: _BITS[f"column {kind}"] for kind in _COLUMN_NOTES})
    return f"""
        SELECT coalesce(dataset, id) AS id, words,
            if(dataset IS NULL, {_case("kind", _BITS)}, {of_column}) AS bit,
            CASE WHEN kind = 'name' OR kind = 'urn' THEN '.' || lower(value) END AS title
        FROM (
            SELECT id, kind, words, target, value FROM catalog_fact
            WHERE words IS NOT NULL AND ({condition})
            UNION ALL
            SELECT id, kind, words, target, NULL FROM {links} JOIN {label_names} USING (target)
            WHERE kind IN {derive.LABELS!r} AND ({condition})
        ) LEFT JOIN (
            SELECT id, target AS dataset FROM {links}
            WHERE {not columns} AND kind = 'column of' AND id NOT IN {removed}
        ) USING (id)
        WHERE (target IS NULL OR target NOT IN {removed})
            AND (dataset IS NULL OR kind IN {_COLUMN_NOTES!r})"""


TEXTS = cached.Extract(
    "texts",
    lambda db: (
        f"SELECT id, bit, string_agg(words, '') AS words, title FROM ({_texts(db)}) "
        f"WHERE id IN (SELECT id FROM {cached.listed(db)}) GROUP BY ALL"
    ),
)


def scored(
    db: Connection, text: str, words: list[str], columns: bool
) -> tuple[str, dict[str, Any]]:
    """Builds a query and its parameters. It gives each `id` that matches, its `score`, and in
    `kinds` a bit for each place that matched."""
    parameters = {"whole": f".{text.lower()}"}
    for n, word in enumerate(words):
        stem = _stem(word)
        pieces, gap = _pieces(stem)
        parameters |= {f"word{n}": word, f"stem{n}": stem, f"like{n}": f"%{'%'.join(pieces)}%"}
        if gap:
            parameters[f"loose{n}"] = gap.join(pieces)
    each = range(len(words))
    any_word = " OR ".join(f"words LIKE $like{n}" for n in each)
    if TEXTS.is_made(db) and not columns:
        texts = f"FROM {TEXTS.name} WHERE {any_word}"
    else:
        texts = _texts(db, any_word, columns)
    weights = {_BITS[kind]: weight for kind, weight in _WEIGHTS.items()}
    all_places = " + ".join(f"sign(kinds & {bit}) * {weight}" for bit, weight in weights.items())
    return (
        f"""SELECT id, kinds, if(worst > {_LOOSE}, 1, {_LOOSE_FACTOR})
            * (best / {_WHOLE} + ({all_places}) / 100 + is_whole * {_WHOLE_NAME_BONUS}) AS score
        FROM (
            SELECT id, bit_or(bit) FILTER ({" + ".join(f"q{n}" for n in each)} > 0) AS kinds,
                {" + ".join(f"max(weight * q{n})" for n in each)} AS best,
                least({", ".join(f"max(q{n})" for n in each)}) AS worst,
                sign(count(*) FILTER (ends_with(title, $whole))) AS is_whole
            FROM (
                SELECT *, {_case("bit", weights)} AS weight,
                    {", ".join(f"{_quality(n, words[n])} AS q{n}" for n in each)}
                FROM ({texts})
            ) GROUP BY id
        ) WHERE worst > 0""",
        parameters,
    )


def places(kinds: int) -> list[str]:
    """Lists the places whose bits are set, the highest-ranking first."""
    return [kind for kind, bit in _BITS.items() if kinds & bit]


def _case(column: str, results: Mapping[Any, int]) -> str:
    return f"CASE {column} {' '.join(f'WHEN {k!r} THEN {v}' for k, v in results.items())} END"


def _quality(n: int, word: str) -> str:
    """Builds SQL that rates word `n`: whole, in the singular, as a start, as a part or loosely."""
    singular = f"WHEN contains(words, ' ' || $stem{n} || ' ') THEN 7" * (word != _stem(word))
    loosely = f"WHEN words LIKE $like{n} AND regexp_matches(words, $loose{n}) THEN {_LOOSE}"
    return f"""CASE WHEN contains(words, ' ' || $word{n} || ' ') THEN {_WHOLE} {singular}
        WHEN contains(words, $stem{n}) THEN if(contains(words, ' ' || $stem{n}), 5, 3)
        {loosely if _pieces(_stem(word))[1] else ""} ELSE 0 END"""


def _pieces(word: str) -> tuple[list[str], str]:
    """Returns a word's pieces, and a pattern for what may stand between them in a loose match.

    `order_details` also matches `order details` and `orderdetails`. A pair of characters from
    text without spaces also matches with a few others between them, or with punctuation.
    """
    if len(word) == 2 and _UNSPACED.fullmatch(word):
        return list(word), "(?:[^ ]{1,4}| )"
    pieces = word.replace("_", " ").split()
    return pieces, " ?" * (len(pieces) > 1)


def _stem(word: str) -> str:
    return word[:-1] if len(word) > 4 and word.endswith("s") else word
