"""The SQLite database of evaluated episodes."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from oarlock.core.errors import OarlockError

FORMAT = 1
NAME = "results.db"
_APPLICATION = 0x4F41524C  # "OARL"

_SCHEMA = (
    """CREATE TABLE evaluations (
        id INTEGER PRIMARY KEY, model TEXT NOT NULL, timesteps INTEGER NOT NULL, training INTEGER NOT NULL,
        suite TEXT NOT NULL, task TEXT NOT NULL, category TEXT NOT NULL, env TEXT NOT NULL, settings TEXT NOT NULL,
        seed INTEGER NOT NULL, greedy INTEGER NOT NULL, created TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
        UNIQUE (model, timesteps, training, suite, task, settings, seed, greedy))""",
    """CREATE TABLE episodes (
        evaluation INTEGER NOT NULL REFERENCES evaluations ON DELETE CASCADE, number INTEGER NOT NULL,
        reset_seed INTEGER NOT NULL, reward REAL NOT NULL, length INTEGER NOT NULL, success REAL, replay TEXT,
        PRIMARY KEY (evaluation, number))""",
    "CREATE VIEW results AS SELECT * FROM evaluations JOIN episodes ON evaluation = id",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)


class Evaluated(NamedTuple):
    """One model's evaluation on one task, with its episodes, as the results database holds it."""

    model: str
    timesteps: int
    training: bool
    suite: str
    task: str
    category: str
    env: str
    settings: dict[str, Any]
    seed: int
    greedy: bool
    episodes: Sequence[tuple[int, float, int, float | None, str | None]]  # reset seed, reward, length, success, replay


class Results:
    """The SQLite database of evaluated episodes at `path`, which is created if it does not exist."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._transaction() as db:
            (application,), (version,), (tables,) = (
                db.execute(query).fetchone()
                for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
            )
            if tables and application != _APPLICATION:
                raise OarlockError(f"{path} is another program's database. Name another file.")
            if version > FORMAT:
                raise OarlockError(f"{path} has format {version}, newer than this Oarlock's {FORMAT}. Upgrade.")
            for statement in () if tables else _SCHEMA:
                db.execute(statement)

    def add(self, evaluations: Sequence[Evaluated]) -> None:
        """Store evaluations with their episodes. An evaluation that is made again replaces the earlier one."""
        columns = Evaluated._fields[:-1]
        insert = f"INSERT OR REPLACE INTO evaluations ({', '.join(columns)}) VALUES (:{', :'.join(columns)})"
        with self._transaction() as db:
            for each in evaluations:
                row = db.execute(insert, each._asdict() | {"settings": json.dumps(each.settings, sort_keys=True)})
                episodes = [(row.lastrowid, number, *episode) for number, episode in enumerate(each.episodes)]
                db.executemany("INSERT INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?)", episodes)

    def forget_training_after(self, timesteps: int) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM evaluations WHERE training AND timesteps > ?", [timesteps])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=60)) as db, db:
                db.execute("PRAGMA foreign_keys = ON")
                db.execute("BEGIN IMMEDIATE")
                yield db
        except (sqlite3.Error, OSError, OverflowError) as error:
            raise OarlockError(f"The results database {self._path} cannot be used: {error}.") from error
