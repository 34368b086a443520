"""Bringing a database up to date. Alembic is slow to import, so it is loaded only to migrate."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from agent.errors import ThreadkeepError
from gateway.store.db import dialects
from gateway.store.db.copying import copy_database
from gateway.store.db.schema import REVISION, metadata

_IN_WHEEL = Path(__file__).parents[1] / "migrations"
_IN_CHECKOUT = Path(__file__).parents[3] / "migrations"


def is_current(sql: Connection) -> bool:
    return _revision(sql) == REVISION


def _revision(sql: Connection) -> str:
    tables, where = inspect(sql).get_table_names(), sql.engine.url.database or "The database"
    if tables and "alembic_version" not in tables:
        raise ThreadkeepError(
            f"{where} belongs to another program. Give Threadkeep one of its own."
        )
    found = (tables and sql.scalar(text("SELECT version_num FROM alembic_version"))) or ""
    if found > REVISION:
        raise ThreadkeepError(f"{where} was written by a newer Threadkeep. Upgrade to open it.")
    return found


def migrate(sql: Connection) -> None:
    dialects.of(sql).before_migrating(sql)
    if not (found := _revision(sql)):
        metadata.create_all(sql)
        dialects.of(sql).create_extras(sql)
        sql.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)"))
        sql.execute(text("INSERT INTO alembic_version VALUES (:revision)"), {"revision": REVISION})
    elif found < REVISION:
        if file := sql.engine.url.database:  # PostgreSQL's backups are its operator's.
            copy_database(Path(file), Path(f"{file}.before-{REVISION}"))
        upgrade(sql)


def upgrade(sql: Connection) -> None:
    from alembic import command, config

    scripts = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT
    alembic = config.Config(attributes={"connection": sql})
    alembic.set_main_option("script_location", str(scripts).replace("%", "%%"))
    command.upgrade(alembic, REVISION)
