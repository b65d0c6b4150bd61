"""The library's own statements are prepared, and users' SQLAlchemy listeners do not see them."""

from sqlalchemy import Engine, event, text

from tests.project import add


def test_a_global_listener_neither_sees_nor_slows_the_librarys_statements(app, world):
    def listener(_connection, _cursor, statement, *_):
        seen.append(statement)

    seen = []
    app.engine.connect().close()
    event.listen(Engine, "before_cursor_execute", listener)
    try:
        app.jobs.get(add.delay(1, 2).id)
        assert seen == []
        # The pool hands out the connection that was used last.
        assert world.db.values(str, text("SELECT name FROM pg_prepared_statements"))
        world.sql("SELECT 'a statement of the user'")
    finally:
        event.remove(Engine, "before_cursor_execute", listener)
    assert seen == ["SELECT 'a statement of the user'"]
