"""Temporary SQLite databases, for working sets that must not grow in memory."""

import sqlite3


def scratch_database(schema: str) -> sqlite3.Connection:
    """Opens a database that moves to disk as it grows, and is deleted when it is closed."""
    # A generator may be finished by another thread than the one that started it.
    db = sqlite3.connect("", check_same_thread=False)
    db.executescript(f"PRAGMA journal_mode = OFF; {schema}")
    return db
