"""Runs every benchmark in turn. `--size` is the number of aspects in a full copy."""

from benchmarks import (
    backfill,
    catalog,
    confirming,
    connector,
    copy,
    kafka,
    large_rows,
    mysql_scan,
    plan,
    verify,
    verify_large_rows,
)
from benchmarks.measure import size_argument

size = size_argument(1_000_000)
copy.main(size)
confirming.main(size // 20)
kafka.main(size // 10)
large_rows.main(size // 1000)
catalog.main(size)
mysql_scan.main(size // 500)
connector.main(size // 1000)
plan.main(size // 10)
verify.main(size)
verify_large_rows.main(size // 1000)
backfill.main(size // 100)
