use super::*;

fn texts(sql: &str, dialect: Dialect) -> Vec<&str> {
    let batch = scan(sql, dialect);
    batch
        .statements()
        .iter()
        .map(|statement| &sql[statement.span.clone()])
        .collect()
}

#[test]
fn a_packet_splits_at_semicolons_outside_quotes_and_comments() {
    assert_eq!(
        texts(" do ';' ;/* ; */ do `;`; -- ;\n", mysql()),
        ["do ';'", "/* ; */ do `;`"]
    );
    for empty in ["", " ;; ", "/* a */", "-- a", "/*!999999 do 1 */"] {
        assert!(texts(empty, mysql()).is_empty());
    }
}

#[test]
fn a_block_is_one_statement() {
    for block in [
        "begin not atomic do 1; begin end; select 1 as end; end",
        "if if(a, 1, 2) then do 1; elseif case when a then 1 end then do 2; else do 3; end if",
        "for i in 1..3 do do i; end for",
        "create definer=`a`@`%` procedure db.p(a int) comment 'x' reads sql data l: begin
            declare exit handler for sqlstate '42000', not found begin do 1; end;
            w: while a do repeat do 1; until a end repeat; end while w;
            case a when 1 then loop leave l; end loop; else drop table if exists t; end case;
        end l",
        "create or replace definer=current_user() function if not exists f() returns char(3) charset latin1 begin return 1; end",
        "/*!50003 create*/ /*!50017 definer=a@localhost*/ /*!50003 trigger g before insert on t for each row follows h begin do 1; end */",
        "alter event e on schedule every 1 day do begin do 1; end",
    ] {
        assert_eq!(texts(&format!("{block}; do 9"), mariadb()), [block, "do 9"]);
    }
}

#[test]
fn words_that_look_like_a_block_hide_no_later_statement() {
    for first in [
        "begin",
        "begin work",
        "create procedure p() select 1 as begin",
        "create procedure begin() drop table if exists begin",
        "create function f() returns int return if(1, 2, 3)",
        "create table t (begin int)",
        "begin not atomic do 1",
    ] {
        let sql = format!("{first}; delete from t; select 1 end");
        assert_eq!(
            texts(&sql, mariadb()),
            [first, "delete from t", "select 1 end"]
        );
    }
}

#[test]
fn a_wlm_statement_keeps_its_quoting_under_every_mode() {
    let dialect = after("set sql_mode='ANSI,NO_BACKSLASH_ESCAPES'", mysql());
    let sql = r#"/* c */ WLM add_rule predicate='a\';b' x="\";"; wlm status;wlmx"#;
    let batch = scan(sql, dialect);
    let effects: Vec<_> = batch
        .statements()
        .iter()
        .map(|statement| &statement.effect)
        .collect();
    assert_eq!(effects, [&Effect::Wlm, &Effect::Wlm, &Effect::None]);
    assert_eq!(texts(sql, dialect)[1], "wlm status");
}

#[test]
fn a_hint_gives_its_own_statement_a_priority() {
    let batch = scan(
        "/*+ query_priority=high */ do 1; do 2; select /*+ no_icp(t), QUERY_PRIORITY = '7'*/ 1;
        /* query_priority=low */ do 3; /*+ query_priority=-1 */ do 4",
        mysql(),
    );
    let priorities: Vec<_> = batch
        .statements()
        .iter()
        .map(|statement| statement.priority)
        .collect();
    assert_eq!(
        priorities,
        [Some(Priority::HIGH), None, Priority::new(7), None, None]
    );
}

#[test]
fn a_second_byte_is_no_backslash_or_back_quote() {
    for (charset, first_byte) in [
        ("gbk", 0x95),
        ("gb18030", 0x95),
        ("sjis", 0x95),
        ("cp932", 0xe0),
        ("big5", 0xb3),
    ] {
        let dialect = after(&format!("set names {charset}"), mysql());
        let string = [b"do '", &[first_byte][..], b"\\'; delete from t -- '"].concat();
        assert_eq!(patterns(&string, dialect), ["DO ?", "DELETE FROM t"]);
        assert_eq!(patterns(&string, mysql()), ["DO ?"]);

        let whole_character = [
            b"do '",
            &[first_byte, first_byte][..],
            b"\\'; delete from t -- '",
        ]
        .concat();
        assert_eq!(patterns(&whole_character, dialect), ["DO ?"]);

        let name = [b"select 1 ", &[first_byte][..], b"` from t -- `"].concat();
        assert_eq!(
            Shape::of(patterns(name, dialect)[0].as_bytes()).tables[0].name,
            "t"
        );
    }
}

