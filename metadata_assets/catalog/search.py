"""Ranked search. Every word must match somewhere, and where it matches decides the rank."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from metadata_assets.catalog import derive, entities, names
from metadata_assets.catalog.entities import REMOVED, Summary
from metadata_assets.catalog.tables import Connection, id_of
from metadata_assets.common.errors import UsageError
from metadata_assets.model.urn import PREFIX

MAX_WORDS = 32

_FILTERS = ("type", "platform", "env")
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
_WEIGHT = f"CASE kind {' '.join(f'WHEN {k!r} THEN {w}' for k, w in _WEIGHTS.items())} END"
_WHOLE_NAME_BONUS = 20
_DATASET_FACTOR = 1.1

# Chinese, Japanese and Thai put no spaces between words.
_UNSPACED = re.compile("([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]+)")


@dataclass(frozen=True)
class Query:
    text: str = ""
    """Words, a URN, or nothing or `*` for everything."""
    type: str | None = None
    platform: str | None = None
    env: str | None = None
    include_removed: bool = False


@dataclass(frozen=True)
class Hit(Summary):
    score: float
    matched: list[str]
    """Where the words were found, the highest-ranking place first."""


@dataclass(frozen=True)
class Results:
    hits: list[Hit]
    total: int
    facets: dict[str, dict[str, int]]
    """For type, platform and env: how many of the matches have each value, commonest first."""


def search(db: Connection, query: Query, limit: int | None = None, offset: int = 0) -> Results:
    if limit is not None and limit < 1:
        raise UsageError("The limit must be 1 or more.")
    _create_found_table(db, query)
    rows = db.execute(
        "SELECT urn, score, kinds FROM found "
        "ORDER BY score DESC, type <> 'dataset', length(urn) * sign(score), urn LIMIT ? OFFSET ?",
        [limit, offset],
    ).fetchall()
    about = entities.summaries(db, (urn for urn, _, _ in rows))
    hits = [
        Hit(**vars(about[urn]), score=round(score, 2), matched=_matched_kinds(kinds))
        for urn, score, kinds in rows
    ]
    groups = db.execute("SELECT type, platform, env, count(*) FROM found GROUP BY ALL").fetchall()
    facets = {name: _facet(groups, n) for n, name in enumerate(_FILTERS)}
    return Results(hits, sum(group[-1] for group in groups), facets)


def filters_without_matches(db: Connection, query: Query) -> Iterator[tuple[str, str, list[str]]]:
    """Each filter that no entity passes: its name, its value, and the values that exist."""
    for name in _FILTERS:
        wanted = getattr(query, name)
        if wanted and not search(db, Query(**{name: wanted}, include_removed=True), 1).total:
            yield name, wanted, list(search(db, Query(), 1).facets[name])


def _matched_kinds(kinds: int) -> list[str]:
    """The kinds of fact whose bits are set."""
    return [kind for bit, kind in enumerate(_WEIGHTS) if kinds >> bit & 1]


def _facet(groups: list[tuple[Any, ...]], column: int) -> dict[str, int]:
    counts: dict[str, int] = {}
    for group in groups:
        if value := group[column]:
            counts[value] = counts.get(value, 0) + group[-1]
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _create_found_table(db: Connection, query: Query) -> None:
    """Leave the matches in the temporary table `found`."""
    scored, parameters = _scoring_query(names.clean_input(query.text))
    conditions = ["true" if query.include_removed else f"id NOT IN {REMOVED}"]
    for name in _FILTERS:
        if wanted := getattr(query, name):
            conditions.append(f"lower({name}) = lower(${name})")
            parameters[name] = names.clean_input(wanted).removeprefix(f"{PREFIX}dataPlatform:")
    if not query.type and "id" not in parameters:
        conditions.append("type <> 'schemaField'")  # A column is found through its dataset.
    db.execute(
        "CREATE OR REPLACE TEMP TABLE found AS "
        f"SELECT urn, type, platform, env, kinds, "
        f"score * if(type = 'dataset', {_DATASET_FACTOR}, 1)::DOUBLE AS score "
        f"FROM {entities.ENTITIES_WITH_PLATFORM} JOIN ({scored}) USING (id) "
        f"WHERE {' AND '.join(conditions)}",
        parameters,
    )


def _scoring_query(text: str) -> tuple[str, dict[str, Any]]:
    """A query for each matching id, its score and a bit for each kind of fact that matched."""
    everything = "SELECT id, 0 AS score, 0 AS kinds FROM catalog_entity"
    if text.startswith(PREFIX):
        return f"{everything} WHERE id = $id", {"id": id_of(text)}
    if not (words := _words(text)):
        return f"{everything} WHERE {text in ('', '*')}", {}
    if len(words) > MAX_WORDS:
        raise UsageError(f"A search takes up to {MAX_WORDS} words, and this has {len(words)}.")
    each = range(len(words))
    parameters = {f"word{n}": words[n] for n in each} | {f"stem{n}": _stem(words[n]) for n in each}
    return (
        f"""
        WITH own AS MATERIALIZED (
            SELECT id, kind, {", ".join(f"{_match_quality(n, words[n])} AS q{n}" for n in each)},
                CASE WHEN kind IN ('name', 'urn') THEN
                    lower(value) = $whole OR ends_with(lower(value), '.' || $whole) END AS whole
            FROM catalog_fact WHERE {" OR ".join(f"contains(words, $stem{n})" for n in each)}
        ), labelled AS (
            SELECT link.id, link.kind, {", ".join(f"q{n}" for n in each)}, false
            FROM catalog_fact link JOIN own ON link.target = own.id
            WHERE own.kind = 'name' AND link.kind IN {derive.LABELS!r}
        )
        SELECT id, bit_or(1 << (list_position({list(_WEIGHTS)!r}, kind) - 1)) AS kinds,
            {" + ".join(f"max(weight * q{n})" for n in each)}
            + sum(weight * ({" + ".join(f"q{n}" for n in each)})) / 100
            + if(bool_or(whole), {_WHOLE_NAME_BONUS}, 0) AS score
        FROM (SELECT *, {_WEIGHT} AS weight FROM (FROM own UNION ALL FROM labelled))
        GROUP BY id HAVING {" AND ".join(f"max(q{n}) > 0" for n in each)}
        """,
        {**parameters, "whole": text.lower()},
    )


def _match_quality(n: int, word: str) -> str:
    """SQL for how well word `n` matches: whole, in the singular, as a start or as a part."""
    singular = f"WHEN contains(words, ' ' || $stem{n} || ' ') THEN 0.7" * (word != _stem(word))
    return f"""CASE WHEN NOT contains(words, $stem{n}) THEN 0
        WHEN NOT contains(words, ' ' || $stem{n}) THEN 0.3
        WHEN contains(words, ' ' || $word{n} || ' ') THEN 1 {singular} ELSE 0.5 END::FLOAT"""


def _stem(word: str) -> str:
    return word[:-1] if len(word) > 4 and word.endswith("s") else word


def _words(text: str) -> list[str]:
    """The words to look for. Text without spaces is split into pairs, the usual word length."""
    words = []
    for token in names.tokens(text):
        for n, run in enumerate(_UNSPACED.split(token)):
            starts = range(0, len(run), 2)
            words += [run[max(0, min(s, len(run) - 2)) :][:2] for s in starts] if n % 2 else [run]
    return list(dict.fromkeys(filter(None, words)))
