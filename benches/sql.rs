//! What scanning costs on every statement, beside sqlparser, and what a shape costs once per pattern.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use sqlparser::dialect::MySqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Tokenizer;
use wlm_proxy::sql::{Batch, Dialect, Shape};

const POINT_SELECT: &str = "SELECT c FROM sbtest1 WHERE id=50123";

fn joined(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

/// Rows of about 200 bytes, as sysbench writes them.
fn wide_insert(rows: usize) -> String {
    let digits = |groups| joined(groups, "-", |_| "68487932199".into());
    let (c, pad) = (digits(10), digits(5));
    let rows = joined(rows, ",", |id| format!("({id},{},'{c}','{pad}')", id * 7));
    format!("INSERT INTO sbtest1 (id, k, c, pad) VALUES {rows}")
}

fn narrow_insert(rows: usize) -> String {
    format!(
        "INSERT INTO t VALUES {}",
        joined(rows, ",", |id| format!("({id},'ab',-1.5)"))
    )
}

fn in_list(items: usize) -> String {
    format!(
        "SELECT c FROM sbtest1 WHERE id IN ({})",
        joined(items, ", ", |id| (id * 7).to_string())
    )
}

fn report(columns: usize) -> String {
    let column = |n| {
        format!(
            "SUM(CASE WHEN `o`.`region_id` = {n} AND `c`.`tier` <> 'free' THEN `o`.`total` END) AS `m{n}`"
        )
    };
    format!(
        "SELECT {} FROM `orders` `o` JOIN `customers` `c` ON `c`.`id` = `o`.`customer_id` GROUP BY `o`.`day`",
        joined(columns, ",\n  ", column)
    )
}

fn scan(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("scan");
    let mut batch = Batch::default();
    for (name, sql) in [
        ("point select", POINT_SELECT.to_owned()),
        ("commit", "COMMIT".to_owned()),
        ("insert 85 kB", wide_insert(430)),
        ("insert 850 kB", wide_insert(4300)),
        ("narrow insert 850 kB", narrow_insert(48_000)),
        ("in list 1,000", in_list(1000)),
        ("in list 10,000", in_list(10_000)),
        ("report 2 kB", report(21)),
        ("report 20 kB", report(210)),
    ] {
        group.throughput(Throughput::Bytes(sql.len() as u64));
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                batch.scan(black_box(sql.as_bytes()), Dialect::default());
                batch.statements()[0].hash
            });
        });
    }
}

fn sqlparser(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("sqlparser");
    group.bench_function("tokenize point select", |bencher| {
        bencher.iter(|| Tokenizer::new(&MySqlDialect {}, black_box(POINT_SELECT)).tokenize());
    });
    group.bench_function("parse point select", |bencher| {
        bencher.iter(|| Parser::parse_sql(&MySqlDialect {}, black_box(POINT_SELECT)));
    });
}

fn shape(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("shape");
    let mut batch = Batch::default();
    for (name, sql) in [
        ("point select", POINT_SELECT.to_owned()),
        ("report 2 kB", report(21)),
        ("report 20 kB", report(210)),
    ] {
        batch.scan(sql.as_bytes(), Dialect::default());
        let pattern = batch.pattern(&batch.statements()[0]);
        group.bench_function(name, |bencher| {
            bencher.iter(|| Shape::of(black_box(pattern)))
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(20)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(600));
    targets = scan, sqlparser, shape
}
criterion_main!(benches);