#[test]
fn a_no_break_space_separates_words_in_latin1() {
    let mut dialect = mysql();
    dialect.set_collation(8);
    assert_eq!(
        patterns(b"delete\xa0from\xa0t --\xa0'", dialect),
        ["DELETE FROM t"]
    );
}

#[test]
fn a_mode_takes_effect_within_its_packet() {
    let sql = r#"set sql_mode='no_backslash_escapes,ansi'; do 'a\'; delete from "t" -- '"#;
    assert_eq!(patterns(sql, mysql())[1..], ["DO ?", "DELETE FROM t"]);
}

#[test]
fn an_unknown_mode_is_read_in_every_way() {
    let doubted = |sql: &[u8], dialect| {
        let batch = scan(sql, dialect);
        let extra = batch
            .statements()
            .iter()
            .filter(|statement| statement.extra);
        extra
            .map(|statement| String::from_utf8_lossy(batch.pattern(statement)).into_owned())
            .collect::<Vec<_>>()
    };
    let unknown = after("set sql_mode=@saved, character_set_client=@saved", mysql());
    assert_eq!(
        doubted(br#"select a from "t""#, unknown),
        ["SELECT _ FROM t"]
    );
    assert_eq!(
        doubted(b"do '\x95\\'; delete from t where secret -- '", unknown),
        ["DELETE FROM t WHERE _"]
    );
    for setter in ["set sql_mode=@x", "execute s", "execute immediate @x"] {
        let sql = format!(r"{setter}; do 'a\'; delete from t -- '");
        assert_eq!(
            doubted(sql.as_bytes(), mariadb()),
            ["DELETE FROM t"],
            "{setter}"
        );
    }
}

#[test]
fn doubt_that_changes_no_shape_changes_no_pattern() {
    let unknown = after("set sql_mode=@saved, character_set_client=@saved", mysql());
    let sql = r#"select a from t where b = "secret" and c = 'it\'s 中\'' and d = 'it\'s'"#;
    assert_eq!(patterns(sql, unknown), patterns(sql, mysql()));
}

#[test]
fn what_a_wrapper_computes_is_judged_too() {
    check(
        "set statement a=sleep(9) for commit => SET a = SLEEP(?) | COMMIT
        execute immediate 'select ?' using sleep(9) => SELECT ? | USING SLEEP(?)
        execute s using sleep(9) => USING SLEEP(?) | EXECUTE s USING SLEEP(?)",
        |sql| patterns(sql, mariadb()).join(" | "),
    );
}

#[test]
fn a_huge_insert_has_a_small_pattern() {
    let rows = "(1,'a',now()),(2, 'b', 3),".repeat(20_000);
    assert_eq!(
        pattern(&format!("insert t values {rows}(3,4,5)")),
        "INSERT t VALUES (?, ?, NOW()), (?, ?, ?)"
    );
}

#[test]
fn a_packet_of_too_many_statements_is_marked() {
    let mut sql = "a;".repeat(Batch::MAX_STATEMENTS);
    sql.push_str(" b");
    let mut batch = scan(&sql, mysql());
    assert!(batch.is_overfull());
    batch.scan(b"do 1", mysql());
    assert!(!batch.is_overfull());
}

#[test]
fn doubt_about_one_statement_changes_no_other() {
    let sql = r#"set sql_mode=@x; select sleep(9), a from t; select b from "u""#;
    assert_eq!(patterns(sql, mysql())[1], "SELECT SLEEP(?), a FROM t");
}

#[test]
fn a_password_that_is_spelled_like_a_keyword_is_dropped() {
    check(
        "create user bob identified by admin => CREATE USER _ IDENTIFIED BY _
        create user bob identified by random password => CREATE USER _ IDENTIFIED BY RANDOM PASSWORD",
        pattern,
    );
}

#[test]
fn what_only_galera_executes_is_judged_too() {
    for dialect in [mysql(), mariadb()] {
        let read = |sql| patterns(sql, dialect);
        assert_eq!(read("/*!99997 delete from t */"), ["DELETE FROM t"]);
        assert_eq!(
            read("select 1 /*!99997 from t */"),
            ["SELECT ?", "SELECT ? FROM t"]
        );
        assert_eq!(read("select a from t /*!99997*/"), ["SELECT a FROM t"]);
        assert_eq!(read("select 1 /*!99998 from t */"), ["SELECT ?"]);
    }
    let hidden = patterns(
        "execute immediate '/*!999' '97 delete from t */'",
        mariadb(),
    );
    assert_eq!(hidden, ["DELETE FROM t"]);
}
