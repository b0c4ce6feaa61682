"""Search: the entities that have some words and pass some filters, with their counts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from metadata_assets.catalog import cached, derive, entities, names, ranking
from metadata_assets.catalog.entities import Summary
from metadata_assets.catalog.tables import IDS, id_of, json_list
from metadata_assets.core.config.base import suggest
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.urn import PREFIX, entity_type

FACETS = ("type", "platform", "env")
LABEL_FILTERS = ("tag", "term", "domain", "owner")
LINK_FILTERS = (*LABEL_FILTERS, "container")

_NESTED = ("domain", "container")
_DATASET_FACTOR = 1.1
_MAX_HINT_LENGTH = 500


@dataclass(frozen=True)
class Query:
    """The words and filters of one search."""

    text: str = ""
    """Words, a URN, or nothing or `*` for everything."""
    type: str | None = None
    platform: str | None = None
    env: str | None = None
    include_removed: bool = False
    links: Sequence[tuple[str, str]] = ()
    """Pairs of one of the `LINK_FILTERS` and a URN or a name. An entity must have them all."""


def link_filters(*chosen: str | Sequence[str] | None) -> list[tuple[str, str]]:
    """Builds a query's `links` from what is wanted of each of the `LINK_FILTERS`, in order."""
    return [
        (kind, value)
        for kind, values in zip(LINK_FILTERS, chosen, strict=True)
        for value in dict.fromkeys([values] if isinstance(values, str) else values or ())
        if value
    ]


@dataclass(frozen=True)
class Hit(Summary):
    """An entity that a search found."""

    score: float
    matched: list[str]
    """Where the words were found, the highest-ranking place first."""


@dataclass(frozen=True)
class Results:
    """One page of hits, with the counts of all matches."""

    hits: list[Hit]
    total: int
    facets: dict[str, dict[str, int]]
    """For type, platform and env: how many of the matches have each value, commonest first."""
    offset: int
    """How many matches come before the hits."""


def search(db: Connection, query: Query, limit: int | None = None, offset: int = 0) -> Results:
    """Returns one page of matches. An offset past the end gives the last page."""
    if limit is not None and limit < 1:
        raise UsageError("The limit must be 1 or more.")
    _create_found_table(db, query)
    groups = db.execute("SELECT type, platform, env, count(*) FROM found GROUP BY ALL").fetchall()
    total = sum(group[-1] for group in groups)
    if limit and offset >= total:
        offset = max(total - 1, 0) // limit * limit
    rows = db.execute(
        "SELECT urn, score, kinds FROM found "
        "ORDER BY score DESC, type <> 'dataset', length(urn) * sign(score), urn LIMIT ? OFFSET ?",
        [limit, offset],
    ).fetchall()
    about = entities.summaries(db, (urn for urn, _, _ in rows))
    hits = [
        Hit(**vars(about[urn]), score=round(score, 2), matched=ranking.places(kinds))
        for urn, score, kinds in rows
    ]
    return Results(hits, total, {name: _facet(groups, n) for n, name in enumerate(FACETS)}, offset)


def hidden(db: Connection, query: Query) -> str | None:
    """For a search that found nothing, says how many soft-deleted entities match, if any do."""
    if query.include_removed or not (count := _count(db, replace(query, include_removed=True))):
        return None
    return (
        f"{'1 match is' if count == 1 else f'{count:,} matches are'} soft-deleted, and so hidden."
    )


def hints(db: Connection, query: Query) -> Iterator[str]:
    """Returns a sentence for each URN or filter value that is unknown, with the nearest known."""
    text = names.clean_input(query.text)
    if text.startswith(PREFIX) and not _count(db, Query(text, include_removed=True)):
        yield "No entity is stored under this URN."
    for name, wanted in (*((name, getattr(query, name)) for name in FACETS), *query.links):
        if not wanted:
            continue
        if name in FACETS:
            only: dict[str, Any] = {name: wanted}
            exists = _count(db, Query(**only, include_removed=True)) > 0
            present = [] if exists else list(search(db, Query(), 1).facets[name])
        else:
            targets = _targets(db, name)
            exists = any(_is_called(target, wanted) for target in targets)
            present = [t.urn if wanted.startswith(PREFIX) else t.name for t in targets]
        if not exists:
            hint = suggest(wanted, present)[:_MAX_HINT_LENGTH] if present else ""
            yield f"There is no {name} `{wanted}` in use. {hint}".strip()


def _count(db: Connection, query: Query) -> int:
    return search(db, query, 1).total


def _labels(db: Connection) -> str:
    """Builds a query for the labels that a filter finds each entity by. One `is_hidden` if each
    way to it leads through something soft-deleted."""
    links, removed = cached.LINKS.source(db), cached.removed(db)
    return f"""WITH RECURSIVE own AS (
            SELECT id, replace(kind, 'column ', '') AS kind, target,
                target IN {removed} AS is_hidden
            FROM {links} WHERE kind IN {derive.LABELS!r}
        ), of_columns AS (
            SELECT parent.target, own.kind, own.target, is_hidden OR id IN {removed}
            FROM own JOIN {links} parent USING (id)
            WHERE parent.kind = 'column of' AND own.kind IN ('tag', 'term')
        ), domains AS (
            FROM own WHERE kind = 'domain'
            UNION SELECT domains.id, kind, around.target, around.target IN {removed}
            FROM domains JOIN {_nesting(db)} around ON around.id = domains.target
        )
        SELECT id, kind, target, bool_and(is_hidden) AS is_hidden
        FROM (FROM own UNION ALL FROM of_columns UNION ALL FROM domains) GROUP BY ALL"""


LABELS = cached.Extract("labels", _labels)


