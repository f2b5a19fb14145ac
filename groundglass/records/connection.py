"""Opens SQLite or PostgreSQL, and brings its tables up to date."""

from contextlib import nullcontext
from importlib.resources import files
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from groundglass.errors import SetupError
from groundglass.settings import Settings

# Any number that no other program locks in the same database.
_MIGRATION_LOCK = 0x67726F756E64


def open_database(settings: Settings) -> Engine:
    url = _url(settings)
    engine = _sqlite(url) if url.drivername == "sqlite" else _postgresql(url)
    try:
        _migrate(engine)
    except DBAPIError as error:
        raise SetupError(f"Cannot open the database {url.set(query={})}: {error.orig}") from None
    except CommandError as error:
        raise SetupError(f"The database was made by a later release ({error}). Upgrade Groundglass.") from None
    finally:
        engine.dispose()
    return engine


def _url(settings: Settings) -> URL:
    if not settings.database_url:
        return URL.create("sqlite", database=str(settings.records_dir / "records.db"))
    problem = SetupError("GROUNDGLASS_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE.")
    try:
        url = make_url(settings.database_url.get_secret_value().strip())
    except ArgumentError, ValueError:
        raise problem from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise problem
    return url.set(drivername="sqlite")


def _sqlite(url: URL) -> Engine:
    path = Path(str(url.database))
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        # SQLite gives its journal the same permissions.
        path.touch(0o600)
    engine = create_engine(url, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(url: URL) -> Engine:
    # A server that has vanished must fail the call, not hold its thread for the system's quarter of an hour.
    defaults = {"connect_timeout": "3", "tcp_user_timeout": "10000", "keepalives_idle": "10", "client_encoding": "utf8"}
    return create_engine(url.set(query=defaults | dict(url.query)), hide_parameters=True, pool_pre_ping=True)


def _migrate(engine: Engine) -> None:
    """Under a lock and in one transaction, so that replicas may start together, and a killed start leaves no half."""
    config = Config()
    config.set_main_option("path_separator", "newline")
    for option, package in (("script_location", __package__), ("version_locations", "groundglass_migrations")):
        config.set_main_option(option, str(files(package)).replace("%", "%%"))
    sqlite = engine.dialect.name == "sqlite"
    with FileLock(f"{engine.url.database}.lock", mode=0o600) if sqlite else nullcontext(), engine.begin() as connection:
        if sqlite:
            # The driver opens no transaction for changes to tables.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
