"""Alembic runs this file, with the connection that `connection.py` hands it."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