def label_counts(db: Connection, include_removed: bool, limit: int) -> dict[str, dict[str, int]]:
    """Counts how many matches of the last search each tag, term, domain and owner would leave.

    Returns the URNs of the `limit` commonest of each kind.
    """
    rows = db.execute(
        f"""SELECT kind, target, count(*) AS matches FROM {LABELS.source(db)}
        SEMI JOIN found USING (id) WHERE {include_removed} OR NOT is_hidden GROUP BY kind, target
        QUALIFY row_number() OVER (PARTITION BY kind ORDER BY matches DESC, target) <= ?
        ORDER BY matches DESC, target""",
        [limit],
    ).fetchall()
    in_use = cached.table(
        db,
        "label_urns",
        "SELECT target, any_value(value) FROM catalog_fact "
        f"WHERE kind IN {(*derive.LABELS, 'container')!r} GROUP BY target",
    )
    targets = json_list(target for _, target, _ in rows)
    urns = dict(db.execute(f"FROM {in_use} WHERE target IN {IDS}", [targets]).fetchall())
    counts: dict[str, dict[str, int]] = {kind: {} for kind in LABEL_FILTERS}
    for kind, target, count in rows:
        counts[kind][urns[target]] = count
    return counts


def _facet(groups: list[tuple[Any, ...]], column: int) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for group in groups:
        if value := group[column]:
            counts[value] += group[-1]
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _create_found_table(db: Connection, query: Query) -> None:
    """Leaves the matches in the temporary table `found`."""
    matches, parameters = _matches(db, query)
    conditions = ["true" if query.include_removed else "NOT is_removed"]
    for name in FACETS:
        if wanted := getattr(query, name):
            conditions.append(f"lower({name}) = lower(${name})")
            parameters[name] = names.clean_input(wanted).removeprefix(f"{PREFIX}dataPlatform:")
    for name, wanted in query.links:
        conditions.append(f"id IN ({_linking(db, name, wanted, query.include_removed)})")
    db.execute(
        "CREATE OR REPLACE TEMP TABLE found AS SELECT id, urn, type, platform, env, kinds, "
        f"score * if(type = 'dataset', {_DATASET_FACTOR}, 1)::DOUBLE AS score "
        f"FROM ({matches}) WHERE {' AND '.join(conditions)}",
        parameters,
    )


def _matches(db: Connection, query: Query) -> tuple[str, dict[str, Any]]:
    """Builds a query for the entities with the text. A column is found through its dataset."""
    text = names.clean_input(query.text)
    columns = (entity_type(text) or names.clean_input(query.type or "")).lower() == "schemafield"
    if not text.startswith(PREFIX) and (words := ranking.words_in(text)):
        scored, parameters = ranking.scored(db, text, words, columns)
        return f"FROM {cached.listed(db, columns)} JOIN ({scored}) USING (id)", parameters
    everything = f"SELECT *, 0 AS score, 0 AS kinds FROM {cached.listed(db, columns)}"
    if text.startswith(PREFIX):
        return f"{everything} WHERE id = $id", {"id": id_of(text)}
    return f"{everything} WHERE {text in ('', '*')}", {}


def _linking(db: Connection, kind: str, wanted: str, include_removed: bool) -> str:
    """Builds a query for the entities with this tag, term, domain, owner or container.

    A domain or container includes those inside it, and a dataset has its columns' tags and terms.
    """
    links = cached.LINKS.source(db)
    live = "true" if include_removed else f"id NOT IN {cached.removed(db)}"
    sql = f"FROM {IDS} ids(id) WHERE {live}"
    if kind in _NESTED:
        sql = f"""WITH RECURSIVE chosen AS (
            {sql} UNION SELECT id FROM {_nesting(db)} WHERE target IN (FROM chosen)
        ) FROM chosen"""
    chosen = db.execute(sql, [json_list(_ids(db, kind, wanted))]).fetchall()
    targets = ", ".join(str(target) for (target,) in chosen) or "NULL"
    linking = (
        f"SELECT id FROM {links} WHERE target IN ({targets}) "
        f"AND (kind = '{kind}' OR kind = 'column {kind}')"
    )
    if kind not in ("tag", "term"):
        return linking
    return (
        f"{linking} UNION ALL SELECT target FROM {links} "
        f"WHERE kind = 'column of' AND id IN ({linking}) AND {live}"
    )


def _nesting(db: Connection) -> str:
    """Selects the links from a container or a domain to the one around it."""
    return cached.table(
        db,
        "nesting",
        f"SELECT id, target FROM {cached.LINKS.source(db)} WHERE kind = 'container' "
        f"AND id IN (SELECT id FROM {cached.listed(db)} WHERE type IN {_NESTED!r})",
    )


def _ids(db: Connection, kind: str, wanted: str) -> list[int]:
    if wanted.strip().startswith(PREFIX):
        return [id_of(wanted), id_of(wanted.strip())]
    return [id_of(target.urn) for target in _targets(db, kind) if _is_called(target, wanted)]


def _targets(db: Connection, kind: str) -> list[Summary]:
    """Selects what the links of this kind lead to, and for a domain also those around it."""
    rows = db.execute(
        "SELECT DISTINCT value FROM catalog_fact WHERE kind = $kind OR kind = 'column ' || $kind "
        "OR (kind = 'container' AND starts_with(value, 'urn:li:' || $kind || ':'))",
        {"kind": kind},
    ).fetchall()
    return list(entities.summaries(db, (urn for (urn,) in rows)).values())


def _is_called(target: Summary, wanted: str) -> bool:
    spellings = (target.name.casefold(), names.describe(target.urn).name.casefold())
    return wanted.strip() == target.urn or wanted.strip().casefold() in spellings
