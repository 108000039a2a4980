use super::*;

fn shape(sql: &str) -> Shape {
    Shape::of(pattern(sql).as_bytes())
}

fn tables(sql: &str) -> String {
    shape(sql)
        .tables
        .iter()
        .map(TableName::to_string)
        .collect::<Vec<_>>()
        .join(" ")
}

#[track_caller]
fn assert_class(class: Class, statements: &str) {
    let wrong: Vec<_> = statements
        .lines()
        .filter(|sql| shape(sql).class != class)
        .collect();
    assert!(wrong.is_empty(), "not {class:?}: {wrong:#?}");
}

#[test]
fn session_upkeep_is_control() {
    assert_class(
        Class::Control,
        "begin
        start transaction with consistent snapshot
        rollback to savepoint a
        xa commit 'x'
        unlock tables
        kill query 5
        use shop
        show warnings limit 1
        show count(*) errors
        set names utf8mb4 collate utf8mb4_bin
        set character set default
        set autocommit = on, @a = -1, @b = @@global.time_zone
        set session transaction isolation level repeatable read, read write
        set sql_mode = concat(@@global.sql_mode, ',STRICT_TRANS_TABLES'), x = concat('a', @@global.y)
        set sql_mode = (select concat(@@sql_mode, ',PIPES_AS_CONCAT')), time_zone = '+00:00'
        prepare s from 'select sleep(1)'
        deallocate prepare s",
    );
}

#[test]
fn what_drivers_ask_while_connecting_is_trivial() {
    assert_class(
        Class::Trivial,
        "select 1
        select 1 from dual
        select 'VARCHAR' as type_name, -9 as data_type union select 'ENUM', 12
        select $$
        do 1
        do release_lock('x')
        select time_format(timediff(now(), utc_timestamp()), '%H:%i')
        select @@version like '%MariaDB%', version() not like '5.%'
        select extract(hour_minute from now()), trim(leading 'a' from user()), cast(1 as datetime(6))
        select substring_index(version(), '-', 1), is_free_lock('x'), left(uuid(), 8)
        select @@version_comment limit 1
        select @@session.auto_increment_increment as auto_increment_increment, @@time_zone tz
        select database(), current_user(), connection_id(), timediff(now(), utc_timestamp)
        select cast('x' as char character set utf8mb4) collate utf8mb4_bin as anon_1
        show variables like 'sql_mode'
        show session variables where variable_name in ('a', 'b') or variable_name = 'c'
        show global status
        show collation
        show character set
        show full processlist
        show replica status for channel 'a'
        show all slaves status",
    );
}

#[test]
fn all_else_is_work() {
    assert_class(
        Class::Work,
        "select sleep(1)
        select f()
        select db.version()
        select `my f`()
        select repeat('a', 1000000000)
        select 'a' regexp 'b'
        select (select a from t)
        select next value for s
        select 1 into outfile 'f'
        select 1 into dumpfile 'f'
        set @a = (select 1)
        set @a = sleep(1)
        set sql_mode = (select a from t)
        set global max_connections = 1
        set a = 1, @@global.b = 2
        set persist a = 1
        set password = 'x'
        kill sleep(5)
        prepare s from concat('do ', sleep(5))
        show variables where sleep(1)
        show tables
        begin not atomic do 1; end
        execute s
        do sleep(1)
        do get_lock('a', 1)
        select 'a' like 'b'
        select concat(@@version, 'a') like 'b'
        select trim((select a from t))
        select nvl(1, 2)
        call p
        nonsense",
    );
}

#[test]
fn the_kind_is_that_of_the_statement_inside() {
    check(
        "(select 1) union (select 2) => select SELECT
        with c as (select 1) select insert('a', 1, 1, 'b') from c for update => select SELECT
        with c as (select 1) delete t from t, c => delete DELETE
        with c as (select 1) update t, c set a = 1 => update UPDATE
        table t => select SELECT
        replace t values (1) => insert INSERT
        load data infile 'f' into table t => load INSERT
        create table t as select 1 => ddl INSERT
        truncate t => ddl DATA_DEFINITION
        call p() => call DATA_DEFINITION
        begin not atomic do 1; end => call DATA_DEFINITION
        if 1 then delete from t; end if => delete DELETE
        explain delete from t => show EXPLAIN
        explain analyze for schema d select 1 from t => select SELECT
        desc t => show DESCRIBE
        show tables => show DESCRIBE
        analyze table t => other ANALYZE
        do 1 => other",
        |sql| {
            let shape = shape(sql);
            format!(
                "{} {}",
                shape.kind.name(),
                shape.query_type.map_or("", QueryType::name)
            )
            .trim()
            .into()
        },
    );
}

