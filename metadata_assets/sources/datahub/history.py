"""Orders a scan's rows so that each aspect's history ends with its current value."""

from collections.abc import Iterator
from operator import attrgetter

from metadata_assets.clients.aspect_table.rows import Listed, Row, Span
from metadata_assets.clients.aspect_table.table import PAGE_BYTES, AspectTable
from metadata_assets.core.chunks import by_size
from metadata_assets.core.model.proposal import Key


def oldest_first(row: Row) -> tuple[object, ...]:
    return row.createdon, row.version == 0, row.version


def ending_in_current(
    pages: Iterator[list[Row]], table: AspectTable, span: Span
) -> Iterator[list[Row]]:
    """Yields the rows with version 0 after each key's last row, wherever version 0 lies.

    Its stamp may be outside the span, or, after a rollback, older than its own history.
    """
    postponed: set[Key] = set()
    for page in pages:
        page.sort(key=oldest_first)
        last = {row.record.key: row for row in page}
        versions = [row for row in table.listed(last, history=True) if row.key in last]
        current = {row.key: row for row in versions if not row.version}
        continued = {
            row.key
            for row in versions
            if row.createdon > last[row.key].createdon and span.holds(row.createdon)
        }
        ordered: list[Row | Listed] = []
        for row in page:
            key = row.record.key
            ends_key = row is last[key] and key not in continued
            if row.version or ends_key:
                ordered.append(row)
            else:
                postponed.add(key)
            if ends_key:
                postponed.discard(key)
                if row.version and key in current:
                    # Under the history row's stamp, since the scan's position follows the stamps.
                    ordered.append(current[key]._replace(createdon=row.createdon))
        for part in by_size(ordered, attrgetter("size"), PAGE_BYTES, len(ordered)):
            yield list(_with_values(part, table))
    # Their later history was removed while we read.
    yield from map(table.current_rows, table.split(postponed))


def _with_values(rows: list[Row | Listed], table: AspectTable) -> Iterator[Row]:
    keys = [row.key for row in rows if isinstance(row, Listed)]
    records = {record.key: record for record in table.current(keys)}
    for row in rows:
        if isinstance(row, Row):
            yield row
        elif row.key in records:
            yield Row(records[row.key], 0, row.createdon, row.size)
