use super::*;

fn effect(sql: &str) -> Effect {
    scan(sql, mariadb()).statements()[0].effect.clone()
}

#[test]
fn transactions_and_locks_are_followed() {
    check(
        "begin => Begin
        start transaction read only => Begin
        xa start 'x' => Begin
        begin not atomic commit; end => None
        commit and chain => End
        rollback work => End
        rollback work to savepoint a => None
        xa end 'x' => None
        xa prepare 'x' => XaPrepare
        xa rollback 'x' => End
        lock table t write => LockTables(Tables)
        lock instance for backup => None
        flush /*!40101 local */ tables with read lock => LockTables(Global)
        flush tables a, b for export => LockTables(Tables)
        flush tables => None
        unlock tables => UnlockTables
        set statement a=1 for commit => End
        execute immediate 'commit' => End",
        |sql| format!("{:?}", effect(sql)),
    );
}

#[test]
fn names_and_ids_are_read() {
    check(
        r#"use `a``B` => Use("a`B")
        use status => Use("status")
        drop schema if exists d => DropDatabase("d")
        execute S using @a => Execute { name: "s" }
        execute immediate @sql => None
        drop prepare `S` => Deallocate { name: "s" }
        prepare S from @sql => Prepare { name: "s", sql: None }
        prepare s from 'do ' || @x => Prepare { name: "s", sql: None }
        kill 7 => Kill { id: 7, query_only: false }
        kill soft query ('7') => Kill { id: 7, query_only: true }
        kill query id 7 => None
        kill 7 + 1 => None"#,
        |sql| format!("{:?}", effect(sql)),
    );
    let sql = Some(b"do 'a',\n'\\%'".to_vec());
    assert_eq!(
        effect(r"prepare s from 'do ''a\',\n' '''\%'''"),
        Effect::Prepare {
            name: "s".into(),
            sql
        }
    );
}

#[test]
fn a_session_asks_for_a_priority() {
    assert_eq!(
        effect("set session query_priority = HIGH"),
        Effect::SetPriority(Ok(Some(Priority::HIGH)))
    );
    assert_eq!(
        effect("set @@query_priority := '40'"),
        Effect::SetPriority(Ok(Priority::new(40)))
    );
    assert_eq!(
        effect("set query_priority = default"),
        Effect::SetPriority(Ok(None))
    );
    assert_eq!(
        effect("set query_priority = 0"),
        Effect::SetPriority(Err(BadPriority("0".into())))
    );
    for other in [
        "set global query_priority=1",
        "set @query_priority=1",
        "set query_priority=1, a=2",
    ] {
        assert_eq!(effect(other), Effect::None);
    }
}

#[test]
fn sql_mode_is_worked_out_where_it_can_be() {
    check(
        "set sql_mode='' => To(false) To(false)
        set sql_mode=0 => To(false) To(false)
        set @@session . `SQL_MODE` = ansi => To(true) To(false)
        set a=(1), local sql_mode='strict_all_tables,no_backslash_escapes' => To(false) To(true)
        set sql_mode=concat(@@sql_mode, ',ANSI', '_QUOTES') => To(true) Keep
        set sql_mode=(select concat(@@sql_mode, ',PIPES_AS_CONCAT')) => Keep Keep
        set sql_mode=replace(@@session.sql_mode, 'NO_BACKSLASH_ESCAPES', '') => Keep To(false)
        set sql_mode=replace(@@sql_mode, 'STRICT_TRANS_TABLES', 'ANSI') => Unknown Unknown
        set sql_mode=@saved => Unknown Unknown
        set sql_mode=@@global.sql_mode => Unknown Unknown
        set sql_mode=default => Unknown Unknown
        set sql_mode=4 => Unknown Unknown
        set sql_mode=? => Unknown Unknown
        set global a=1, sql_mode=ansi => Keep Keep
        set @@global.sql_mode=ansi, @sql_mode='ansi' => Keep Keep",
        |sql| {
            let change = if let Effect::Set(change) = effect(sql) {
                change
            } else {
                SessionChange::default()
            };
            format!("{:?} {:?}", change.ansi_quotes, change.no_backslash_escapes)
        },
    );
}

#[test]
fn the_character_set_and_the_idle_timeout_are_followed() {
    let mut gbk = mysql();
    gbk.set_charset("GBK");
    for sql in [
        "set names 'gbk' collate gbk_bin",
        "set character set gbk",
        "set autocommit=1, charset gb18030",
        "set @@character_set_client = 28",
    ] {
        assert_eq!(after(sql, mysql()), gbk, "{sql}");
    }
    assert_eq!(after("set names utf8mb4", gbk), mysql());
    assert_eq!(after("set character_set_results = latin1", gbk), gbk);
}
