"""Orders a scan's rows so that each aspect's history ends with its current value."""

from collections.abc import Iterator

from metadata_assets.clients.aspect_table.table import AspectTable, Row, Span
from metadata_assets.model.proposal import Key


def oldest_first(row: Row) -> tuple[object, ...]:
    return row.createdon, row.version == 0, row.version


def ending_in_current(
    pages: Iterator[list[Row]], table: AspectTable, span: Span
) -> Iterator[list[Row]]:
    """The same pages, with version 0 after each key's last row, wherever version 0 itself lies.

    Its stamp may be outside the span, or, after a rollback, older than its own history.
    """
    postponed: set[Key] = set()
    for page in pages:
        page.sort(key=oldest_first)
        last = {row.record.key: row for row in page}
        continued = {
            key
            for key, _, stamp in table.stamps_of(last)
            if key in last and stamp > last[key].createdon and span.holds(stamp)
        }
        unfinished = [key for key, row in last.items() if row.version and key not in continued]
        current = {row.record.key: row for row in table.rows_of(unfinished, history=False)}
        ordered = []
        for row in page:
            key = row.record.key
            ends_key = row is last[key] and key not in continued
            if row.version or ends_key:
                ordered.append(row)
            else:
                postponed.add(key)
            if ends_key:
                postponed.discard(key)
                # Under the history row's stamp, since the scan's position follows the stamps.
                ordered += [Row(current[key].record, 0, row.createdon)] if key in current else []
        yield ordered
    # Their later history was removed while we read.
    if remaining := table.rows_of(postponed, history=False):
        yield remaining
