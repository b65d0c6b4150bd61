"""Alembic's entry point. `taskqueues.db.migrate` supplies the connection and the transaction."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table_schema="taskqueues"
)
context.run_migrations()
