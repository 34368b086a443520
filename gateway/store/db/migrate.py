"""Bringing a database up to date. Alembic is slow to import, so it is loaded only to migrate."""

import asyncio
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from agent.errors import ThreadkeepError
from gateway.store.db import dialects
from gateway.store.db.copying import copy_database
from gateway.store.db.schema import REVISION, metadata

_IN_WHEEL = Path(__file__).parents[1] / "migrations"
_IN_CHECKOUT = Path(__file__).parents[3] / "migrations"


def is_current(sql: Connection) -> bool:
    """Whether the database needs no migration."""
    return _read_revision(sql) == REVISION


def is_outdated(sql: Connection) -> bool:
    """Whether it holds the tables of an earlier release, which may still be using them."""
    return "" < _read_revision(sql) < REVISION


def _read_revision(sql: Connection) -> str:
    """The schema's revision, or "" if it is empty. A foreign or newer database is refused."""
    tables = inspect(sql).get_table_names()
    if not tables:
        return ""
    name = sql.engine.url.database or "The database"
    if "alembic_version" not in tables:
        raise ThreadkeepError(f"{name} belongs to another program. Give Threadkeep one of its own.")
    revision = sql.scalar(text("SELECT version_num FROM alembic_version")) or ""
    if revision > REVISION:
        raise ThreadkeepError(f"{name} was written by a newer Threadkeep. Upgrade to open it.")
    return revision


def migrate(sql: Connection) -> None:
    """Create the tables of an empty database, or back up an older one and upgrade it."""
    dialects.of(sql).lock_for_migration(sql)
    revision = _read_revision(sql)
    if not revision:
        metadata.create_all(sql)
        dialects.of(sql).create_extras(sql)
        sql.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)"))
        sql.execute(text("INSERT INTO alembic_version VALUES (:revision)"), {"revision": REVISION})
    elif revision < REVISION:
        if file := sql.engine.url.database:  # PostgreSQL's backups are its operator's.
            # This is the writer's thread, which has no event loop and holds the write lock.
            asyncio.run(copy_database(Path(file), Path(f"{file}.before-{REVISION}")))
        upgrade(sql)


def upgrade(sql: Connection) -> None:
    """Run Alembic's migrations up to `REVISION`, inside the caller's transaction."""
    from alembic import command, config

    scripts = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT
    alembic = config.Config(attributes={"connection": sql})
    alembic.set_main_option("script_location", str(scripts).replace("%", "%%"))
    command.upgrade(alembic, REVISION)
