"""Runs every benchmark in turn. `--size` is the number of aspects in a full copy."""

from benchmarks import (
    backfill,
    catalog,
    changes,
    confirming,
    connector,
    copy,
    interfaces,
    kafka,
    large_rows,
    loading,
    mysql_scan,
    plan,
    verify,
    verify_large_rows,
)
from benchmarks.measure import size_argument

size = size_argument(1_000_000)
large_megabytes = size * 450 // 1_000_000
for benchmark, share in (
    (copy, size),
    (kafka, size),
    (catalog, size),
    (changes, size),
    (mysql_scan, size // 500),
    (verify, size),
    (interfaces, size // 5),
    (plan, size // 10),
    (confirming, size // 50),
    (connector, size * 300 // 1_000_000),
    (large_rows, large_megabytes),
    (verify_large_rows, large_megabytes),
    (backfill, size // 100),
    (loading, max(size * 300 // 1_000_000, 1)),
):
    print(f"\n== python -m {benchmark.__name__} --size {share}", flush=True)
    benchmark.main(share)
