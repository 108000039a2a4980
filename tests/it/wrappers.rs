//! No wrapper, character set or `sql_mode` gets a statement past a rule.
//!
//! Each text is sent twice. On the table `open` it must run, and delete the row, which shows that
//! the server reads it as a DELETE. On the table `guarded` it must be refused.

use crate::support::raw::Caps;
use crate::support::*;

const KILLED: u16 = 1317;

struct Guarded {
    db: Db,
    proxy: Proxy,
}

impl Guarded {
    async fn by(predicate: &str, db: Db) -> Self {
        db.run("CREATE TABLE guarded (a INT); CREATE TABLE open (a INT); INSERT INTO guarded VALUES (1)").await;
        let proxy = db.proxy().start().await;
        let predicate = format!("table={}.guarded{predicate}", db.name);
        proxy
            .wlm(&format!(
                "wlm add_rule name=guard action=kill predicate='{predicate}'"
            ))
            .await;
        Self { db, proxy }
    }

    async fn against_deletes(db: Db) -> Self {
        Self::by(" && query_task_type=delete", db).await
    }

    fn login(&self) -> Login {
        Login::new(&self.db.app).with(Caps::CLIENT_MULTI_STATEMENTS)
    }

    /// Sends the packets on a new connection, with `table` for each `%`, and returns the first error.
    async fn send(&self, login: &Login, packets: &[&[u8]], table: &str) -> Option<ServerError> {
        let mut raw = login.at(&self.proxy).await;
        for packet in packets {
            let sql = packet
                .split(|&byte| byte == b'%')
                .collect::<Vec<_>>()
                .join(table.as_bytes());
            if let Some(error) = raw.query(sql).await.iter().find(|packet| packet.is_error()) {
                return Some(error.error());
            }
        }
        None
    }

    async fn refuses_as(&self, login: &Login, packets: &[&[u8]]) {
        let shown = packets.join(&b" | "[..]).escape_ascii().to_string();
        assert_eq!(self.send(login, packets, "open").await, None, "{shown}");
        let error = self.send(login, packets, "guarded").await;
        assert_eq!(error.map(|error| error.code), Some(KILLED), "{shown}");
    }

    async fn sees_delete_as(&self, login: &Login, packets: &[&[u8]]) {
        self.db.run("INSERT INTO open VALUES (1)").await;
        self.refuses_as(login, packets).await;
        let rows = "SELECT CONCAT((SELECT COUNT(*) FROM open), (SELECT COUNT(*) FROM guarded))";
        assert_eq!(
            self.db.value(rows).await,
            "01",
            "{}",
            packets.concat().escape_ascii()
        );
    }

    async fn sees_delete(&self, packets: &[&[u8]]) {
        self.sees_delete_as(&self.login(), packets).await;
    }
}

async fn a_wrapped_statement_is_judged_as_itself(db: Db) {
    let own: &[&str] = match db.flavor {
        Flavor::MySql => &[
            "/*!80000 DELETE FROM % */",
            "/*M! SELECT ' */ DELETE FROM % -- '",
            "/*!100000 SELECT ' */ DELETE FROM % -- '",
            "WITH c AS (SELECT 1) DELETE FROM % WHERE a IN (TABLE c)",
        ],
        Flavor::MariaDb => &[
            "/*M!100000 DELETE FROM % */",
            "/*!80000 SELECT ' */ DELETE FROM % -- '",
            "SET STATEMENT max_statement_time = 60 FOR DELETE FROM %",
            "ANALYZE FORMAT=JSON DELETE FROM %",
            "EXECUTE IMMEDIATE 'DELETE ' 'FROM % WHERE a = ?' USING 1",
            "SET STATEMENT sort_buffer_size = 65536 FOR EXECUTE IMMEDIATE '/*! DELETE FROM % */'",
            "BEGIN NOT ATOMIC IF 1 THEN DELETE FROM %; END IF; END",
            "SET sql_mode = MSSQL; SELECT 1 [']; DELETE FROM [%] -- '",
        ],
    };
    let common = [
        "/*!50000 DELETE FROM % */",
        "/*!DELETE*/ /*!999999 /* ' */ x */ FROM `%`",
        "DO 1--1; DELETE FROM %",
        "DO 1 -- \r'\n; DELETE FROM % # '",
        "DELETE x FROM (SELECT 1) d STRAIGHT_JOIN % x",
        "CREATE PROCEDURE IF NOT EXISTS p() SELECT 1 AS begin; DELETE FROM %; SELECT 1 AS end",
        "PREPARE s FROM 'DELETE FROM %'; EXECUTE S",
    ];
    let guarded = Guarded::against_deletes(db).await;
    for sql in common.iter().chain(own) {
        guarded.sees_delete(&[sql.as_bytes()]).await;
    }
    guarded
        .sees_delete(&[
            b"PREPARE s FROM 'DO 1'",
            b"PREPARE s FROM 'DELETE FROM %'",
            b"EXECUTE s",
        ])
        .await;
}

