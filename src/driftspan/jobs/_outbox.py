"""What must outlast a crash between checkpoints: the open events, and the messages to be sent."""

import json
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from driftspan.jobs._events import Message

_TABLES = """
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS open (id TEXT PRIMARY KEY, message TEXT);
    CREATE TABLE IF NOT EXISTS unsent (number INTEGER PRIMARY KEY AUTOINCREMENT, message TEXT);
    CREATE TABLE IF NOT EXISTS receivers (name TEXT PRIMARY KEY, last_sent INTEGER);
"""


class Outbox:
    """An SQLite file, or without a path a temporary one. Any thread may use it.

    A message stays until all the `receivers` have had it. Their names must hold no secret.
    """

    def __init__(self, path: Path | None, receivers: Sequence[str]) -> None:
        self._path, self._receivers, self._lock = path, receivers, threading.Lock()
        self._database = sqlite3.connect(path or "", check_same_thread=False)
        with self._transaction() as database:
            database.execute("PRAGMA fullfsync = ON")  # Only so does macOS reach the disk.
            database.executescript(_TABLES)
            if receivers:
                sent = dict(database.execute("SELECT name, last_sent FROM receivers"))
                database.execute("DELETE FROM receivers")
                rows = [(name, sent.get(name, 0)) for name in receivers]
                database.executemany("INSERT INTO receivers VALUES (?, ?)", rows)

    def open_events(self) -> list[Message]:
        """The latest message of each event that has not been closed."""
        with self._transaction() as database:
            return [json.loads(text) for (text,) in database.execute("SELECT message FROM open")]

    def add(self, messages: Sequence[Message]) -> None:
        latest: Mapping[str, Message] = {message["id"]: message for message in messages}
        still_open = [(key, json.dumps(m)) for key, m in latest.items() if m["status"] != "closed"]
        with self._transaction() as database:
            database.executemany("DELETE FROM open WHERE id = ?", [(key,) for key in latest])
            database.executemany("INSERT INTO open VALUES (?, ?)", still_open)
            if self._receivers:
                rows = [(json.dumps(message),) for message in messages]
                database.executemany("INSERT INTO unsent (message) VALUES (?)", rows)

    def unsent(self, receiver: str, most: int) -> list[tuple[int, Message]]:
        """The oldest messages that a receiver has not had, with their numbers."""
        with self._transaction() as database:
            rows = database.execute(
                "SELECT number, message FROM unsent WHERE number > "
                "(SELECT last_sent FROM receivers WHERE name = ?) ORDER BY number LIMIT ?",
                (receiver, most),
            ).fetchall()
        return [(number, json.loads(text)) for number, text in rows]

    def mark_sent(self, receiver: str, number: int) -> None:
        with self._transaction() as database:
            database.execute(
                "UPDATE receivers SET last_sent = ? WHERE name = ?", (number, receiver)
            )
            database.execute(
                "DELETE FROM unsent WHERE number <= (SELECT min(last_sent) FROM receivers)"
            )

    def count_unsent(self) -> int:
        with self._transaction() as database:
            return int(database.execute("SELECT count(*) FROM unsent").fetchone()[0])

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.Error as error:
            raise OSError(f"Cannot use the outbox {self._path or 'file'}: {error}.") from error
