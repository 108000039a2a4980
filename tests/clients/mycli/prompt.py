"""Types at mycli's prompt, since in batch mode it stops at the first error."""

import os
import re

import pexpect

env = os.environ
mycli = pexpect.spawn(
    f"{env['CLIENTS']}/python/bin/mycli",
    ["-h", env["DB_HOST"], "-P", env["DB_PORT"], "-u", env["DB_USER"], env["DB_NAME"]],
    env={**env, "MYSQL_PWD": env["DB_PASSWORD"], "TERM": "dumb"},
    encoding="utf-8",
    timeout=50,
)


def answer(statement, expected):
    mycli.expect("> ")
    mycli.sendline(statement)
    mycli.expect(expected)
    return mycli.match


answer("nopager", "Pager disabled")
answer("SET @a = 'same connection';", "Query OK")
print("error", answer("SELECT name FROM items;", re.compile(r"\((\d+), .wlm: "))[1])
print(answer("SELECT @a;", "same connection")[0])
mycli.sendline("exit")
mycli.expect(pexpect.EOF)