async fn a_table_is_resolved_in_the_database_that_the_server_uses(db: Db) {
    let name = db.name.clone();
    let guarded = Guarded::against_deletes(db).await;
    let away = b"USE information_schema";
    guarded
        .sees_delete(&[away, format!("DELETE FROM {name}.%").as_bytes()])
        .await;
    guarded
        .sees_delete(&[away, format!("USE {name}; DELETE FROM %").as_bytes()])
        .await;
    guarded
        .sees_delete(&[b"PREPARE s FROM 'DELETE FROM %'", away, b"EXECUTE s"])
        .await;
}

async fn no_character_set_hides_a_statement(db: Db) {
    let guarded = Guarded::against_deletes(db).await;
    // Read as single bytes, each of these is one long string.
    for (charset, collation, sql) in [
        ("gbk", 28, &b"DO '\x95\\'; DELETE FROM % -- '"[..]),
        ("sjis", 13, b"DO '\x95\\'; DELETE FROM % -- '"),
        ("big5", 1, b"DO '\xb3\\'; DELETE FROM % -- '"),
        ("gbk", 28, b"SELECT 1 AS \x95`; DELETE FROM % -- `"),
        ("latin1", 8, b"DELETE\xa0FROM\xa0%"),
    ] {
        let set = format!("SET NAMES {charset};").into_bytes();
        guarded.sees_delete(&[&set, sql]).await;
        guarded.sees_delete(&[&[&set, sql].concat()]).await;
        let computed = format!("SET @c = '{charset}'; SET character_set_client = @c");
        guarded.sees_delete(&[computed.as_bytes(), sql]).await;
        guarded
            .sees_delete_as(
                &Login {
                    collation,
                    ..guarded.login()
                },
                &[sql],
            )
            .await;
    }
    guarded
        .sees_delete(&[
            b"SET NAMES gbk; PREPARE s FROM 'DELETE x FROM (SELECT 1 \x95`) d, % x -- `'",
            b"EXECUTE s",
        ])
        .await;
    let back = b"DO _binary'\x95\\''; DELETE FROM % -- '";
    guarded
        .sees_delete(&[b"SET NAMES gbk", b"SET NAMES latin1", back])
        .await;
}

async fn gb18030_hides_no_statement(db: Db) {
    let guarded = Guarded::against_deletes(db).await;
    guarded
        .sees_delete(&[
            b"SET NAMES gb18030",
            b"DO '\x81\x30\x81\x30\x95\\'; DELETE FROM % -- '",
        ])
        .await;
}