#[test]
fn reads_and_lock_takers_are_told_apart() {
    check(
        "select replace(a, 1, 2) from t => read
        select a from t for update => read locks
        select a from t lock in share mode => read locks
        select a into outfile 'f' from t =>
        show create table t => read
        explain select 1 => read
        explain update t set a = 1 =>
        do sleep(1) => read
        set @a = (select a from t) =>
        commit =>
        update t set a = 1 => locks
        call p => locks
        nonsense => locks",
        |sql| {
            let shape = shape(sql);
            let words = [
                shape.read_only.then_some("read"),
                shape.takes_locks.then_some("locks"),
            ];
            words.into_iter().flatten().collect::<Vec<_>>().join(" ")
        },
    );
}

#[test]
fn queries_name_their_tables() {
    check(
        "select extract(day from d), trim(a from b) from t x, `my db`.`a``b` as y where 1 order by a, b => t my db.a`b
        select 1 from (a, (b join c using (x, y))) left join d on f(1, z), e => a b c d e
        select (select 1 from a), b from (select x, y from c) d where e in (table f) => a c f
        select 1 from a use index for order by (i), b force key for join (j) straight_join c => a b c
        select straight_join x, y from a partition (p, q), b lock in share mode => a b
        select 1 from json_table(j, '$' columns (x int path '$')) j, lateral (select 1 from a) l => a
        select 1 from { oj a left outer join b on 1 }, .c => a b c
        select 1 from a window, b window w as (), v as () => a b
        select 1 from a for system_time all, b for update of a, b => a b
        select 1 from date, events, groups, db.order => date events groups db.order
        select a, b into outfile 'f' from t => t
        select 1 from dual =>
        insert low_priority ignore a (x, y) select 1, 2 from b on duplicate key update x = 1, y = 2 => a b
        update ignore a, b join c set x = 1, y = 2 => a b c
        delete quick x, y from a x join b y using (id) => a b
        delete from x, y using a x, b y => a b
        delete from a returning x, y => a
        do (select 1 from a) => a
        set @x = (select 1 from a), @y = 2 => a",
        tables,
    );
}

#[test]
fn a_common_table_expression_is_no_table_but_hides_none() {
    check(
        "with c as (select 1 from a), d as (select 1 from c) select 1 from d, b limit 1, 2 => a b
        with recursive c (n) as (select 1 union select n + 1 from c) select n from c =>
        with a as (select 1 from a) select 1 from a => a
        with c as (select 1 from d), d as (select 1) select 1 from c, d => d
        select 1 from (with a as (select 1) select 1 from a) x, a => a
        with a as (select 1) select 1 from a, db.a => db.a
        with a as (select 1) select 1 from a where 1 in (with b as (select 1) select 1 from b, a) =>
        select 1 from (with a as (select 1) select 1 from a) x where 1 in (table a) => a
        insert into a with a as (select 1) select 1 from a => a
        with c as (select 1 a) select cast(a as decimal(9,2)) from c lock in share mode =>
        create table t as with c as (select 1 from a) select * from c => a t
        create view v as with c as (select 1) select * from c with check option => v
        explain with c as (select 1) select * from c join b => b
        set @a = (with c as (select 1) table c), @b = (table c) => c
        with c as (select 1) update t, c set a = 1 => t
        with recursive b as (select 1), c (n) as (select n from c) cycle n restrict, d as (table c) table d =>
        with `order` as (select 1), date as (select 1) select 1 from `order`, date =>
        with C as (select 1) select 1 from c => c
        with c as (select 1) select 1 from b group by a with rollup union select 1 from c => b
        select 1 from b group by a with rollup window c as (), d as () union select 1 from c, d => b c d
        with c as (select 1), d as (with e as (select 1 from c) select 1 from e) select 1 from d =>
        with c as (select 1) select (with e as (select 1) select 1 from c, e) =>
        with c as (select 1) select 1 from (with e as (select 1 from c) select 1 from e) x => c
        begin not atomic with c as (select 1) select 1 from c; delete from c; end => c",
        tables,
    );
    let long = format!(
        "with c as (select 1) select {}1 from c, t",
        "a + ".repeat(2000)
    );
    assert_eq!(tables(&long), "t");
}

