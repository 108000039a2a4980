use super::*;

#[test]
fn hashes_are_a_stored_format() {
    check(
        "select * from t where a=1 and b=2 => 1510668782421802200
        insert into shop.orders (id, note) values (1,'a'),(2,null) => 4989217435999638280
        update `order` set n = n - 1 where id in (1,2,3) => 1535178489935582027
        select count(*), date(made) from events group by 2 limit 10 offset 5 => 2794502506743536954
        show global status like 'Threads%' => 7711318362584101504",
        |sql| scan(sql, mysql()).statements()[0].hash.to_string(),
    );
}

#[test]
fn the_keyword_lists_are_part_of_that_format() {
    let lists = [
        include_str!("../lexer/keywords/reserved.txt"),
        include_str!("../lexer/keywords/contested.txt"),
        include_str!("../lexer/keywords/query.txt"),
        include_str!("../lexer/keywords/other.txt"),
    ];
    let words = lists.map(|list| list.split_whitespace().collect::<Vec<_>>().join(" "));
    assert_eq!(
        PatternHash::of(words.join("\n").as_bytes()),
        PatternHash(4104178707520104439)
    );
}

#[test]
fn keywords_functions_and_spacing_are_normalised() {
    check(
        "select*from t where(a<>1)and b>=2 => SELECT * FROM t WHERE (a != ?) AND b >= ?
        select Count( * ),ifnull (a,0),left(b,1) from t => SELECT COUNT(*), IFNULL(a, ?), LEFT(b, ?) FROM t
        select name, status from user where id = 1 => SELECT name, status FROM user WHERE id = ?
        select case when a then 1 end from t lock in share mode => SELECT CASE WHEN a THEN ? END FROM t LOCK IN SHARE MODE
        insert into Orders(a,b) select db . f(1), t . * from t => INSERT INTO Orders (a, b) SELECT db.F(?), t.* FROM t
        show full processlist => SHOW FULL PROCESSLIST
        select @A:=@@Session.SQL_MODE, @`B`, j->>'$.x' => SELECT @a := @@session.sql_mode, @b, j ->> ?
        create table t (a int not null default null) => CREATE TABLE t (a INT NOT NULL DEFAULT NULL)",
        pattern,
    );
}

