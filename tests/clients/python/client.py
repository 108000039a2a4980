"""PyMySQL or mysqlclient under SQLAlchemy, with the reflection that Superset uses."""

import os
import sys
from importlib.metadata import version

import sqlalchemy as sa

env = os.environ


def engine():
    return sa.create_engine(
        sa.URL.create(
            f"mysql+{env['DRIVER']}",
            env["DB_USER"],
            env["DB_PASSWORD"],
            env["DB_HOST"],
            int(env["DB_PORT"]),
            env["DB_NAME"],
            {"charset": "utf8mb4"},
        ),
        pool_pre_ping=True,
    )


def tour():
    pool = engine()
    inspector = sa.inspect(pool)
    print(env["DB_NAME"] in inspector.get_schema_names())
    print(inspector.get_table_names(), inspector.get_view_names())
    print(inspector.get_columns("items"))
    print(inspector.get_pk_constraint("items"), inspector.get_foreign_keys("items"))
    print(inspector.get_indexes("kinds"), inspector.get_view_definition("digits"))

    items = sa.Table("items", sa.MetaData(), autoload_with=pool)
    with pool.connect() as conn:
        print(conn.execute(items.select().order_by(items.c.id)).all())
        rows = [{"id": n, "name": f"'{n}\\", "photo": bytes(range(256))} for n in range(10, 510)]
        print(conn.execute(items.insert(), rows).rowcount)
        with conn.begin_nested() as savepoint:
            print(conn.execute(items.update().values(name=items.c.name)).rowcount)
            savepoint.rollback()
        print(conn.execute(items.select().where(items.c.id == 10)).one())
        try:
            conn.execute(items.insert(), {"id": 1, "name": "again"})
        except sa.exc.IntegrityError as error:
            print(error.orig)
        conn.rollback()

        streamed = conn.execution_options(stream_results=True)
        print(sum(streamed.execute(sa.text("SELECT n FROM numbers")).scalars()))

        cursor = conn.connection.cursor()
        cursor.callproc("overview", (2, 0))
        print(cursor.fetchall(), cursor.nextset(), cursor.fetchall())
        cursor.close()


def refusal():
    pool = engine()
    connection_id = sa.text("SELECT CONNECTION_ID()")
    with pool.connect() as conn:
        before = conn.scalar(connection_id)
        try:
            conn.execute(sa.text("SELECT name FROM items"))
        except sa.exc.DBAPIError as error:
            print("error", error.orig.args[0])
    # The pool must not have taken the refusal for a dead connection.
    with pool.connect() as conn:
        if conn.scalar(connection_id) == before:
            print("same connection")


def versions():
    driver = {"pymysql": "PyMySQL", "mysqldb": "mysqlclient"}[env["DRIVER"]]
    print(f"{version(driver)}, SQLAlchemy {version('SQLAlchemy')}")


{"version": versions, "tour": tour, "refusal": refusal}[sys.argv[1]]()