#[test]
fn other_statements_name_their_tables() {
    check(
        "load data local infile 'f' replace into table db.a fields terminated by ',' (x, y) => db.a
        create temporary table if not exists a (x int references b (y) on update cascade, z int) => a b
        create table a like b => a b
        create or replace view v as select x from a where y like z => a v
        create unique index i on a (x) => a
        create trigger g before update on a for each row insert into b values (1) => a b
        alter table a add x int, rename to b => a b
        alter table a rename column x to y => a
        rename table a to b, c to d => a b c d
        drop temporary table if exists a, events => a events
        truncate a => a
        truncate table a => a
        lock tables a as x read local, b write => a b
        optimize local table a, b => a b
        flush tables a, b with read lock => a b
        handler a read first => a
        desc a => a
        explain format=json select 1 from a => a
        explain analyze for schema d select 1 from a => d.a
        show full columns from a from d => d.a
        show create table a => a
        show table status from d =>
        show tables from d where x in (select 1 from a) => a
        grant select, update on d.* to x =>
        begin not atomic truncate a; if 1 then delete from b; end if; end => a b",
        tables,
    );
}

#[test]
fn deep_and_ambiguous_nesting_is_read_in_bounded_time_and_stack() {
    let openers = [
        "(",
        "f(",
        "not ",
        "case when ",
        "interval ",
        "(select ",
        "a + ",
        "a.",
        "cast(",
        "position(",
        "a in (",
        "1 from (",
        "1 union select ",
        "(with d as (select ",
        "(a = 1 or ",
    ];
    for opener in openers {
        for depth in [20, 200, 1000, 20_000] {
            let sql = format!(
                "with c as (select 1 from t) select {}1",
                opener.repeat(depth)
            );
            assert!(tables(&sql).contains('t'), "{opener} {depth}");
        }
    }
}

#[test]
fn rare_syntax_hides_no_table() {
    check(
        "select * from {x orders} => orders
        select * from a join b on values(a.x) is null join orders lock in share mode => a b orders
        insert high_priority orders (a) values (1) => orders",
        tables,
    );
}

#[test]
fn session_setup_is_safe_to_cancel_unless_it_commits() {
    check(
        "use shop => true
        set @a = 1, names utf8mb4 => true
        set AUTOCOMMIT = 1 => false
        set global read_only = 1 => false
        begin => false",
        |sql| shape(sql).is_setup.to_string(),
    );
}

#[test]
fn a_call_of_anything_but_a_built_in_may_write() {
    check(
        "select book(1) => true
        select a from t where b = abs(book (1)) => true
        select shop.abs(1) => true
        select `my f`(1) => true
        select `order`(1) => true
        select status(1) => true
        select 1, book(a, b) as c => true
        select nextval(s) => true
        select setval(s, 1) => true
        select next value for s => true
        select s.nextval => true
        do book(1) => true
        set @a = (select 1 from a join b on book(1)) => true
        show tables where book(1) => true
        select count(*), sleep(1), lastval(s), `abs`(1), st_x(p), regexp_like(a, 'b') from t => false
        select cast(a as datetime(6)), convert(a, char(2)), rank() over (order by a) from t => false
        select 1 from t where match (a) against ('b') and a = any (select 1) and 1 member of (j) => false
        with a (x) as (select 1), b (y, z) as (select 1, 2) select 1 from a, b, (select 1) c (d) => false
        select 1 from json_table(j, '$' columns (x int path '$')) j, t use index (i) => false
        insert into shop.t (a) values (now()) => false
        do (1) => false",
        |sql| shape(sql).calls_stored_function.to_string(),
    );
}

#[test]
fn the_parser_vouches_for_queries_but_not_for_values_read_as_names() {
    check(
        "select a from t where b in (1, 2) limit 5 => true
        select cast(a as decimal(9, 2)) from t => true
        insert into c values (1, 'Ann O'Hara of Cork'), (2, 'Bo D'Arcy') => false
        select a from t where b = ann@example.com => false
        update t set a = Ann Lee => false",
        |sql| is_valid_syntax(pattern(sql).as_bytes()).to_string(),
    );
}
