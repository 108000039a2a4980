use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

/// `#` stands for a literal, `#*` for a list of them, and upper case for a keyword or a function.
const TEMPLATES: [&str; 6] = [
    "SELECT a , COUNT ( * ) FROM t WHERE b = # AND c IN ( #* ) GROUP BY a HAVING SUM ( d ) > #",
    "SELECT CASE WHEN a - # < # THEN # END FROM db . t x JOIN u ON x . id = u . id LOCK IN SHARE MODE",
    "INSERT INTO t ( a , b ) VALUES ( # , # ) , ( # , # ) , ( # , # ) ON DUPLICATE KEY UPDATE a = #",
    "UPDATE t SET name = # , at = NOW ( ) + INTERVAL # DAY WHERE a BETWEEN # AND # OR b IS NOT NULL",
    "DELETE FROM t WHERE ( a , b ) IN ( ( # , # ) , ( # , # ) ) AND c NOT IN ( #* )",
    "SHOW GLOBAL VARIABLES WHERE v = #",
];

const GAPS: [&str; 9] = [
    " ",
    "  ",
    "\t",
    "\r\n",
    "/**/",
    " /* ' */ ",
    " -- \"\n",
    "#`\n",
    "/*!999999 x */",
];

const FRAGMENTS: &str = "select insert values value row in from join with as set statement for begin end if then \
    until declare create procedure execute immediate prepare using explain analyze names gbk sql_mode= concat( \
    or or when case else field( least( json_set( recursive wlm show columns delete table identified password a _a date null default ( ( ) ) , , ; ; . - ' \" ` [ ] \\ \
    @ @@ ? 1 0x 1e $ $$ /* /*! /*!50000 /*M! /*+ */ -- # x' é";

fn literal() -> impl Strategy<Value = String> {
    prop_oneof![
        any::<i64>().prop_map(|number| number.to_string()),
        proptest::num::f64::NORMAL.prop_map(|number| format!("{number:e}")),
        any::<u32>().prop_map(|number| format!("0x{number:x}")),
        "[ -~é中\n]{0,12}"
            .prop_map(|text| format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"))),
        "[ -~]{0,12}".prop_map(|text| format!(
            "_latin1\"{}\"",
            text.replace('\\', r"\\").replace('"', "\\\"")
        )),
        select(&["NULL", "?", "true", "x'0a'", "DATE '2020-02-02'"][..]).prop_map(str::to_owned),
    ]
}

fn dialect() -> impl Strategy<Value = Dialect> {
    let settings = [
        "",
        "set names gbk",
        "set names sjis, sql_mode='ansi,no_backslash_escapes'",
        "set names latin1",
        "set sql_mode=@a, names default",
    ];
    (select(vec![mysql(), mariadb()]), select(settings.to_vec()))
        .prop_map(|(dialect, set)| after(set, dialect))
}

fn soup() -> impl Strategy<Value = Vec<u8>> {
    let fragment = select(FRAGMENTS.split(' ').collect::<Vec<_>>());
    let piece = prop_oneof![
        8 => fragment.clone().prop_map(|text| format!("{text} ").into_bytes()),
        4 => fragment.prop_map(|text| text.as_bytes().to_vec()),
        1 => any::<u8>().prop_map(|byte| vec![byte]),
    ];
    prop::collection::vec(piece, 0..24).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn literals_spacing_comments_and_case_never_change_a_hash(
        template in select(&TEMPLATES[..]),
        literals in prop::collection::vec(literal(), 16),
        seed: u64,
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut varied = String::new();
        for word in template.split(' ') {
            let count = if word == "#*" { random.usize(1..9) } else { 1 };
            if word.starts_with('#') {
                let chosen: Vec<_> = (0..count).map(|_| &*literals[random.usize(..16)]).collect();
                varied += &chosen.join(",");
            } else {
                varied.extend(word.chars().map(|c| if random.bool() { c.to_ascii_lowercase() } else { c }));
            }
            varied += GAPS[random.usize(..GAPS.len())];
        }
        let plain = template.replace("#*", "1").replace('#', "1");
        prop_assert_eq!(patterns(&varied, mysql()), patterns(&plain, mysql()));
        prop_assert_eq!(scan(&varied, mariadb()).statements()[0].hash, scan(&plain, mysql()).statements()[0].hash);
    }

    #[test]
    fn no_bytes_cause_a_panic(texts in prop::collection::vec(soup(), 12), dialect in dialect()) {
        for sql in texts {
            let batch = scan(&sql, dialect);
            for statement in batch.statements() {
                prop_assert!(sql.get(statement.span.clone()).is_some());
                prop_assert_eq!(statement.hash, PatternHash::of(batch.pattern(statement)));
                Shape::of(batch.pattern(statement));
            }
            Shape::of(&sql);
            refolded(&sql);
            without_names(&sql);
            mask_passwords(&sql, dialect);
            tags(&sql, dialect).for_each(drop);
        }
    }

    #[test]
    fn skipping_plain_rows_changes_no_pattern(items in prop::collection::vec(prop_oneof![4 => literal(), 1 => Just("1+f(a)".into())], 2..20)) {
        // A comment before each item keeps the lexer from skipping it.
        let written = |gap: &str| {
            let rows: Vec<_> = items.chunks(2).map(|row| format!("{gap}({})", row.join(","))).collect();
            format!("insert t values {}; do a in ({})", rows.join(","), items.join(&format!(",{gap}")))
        };
        prop_assert_eq!(patterns(written(""), mysql()), patterns(written("/**/"), mysql()));
    }
}
