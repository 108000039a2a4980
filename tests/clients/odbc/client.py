"""MariaDB Connector/ODBC, with the catalog calls that Tableau and Power BI make."""

import os
import re
import sys

import pyodbc

env = os.environ
conn = pyodbc.connect(
    driver="MariaDB Unicode",
    server=env["DB_HOST"],
    port=env["DB_PORT"],
    user=env["DB_USER"],
    password=env["DB_PASSWORD"],
    database=env["DB_NAME"],
    charset="utf8mb4",
)
cursor = conn.cursor()


def tour():
    catalog = env["DB_NAME"]
    print(conn.getinfo(pyodbc.SQL_DBMS_NAME), conn.getinfo(pyodbc.SQL_DBMS_VER))
    print(cursor.tables(catalog=catalog).fetchall())
    print(cursor.columns("items", catalog).fetchall())
    print(cursor.primaryKeys("items", catalog).fetchall())
    print(cursor.foreignKeys(foreignTable="items", foreignCatalog=catalog).fetchall())
    print([(row[5], row[8]) for row in cursor.statistics("kinds", catalog)])
    print(cursor.procedures(catalog=catalog).fetchall())
    print(cursor.getTypeInfo(pyodbc.SQL_VARCHAR).fetchall())

    print(cursor.execute("SELECT * FROM items WHERE id >= ? ORDER BY id", 1).fetchall(), cursor.description)
    cursor.executemany("INSERT INTO items (id, name, photo) VALUES (?, ?, ?)", [(8, "é", b"\0" * 99_999), (9, "'", b"a")])
    print(cursor.execute("SELECT name, LENGTH(photo) FROM items WHERE id > 7").fetchall())
    conn.rollback()
    print(cursor.execute("SELECT {fn UCASE(label)}, {d '2027-01-02'} FROM kinds ORDER BY id").fetchall())
    print(sum(n for (n,) in cursor.execute("SELECT n FROM numbers")))


def refusal():
    before = cursor.execute("SELECT CONNECTION_ID()").fetchval()
    try:
        cursor.execute("SELECT name FROM items WHERE id = ?", 1)
    except pyodbc.Error as error:
        print("error", re.search(r"wlm: .* \((\d+)\) \(SQL", error.args[1])[1])
    if cursor.execute("SELECT CONNECTION_ID()").fetchval() == before:
        print("same connection")


def versions():
    print(f"{conn.getinfo(pyodbc.SQL_DRIVER_VER)}, pyodbc {pyodbc.version}")


{"version": versions, "tour": tour, "refusal": refusal}[sys.argv[1]]()
