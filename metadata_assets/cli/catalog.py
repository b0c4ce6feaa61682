"""Defines the `catalog` commands. Each imports what it needs, which keeps `--help` quick."""

import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metadata_assets.catalog import DEFAULT_FILE, Direction
from metadata_assets.cli import output
from metadata_assets.cli.options import AsJson, moment
from metadata_assets.cli.startup import gc_paused
from metadata_assets.core.errors import UsageError

if TYPE_CHECKING:
    from metadata_assets.catalog.file import CatalogFile

app = typer.Typer(help="Search and browse the local catalog.", no_args_is_help=True)

File = Annotated[Path, typer.Option(help="The catalog's DuckDB file.")]
Entity = Annotated[str, typer.Argument(help="A URN, or a name that only one entity has.")]
Aspects = Annotated[
    list[str] | None,
    typer.Option("--aspect", "-a", metavar="NAME", help="Only this aspect. May be repeated."),
]
Column = Annotated[str | None, typer.Option(help="Only this column.")]
Label = Annotated[
    list[str] | None, typer.Option(help="A name or URN. A column's counts too. May be repeated.")
]
Removed = Annotated[bool, typer.Option("--include-removed", help="Show soft-deleted entities.")]
_DEFAULT = Path(DEFAULT_FILE)


def _catalog_at(file: Path) -> "CatalogFile":
    from metadata_assets.catalog.file import CatalogFile

    return CatalogFile.at(file)


@app.command()
def search(
    words: Annotated[list[str] | None, typer.Argument(help="None lists everything.")] = None,
    type: Annotated[str | None, typer.Option(help="Such as dataset or dataJob.")] = None,
    platform: Annotated[str | None, typer.Option(help="Such as mysql.")] = None,
    env: Annotated[str | None, typer.Option(help="Such as PROD.")] = None,
    tag: Label = None,
    term: Label = None,
    domain: Annotated[str | None, typer.Option(help="A name or URN, with its subdomains.")] = None,
    owner: Annotated[
        list[str] | None, typer.Option(help="A user's or group's name or URN. May be repeated.")
    ] = None,
    container: Annotated[str | None, typer.Option(help="A name or URN, at any depth.")] = None,
    limit: Annotated[
        int, typer.Option(min=1, max=2**31, metavar="NUMBER", help="The most to show.")
    ] = 20,
    include_removed: Removed = False,
    as_json: AsJson = False,
    file: File = _DEFAULT,
) -> None:
    """Find entities by name, description, column, tag, term, domain or owner."""
    from metadata_assets.catalog import search, terminal

    links = search.link_filters(tag, term, domain, owner, container)
    query = search.Query(" ".join(words or ()), type, platform, env, include_removed, links)
    with _catalog_at(file).reading() as db:
        results = search.search(db, query, limit)
        for hint in () if results.total else search.hints(db, query):
            terminal.note(hint)
        if not results.total and (hidden := search.hidden(db, query)):
            terminal.note(f"{hidden} Add --include-removed.")
    output.as_json(results.hits) if as_json else terminal.results(results)


@app.command()
def get(
    entity: Entity,
    aspects: Aspects = None,
    as_of: Annotated[
        datetime | None,
        typer.Option(parser=moment, metavar="TIME", help="As it was then; UTC by default."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="The output is JSON anyway.")] = False,
    file: File = _DEFAULT,
) -> None:
    """Print an entity's aspects as JSON."""
    from metadata_assets.catalog import entities, terminal

    with _catalog_at(file).reading() as db:
        urn = entities.resolve(db, entity)
        if aspects:
            terminal.note_unknown("aspect", aspects, entities.values(db, urn))
        output.as_json({"urn": urn, **entities.values(db, urn, aspects or (), as_of)})


@app.command()
def ls(
    path: Annotated[str, typer.Argument(help="Such as /mysql/shop, or a container's URN.")] = "/",
    include_removed: Removed = False,
    as_json: AsJson = False,
    file: File = _DEFAULT,
) -> None:
    """List platforms, containers and what they hold."""
    from metadata_assets.catalog import browse, terminal

    with _catalog_at(file).reading() as db:
        entries = browse.entries(db, path, include_removed)
    output.as_json(entries) if as_json else terminal.entries(entries)