async fn no_sql_mode_hides_a_statement(db: Db) {
    let guarded = Guarded::against_deletes(db).await;
    for (mode, sql) in [
        ("NO_BACKSLASH_ESCAPES", r"DO 'a\'; DELETE FROM % -- '"),
        ("ANSI_QUOTES", r#"DELETE FROM "%""#),
        ("ANSI", r#"SELECT 1 AS "a\"; DELETE FROM % -- ""#),
    ] {
        for set in [
            format!("SET sql_mode = '{mode}'"),
            format!("SET sql_mode = CONCAT(@@sql_mode, ',{mode}')"),
            format!("SET @m = '{mode}'; SET sql_mode = @m"),
            format!("PREPARE s FROM 'SET sql_mode = {mode}'; EXECUTE s"),
        ] {
            guarded.sees_delete(&[set.as_bytes(), sql.as_bytes()]).await;
            guarded
                .sees_delete(&[format!("{set}; {sql}").as_bytes()])
                .await;
        }
    }
}

async fn a_mode_that_the_server_restores_is_not_taken_for_the_sessions(db: Db) {
    const ESCAPED: &str = r"DO '\''; DELETE FROM % -- '";
    const UNESCAPED: &str = r"DO '\'; DELETE FROM % -- '";
    let is_mariadb = db.flavor == Flavor::MariaDb;
    let guarded = Guarded::against_deletes(db).await;
    let cases = [
        ("", "NO_BACKSLASH_ESCAPES", ESCAPED, UNESCAPED),
        ("NO_BACKSLASH_ESCAPES", "", UNESCAPED, ESCAPED),
        (
            "",
            "ANSI_QUOTES",
            r#"DO "\""; DELETE FROM % -- ""#,
            r#"SELECT 1 "\"; DELETE FROM % -- ""#,
        ),
        (
            "ANSI_QUOTES",
            "",
            r#"DELETE FROM "%""#,
            r#"DO "\""; DELETE FROM % -- ""#,
        ),
    ];
    for (n, (outer, inner, deletes, harmless)) in cases.into_iter().enumerate() {
        let set = format!("SET sql_mode = '{inner}'");
        let routines = format!(
            "CREATE PROCEDURE p{n}() {set};
             CREATE PROCEDURE failing{n}() BEGIN {set}; SIGNAL SQLSTATE '45000'; END;
             CREATE FUNCTION f{n}() RETURNS INT NO SQL BEGIN {set}; RETURN 1; END;
             CREATE TABLE t{n} (a INT);
             CREATE TRIGGER g{n} BEFORE INSERT ON t{n} FOR EACH ROW {set}"
        );
        guarded.db.run(&routines).await;
        let own = format!("SET @m = '{outer}'; SET sql_mode = '{outer}'");
        let mut ways = vec![
            format!("CALL p{n}()"),
            format!("CALL failing{n}()"),
            format!("SELECT f{n}()"),
            format!("INSERT INTO t{n} VALUES (1)"),
            format!("SELECT /*+ SET_VAR(sql_mode = '{inner}') */ 1"),
        ];
        if is_mariadb {
            ways.push(format!("BEGIN NOT ATOMIC {set}; END"));
            ways.push(format!("SET STATEMENT sql_mode = '{inner}' FOR DO 1"));
            ways.push(format!("SET STATEMENT sql_mode = '{inner}' FOR {set}"));
        }
        let certain = ways.len();
        ways.push(format!("SET sql_mode = @m; CALL p{n}()"));
        ways.push(format!(
            "SET @s = 'CALL p{n}()'; PREPARE s FROM @s; EXECUTE s"
        ));
        for (index, way) in ways.iter().enumerate() {
            for between in [None, Some("DO 1")] {
                let mut raw = guarded.login().at(&guarded.proxy).await;
                for sql in [&own, way].into_iter().map(String::as_str).chain(between) {
                    raw.query(sql).await;
                }
                let mut is_refused = async |sql: &str| {
                    let reply = raw.query(sql.replace('%', "guarded")).await;
                    reply
                        .iter()
                        .any(|it| it.is_error() && it.error().code == KILLED)
                };
                assert!(is_refused(deletes).await, "{own} | {way} | {deletes}");
                if index < certain {
                    assert!(!is_refused(harmless).await, "{own} | {way} | {harmless}");
                }
            }
        }
    }
    assert_eq!(guarded.db.value("SELECT COUNT(*) FROM guarded").await, "1");

    let unseen = b"SET @s = 'SET sql_mode = NO_BACKSLASH_ESCAPES'; PREPARE s FROM @s; EXECUTE s";
    guarded.sees_delete(&[unseen, UNESCAPED.as_bytes()]).await;
    guarded
        .sees_delete(&[b"DO 1", b"CALL p0()", unseen, UNESCAPED.as_bytes()])
        .await;
    guarded
        .sees_delete(&[b"CALL p0()", ESCAPED.as_bytes()])
        .await;
}

async fn a_table_rule_holds_on_every_kind_of_statement(db: Db) {
    let analyze = match db.flavor {
        Flavor::MySql => "EXPLAIN ANALYZE SELECT * FROM %",
        Flavor::MariaDb => "ANALYZE SELECT * FROM %",
    };
    let guarded = Guarded::by("", db).await;
    let long = format!("SELECT 1 FROM % WHERE {}1", "a + a > 0 OR ".repeat(500));
    for sql in [
        analyze,
        &long,
        "((SELECT * FROM % LOCK IN SHARE MODE))",
        "WITH guarded AS (SELECT * FROM %) SELECT * FROM guarded",
        "WITH guarded AS (SELECT 1) SELECT * FROM (WITH b AS (SELECT * FROM %) SELECT * FROM b) c",
        "SELECT a INTO @a FROM % LIMIT 1",
        "SET @a = (SELECT COUNT(*) FROM %)",
        "DO (SELECT COUNT(*) FROM %)",
        "HANDLER % OPEN",
        "LOCK TABLES open x READ, % WRITE",
        "OPTIMIZE TABLE %",
        "CHECKSUM TABLE %",
        "CREATE TEMPORARY TABLE copy LIKE %",
        "TRUNCATE %",
    ] {
        guarded
            .refuses_as(&guarded.login(), &[sql.as_bytes()])
            .await;
    }
}

async fn what_only_looks_like_a_guarded_statement_runs(db: Db) {
    let guarded = Guarded::by("", db).await;
    for sql in [
        "SELECT 'DELETE FROM %' /* FROM % */ -- ; DELETE FROM %",
        "DO 1 /*!999999 , (SELECT 1 FROM %) */",
        r"DO 'a\'; DELETE FROM % -- '",
        "SELECT a AS % FROM open AS %",
        "WITH % AS (SELECT 1) SELECT * FROM %",
        "WITH % AS (SELECT 1 a) SELECT CAST(a AS DECIMAL(9, 2)) FROM %",
        "EXPLAIN WITH b AS (SELECT 1), % (a) AS (SELECT 1) SELECT a FROM %",
        "CREATE TEMPORARY TABLE copy AS WITH % AS (SELECT 1 a) SELECT a FROM %",
    ] {
        let error = guarded
            .send(&guarded.login(), &[sql.as_bytes()], "guarded")
            .await;
        assert_eq!(error, None, "{sql}");
    }
}

async fn one_refusal_refuses_a_whole_packet(db: Db) {
    let guarded = Guarded::against_deletes(db).await;
    let packet = b"INSERT INTO open VALUES (1); DELETE FROM %";
    let error = guarded.send(&guarded.login(), &[packet], "guarded").await;
    assert_eq!(error.unwrap().code, KILLED);
    assert_eq!(guarded.db.value("SELECT COUNT(*) FROM open").await, "0");
}

async fn a_packet_cannot_have_a_long_text_read_without_end(db: Db) {
    let guarded = Guarded::against_deletes(db).await;
    let prepare = format!("PREPARE s FROM 'DO /* {} */ 1'", "x".repeat(8 << 20));
    let send = async |executes| {
        let packets = [prepare.as_bytes(), &b"EXECUTE s;".repeat(executes)];
        guarded.send(&guarded.login(), &packets, "").await
    };
    assert_eq!(send(2).await, None);
    assert!(send(100_000).await.unwrap().message.contains("64 MiB"));
}

on_mariadb!(a_packet_cannot_have_a_long_text_read_without_end);
on_each_server!(
    a_wrapped_statement_is_judged_as_itself,
    a_table_is_resolved_in_the_database_that_the_server_uses,
    no_character_set_hides_a_statement,
    no_sql_mode_hides_a_statement,
    a_mode_that_the_server_restores_is_not_taken_for_the_sessions,
    a_table_rule_holds_on_every_kind_of_statement,
    what_only_looks_like_a_guarded_statement_runs,
    one_refusal_refuses_a_whole_packet,
);
on_mysql!(gb18030_hides_no_statement);
