"""Does through Superset's HTTP API what an analyst does, and prints what each step shows."""

import os
import sys

from superset.app import create_app

app = create_app()
app.config.update(WTF_CSRF_ENABLED=False)

with app.app_context():
    from flask_appbuilder import Model
    from superset import appbuilder, db, security_manager

    Model.metadata.create_all(db.engine)
    appbuilder.add_permissions(update_perms=True)
    security_manager.sync_role_definitions()
    admin = security_manager.find_role("Admin")
    security_manager.add_user("ann", "Ann", "Analyst", "ann@example.com", admin, "secret")

browser = app.test_client()
headers = {}


def call(path, body=None, may_fail=False):
    method = browser.get if body is None else browser.post
    reply = method(f"/api/v1/{path}", json=body, headers=headers)
    if reply.status_code >= 300 and not may_fail:
        sys.exit(f"{path}: {reply.status_code} {reply.text}")
    return reply.json


login = call("security/login", {"username": "ann", "password": "secret", "provider": "db"})
headers["Authorization"] = f"Bearer {login['access_token']}"

schema = os.environ["DB_NAME"]
uri = "mysql://{DB_USER}:{DB_PASSWORD}@{DB_HOST}:{DB_PORT}/{DB_NAME}".format_map(os.environ)
database = call("database/", {"database_name": "shop", "sqlalchemy_uri": uri, "allow_dml": True})["id"]
tables = call(f"database/{database}/tables/?q=(schema_name:{schema})")["result"]
print("tables:", *sorted(table["value"] for table in tables))


def sql_lab(sql, may_fail=False):
    return call("sqllab/execute/", {"database_id": database, "schema": schema, "sql": sql}, may_fail)


print("SQL Lab:", sql_lab("SELECT name FROM place")["data"])
print("SQL Lab, a script:", sql_lab("SET @a = 1; SELECT name, @a AS a FROM seen")["data"])
print("SQL Lab, a write:", sql_lab("DELETE FROM place", may_fail=True)["errors"][0]["message"])

for table in ["place", "seen"]:
    dataset = call("dataset/", {"database": database, "schema": schema, "table_name": table})["id"]
    query = {"columns": ["name"], "metrics": ["count"], "row_limit": 10}
    chart = call("chart/data", {"datasource": {"id": dataset, "type": "table"}, "queries": [query]})
    print(f"chart of {table}:", chart["result"][0]["data"])