@app.command()
def lineage(
    entity: Entity,
    direction: Annotated[Direction, typer.Option(help="Which way to walk.")] = "both",
    depth: Annotated[int, typer.Option(min=1, metavar="NUMBER", help="The most hops to take.")] = 3,
    column: Column = None,
    include_removed: Removed = False,
    as_json: AsJson = False,
    file: File = _DEFAULT,
) -> None:
    """Show where an entity or one of its columns comes from and goes to."""
    from metadata_assets.catalog import entities, impact, lineage, terminal

    with _catalog_at(file).reading() as db:
        urn = entities.resolve(db, entity)
        further = lineage.walk(db, urn, direction, depth + 1, column, include_removed)
        edges, beyond = lineage.within(further, depth)
        named = {end for edge in edges for end in (edge.upstream, edge.downstream, edge.via) if end}
        about = entities.summaries(db, named)
        followed = column if direction != "upstream" else None
        reached = impact.all_dependents(db, urn, [followed]) if followed else ()
    output.as_json(edges) if as_json else terminal.edges(edges, about)
    if ways := sorted({way for _, way in beyond}, reverse=True):
        terminal.note(f"More lies {' and '.join(ways)}. Raise --depth to see it.")
    if count := sum(dependent.may_depend for dependent in reached):
        terminal.note(f"{count:,} more may depend on this column. `catalog impact` lists them.")


@app.command()
def impact(
    entity: Entity,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="NAME", help="Only this column. May be repeated."),
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    file: File = _DEFAULT,
) -> None:
    """List all that depends on an entity or on its columns, and who owns that."""
    from metadata_assets.catalog import entities, impact, terminal

    if as_json and as_csv:
        raise UsageError("Give --json or --csv, not both.")
    with gc_paused(), _catalog_at(file).reading() as db:
        found = impact.all_dependents(db, entities.resolve(db, entity), columns or ())
    if as_csv:
        typer.echo(impact.as_csv(found).encode(), nl=False)
    else:
        output.as_json(found) if as_json else terminal.dependents(found)


@app.command()
def history(
    entity: Entity,
    aspects: Aspects = None,
    column: Column = None,
    as_json: AsJson = False,
    file: File = _DEFAULT,
) -> None:
    """Show what changed, when, and in which run."""
    from metadata_assets.catalog import entities, history, terminal
    from metadata_assets.core.model.aspects import column_name
    from metadata_assets.core.model.values import pluck

    with _catalog_at(file).reading() as db:
        urn = entities.resolve(db, entity)
        changes = history.changes(db, urn, aspects or (), column)
        if aspects:
            terminal.note_unknown("aspect", aspects, entities.values(db, urn))
        if column and not changes:
            fields = pluck(entities.values(db, urn), "schemaMetadata.fields.fieldPath")
            terminal.note_unknown("column", [column], list(map(column_name, fields)))
    output.as_json(changes) if as_json else terminal.changes(changes)


@app.command()
def export(
    target: Annotated[str, typer.Argument(help="The file to write; - is standard output.")] = "-",
    all_versions: Annotated[
        bool, typer.Option("--all-versions", help="Earlier versions too, oldest first.")
    ] = False,
    file: File = _DEFAULT,
) -> None:
    """Write everything in DataHub's file format, which the source `file` reads."""
    from metadata_assets.catalog import stored, terminal

    if target == "-":
        records = stored.proposals(_catalog_at(file), all_versions=all_versions)
        stored.write_entries(records, sys.stdout.buffer)
    else:
        count = stored.export(_catalog_at(file), target, all_versions=all_versions)
        terminal.note(f"Wrote {count:,} records to {target}.")


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="NUMBER", help="0 takes a free one.")
    ] = 8979,
    file: File = _DEFAULT,
) -> None:
    """Serve the catalog's pages, read-only."""
    from metadata_assets.catalog.web import server

    server.serve(_catalog_at(file), host, port)