#[test]
fn quotes_stay_only_on_names_that_need_them() {
    check(
        "select `a`, `t`.`b` from `db`.`t` => SELECT a, t.b FROM db.t
        select `order`, t.order, `a b`, `x``y`, `rank` => SELECT `order`, t.`order`, `a b`, `x``y`, `rank`
        select `date`, date, t.date, `t`.`date`, `date`.a, date.a => SELECT DATE, DATE, t.date, t.date, date.a, date.a
        select 2fa, `2fa`, db.1e1, 0x, größe => SELECT `2fa`, `2fa`, db.`1e1`, `0x`, größe
        select [a'b] => SELECT `a'b`",
        pattern,
    );
}

#[test]
fn every_literal_becomes_a_placeholder() {
    for literal in [
        "1",
        "-12.1",
        "+ .5",
        "1.",
        "1.2E-3",
        "1e9",
        "- -1",
        "0xAB",
        "0b10",
        "X'AB'",
        "b'10'",
        "''",
        "'it''s'",
        r"'it\'s'",
        "\"a\"",
        "N'a'",
        "_utf8mb4'a'",
        "_binary 0xFF",
        "'a' 'b'",
        "NULL",
        "true",
        r"\N",
        "?",
        "-?",
        "DATE '2020-01-01'",
        "timestamp'2020-01-01 00:00:00'",
    ] {
        assert_eq!(
            pattern(&format!("select a from t where b={literal} or c")),
            "SELECT a FROM t WHERE b = ? OR c",
            "{literal}"
        );
    }
    assert_eq!(patterns("do $a$ it's $ $a$, $b", mysql()), ["DO ?, `$b`"]);
    assert_eq!(patterns("select $$", mysql()), ["SELECT ?"]);
}

#[test]
fn a_sign_after_a_value_is_an_operator() {
    check(
        "select a-1, a - -1, (a)+1, 1--1, -a, current_date-1 => SELECT a - ?, a - ?, (a) + ?, ? - ?, - a, CURRENT_DATE - ?
        select a is null, a is not true, not true, 1e1from t => SELECT a IS NULL, a IS NOT TRUE, NOT ?, ? FROM t
        do -1 => DO ?",
        pattern,
    );
}

#[test]
fn lists_and_rows_fold_but_hide_no_other_work() {
    check(
        "do a in (1), a in (1, -2,'x' ,null, 4), f(1,2) => DO a IN (?), a IN (?), F(?, ?)
        do (a,b) in ((1,2),(3,4),(5,6)) => DO (a, b) IN ((?, ?))
        do a in (1,2,3+sleep(4),5,b,b) => DO a IN (?, ? + SLEEP(?), b)
        do a in (1,2,nullx,0xg,1e) => DO a IN (?, nullx, `0xg`, `1e`)
        do a in (select 1,b,b from t,t) => DO a IN (SELECT ?, b, b FROM t, t)
        insert t values(1,'a'),(2,default),( 3 , '),(' ),(4,null) => INSERT t VALUES (?, ?)
        insert t value (1,now()),(2,now()) => INSERT t VALUE (?, NOW())
        insert t values (1),(2),(3,4),((select a from u)),(5),(6) => INSERT t VALUES (?), (?, ?), ((SELECT a FROM u))
        insert t values (1),(2) on duplicate key update a=values(a), b=1 => INSERT t VALUES (?) ON DUPLICATE KEY UPDATE a = VALUES (a), b = ?
        values row(1,2), row(3,4) => VALUES ROW(?, ?)
        insert t values (),() => INSERT t VALUES ()",
        pattern,
    );
}

#[test]
fn comments_end_where_the_server_ends_them() {
    assert_eq!(
        pattern("/* a */ select/**/1 -- b\r+ c\n, 2 # d\n, 3 --"),
        "SELECT ?, ?, ?"
    );
    assert_eq!(
        pattern("select /* /* */ a, /*!999999 /* x */ b, */ c"),
        "SELECT a, c"
    );
    assert_eq!(pattern("select 1 --总共"), "SELECT ? - - 总共");
}

#[test]
fn executable_comments_follow_flavour_and_version() {
    let sql = "do a /*!,b*/ /*!50699 ,c*/ /*!80000 ,d*/ /*!90000 ,e*/ /*!100000 ,f*/ /*M!50700 ,g*/ /*M!110000 ,h*/ /*!080000 ,i*/";
    assert_eq!(patterns(sql, mysql()), ["DO a, b, c, d, i"]);
    assert_eq!(patterns(sql, mariadb()), ["DO a, b, c, f, g"]);
    assert_eq!(Dialect::of_server(b"26.7.0").flavor(), Flavor::MySql);
    assert_eq!(
        Dialect::of_server(b"11.4.2-MariaDB").flavor(),
        Flavor::MariaDb
    );
}

#[test]
fn wrappers_are_removed() {
    check(
        "/*!50000 delete from t */ => DELETE FROM t
        set statement max_statement_time=10, x='for' for select a from t for update => SELECT a FROM t FOR UPDATE
        explain analyze format=tree select name from t => SELECT name FROM t
        desc analyze format=json into @plan (select 1) => SELECT ?
        analyze format=json delete from t => DELETE FROM t
        set statement a=1 for analyze update t set a=1 => UPDATE t SET a = ?
        execute immediate 'delete ' \"from t where a='x'\" using 1 => DELETE FROM t WHERE a = ?
        execute immediate _utf8mb4 0x646f2031 => DO ?
        (((select 1))) => SELECT ?
        ((select a) union (select (b))) => (SELECT a) UNION (SELECT (b))
        explain select 1 => EXPLAIN SELECT ?
        analyze table t => ANALYZE TABLE t
        execute immediate concat('do ', 1) => EXECUTE IMMEDIATE CONCAT(?, ?)",
        pattern,
    );
}

#[test]
fn savepoint_names_are_dropped() {
    check(
        "savepoint `s1400_x1` => SAVEPOINT ?
        release savepoint s2 => RELEASE SAVEPOINT ?
        rollback work to s3 => ROLLBACK TO SAVEPOINT ?",
        pattern,
    );
}

#[test]
fn no_password_survives_into_a_pattern_or_a_masked_text() {
    for sql in [
        "create user bob@'%' identified by 'hunter2'",
        "alter user bob identified with x by \"hunter2\" replace 'hunter2'",
        "create user bob identified by hunter2",
        "grant all on *.* to bob identified by `hunter2`",
        "alter user bob identified with x as 0x68756e74657232",
        "set password for bob = password('hunter2')",
        "change master to master_password='hunter2'",
        "prepare s from 'create user bob identified by ''hunter2'''",
        "execute immediate 'set password = ''hunter2'''",
        "create table t (a int) connection='mysql://bob:hunter2@db/d/t'",
        "/*!999999 create user bob identified by 'hunter2' */ do 1",
    ] {
        for dialect in [mysql(), mariadb(), after("set sql_mode=ansi", mysql())] {
            let shown = patterns(sql, dialect).concat() + &mask_passwords(sql.as_bytes(), dialect);
            assert!(
                !shown.contains("hunter2") && !shown.contains("6875"),
                "{shown}"
            );
        }
    }
    assert_eq!(
        mask_passwords(b"select 'a' from t", mysql()),
        "select 'a' from t"
    );
    assert_eq!(
        pattern("alter table t add password text, add b int"),
        "ALTER TABLE t ADD PASSWORD TEXT, ADD b INT"
    );
}

#[test]
fn a_stray_quote_leaks_nothing_of_its_string() {
    assert_eq!(
        pattern("select a from t where b = 'it's hunter2'"),
        "SELECT _ FROM t WHERE _ = ? _ _ ?"
    );
}

#[test]
fn comments_carry_tags() {
    let sql =
        br"select '/* no=''x'' */' /* just = words */ /*app='bi', route='%2Fa\'b' */ -- c='d'";
    assert_eq!(
        tags(sql, mysql()).collect::<Vec<_>>(),
        ["app=bi", "route=/a'b"]
    );
}
