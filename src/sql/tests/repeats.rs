use super::*;

/// The one pattern of `template` with from 1 to 25 items in place of its `#`.
#[track_caller]
fn folded(template: &str, item: &str, separator: &str) -> String {
    let with = |count| pattern(&template.replace('#', &vec![item; count].join(separator)));
    for count in 2..=25 {
        assert_eq!(with(count), with(1));
    }
    with(1)
}

#[test]
fn generated_sql_has_one_pattern_at_any_length() {
    assert_eq!(
        folded(
            "select p.* from p where p.ID in (#) order by field(p.ID, #) limit 0, 10",
            "7",
            ","
        ),
        "SELECT p.* FROM p WHERE p.ID IN (?) ORDER BY FIELD(p.ID, ?) LIMIT ?, ?"
    );
    assert_eq!(
        folded(
            "update t set a = case # else null end, b = case # end where c",
            "when (`t`.`id` = 1) then 'x'",
            " "
        ),
        "UPDATE t SET a = CASE WHEN (t.id = ?) THEN ? ELSE ? END, b = CASE WHEN (t.id = ?) THEN ? END WHERE c"
    );
    for (template, item, separator) in [
        (
            "select 1 from t order by case id # end desc",
            "when 1 then -2",
            " ",
        ),
        (
            "select case # end",
            "when a = 1 or a = 2 then case b when 1 then 2 end",
            " ",
        ),
        ("select 1 from t where # order by a", "a = 1", " or "),
        (
            "select 1 from t where x and (#) and y",
            "(a = 1 and b like 'x')",
            " or ",
        ),
        (
            "select 1 from t where x is null or # group by a",
            "a between 1 and 2",
            " or ",
        ),
        (
            "delete from t where #",
            "a = 1 or left(b, 1) in (1, 2)",
            " or ",
        ),
        (
            "select 1 from t join u on # left join v on # where 1",
            "a = 1",
            " or ",
        ),
        ("select if(#, 1, 2), # as x", "a = 1", " or "),
        ("select coalesce(a, #), greatest(#), elt(1, #)", "1", ", "),
        ("select json_set(j, #), json_object(#)", "'a', f(1)", ", "),
        (
            "insert t values (1, json_array(#)), (2, json_array(3)), (4, json_array(#))",
            "1",
            ", ",
        ),
        ("select a in (least(#), least(1))", "1", ", "),
        (
            "begin not atomic do 1; delete from t where #; end",
            "a = 1",
            " or ",
        ),
    ] {
        folded(template, item, separator);
    }
}

#[test]
fn a_chain_folds_however_it_is_nested() {
    for term in ["a = 1", "(a = 1 and b = 2)"] {
        let (mut left, mut right) = (term.to_owned(), term.to_owned());
        let expected = pattern(&format!("do ({term})"));
        for _ in 0..25 {
            (left, right) = (
                format!("({left} or {term})"),
                format!("({term} or {right})"),
            );
            assert_eq!(pattern(&format!("do {left}")), expected);
            assert_eq!(pattern(&format!("do {right}")), expected);
        }
    }
}

#[test]
fn items_that_differ_stay() {
    check(
        "do a = 1 or b = 2 or a = 3 or a = sleep(4) or a = 5 => DO a = ? OR b = ? OR a = SLEEP(?)
        do field(1, 2, (select a from t), 3) => DO FIELD(?, ?, (SELECT a FROM t))
        do case when a then 1 when b then 2 when a then 3 else 4 end => DO CASE WHEN a THEN ? WHEN b THEN ? ELSE ? END
        do x and a = 1 or a = 2 or a = 3 and y => DO x AND a = ? OR a = ? OR a = ? AND y",
        pattern,
    );
}

/// Each is spelled as format 1 of the store spelled it.
#[test]
fn a_statement_without_such_repeats_keeps_its_pattern() {
    for unchanged in [
        "SELECT ?, ?, ?",
        "SELECT SUBSTRING(a, ?, ?), IF(a, ?, ?), CONCAT(?, ?, ?), CAST(a AS DECIMAL(?, ?)) LIMIT ?, ?",
        "SELECT FIELD(?, ?), JSON_SET(j, ?, ?), JSON_OBJECT(?, ?), COALESCE(a, a, ?), CONCAT_WS(?, a, ?)",
        "SELECT a FROM t WHERE a = ? OR b = ? OR a IS NULL OR a IS NULL",
        "SELECT a = ? OR b, a = ? FROM t WHERE a = ? OR c HAVING a = ? OR d",
        "SELECT a FROM t WHERE (a = ? OR b = ?) AND (a = ? OR b = ?) AND c != ? AND c != ?",
        "SELECT CASE WHEN a THEN ? ELSE ? END, CASE WHEN a THEN ? END",
        "SELECT a IN (SELECT COALESCE(a, ?), COALESCE(a, ?))",
        "SELECT `a = ? OR a = ? OR a = ?`, `(` OR `)`",
        "INSERT INTO t VALUES (?, ?) ON DUPLICATE KEY UPDATE a = ? OR b, a = ? OR b",
        "CALL P(?, ?, ?)",
    ] {
        assert_eq!(pattern(unchanged), unchanged);
        assert_eq!(
            refolded(unchanged.as_bytes()).unwrap(),
            unchanged.as_bytes()
        );
    }
}

#[test]
fn a_huge_or_deep_statement_folds_in_one_pass() {
    let chain = format!("do {}a = 1", "a = 1 or ".repeat(200_000));
    assert_eq!(pattern(&chain), "DO a = ?");
    let distinct: String = (0..100_000).map(|n| format!("c{n} = ? OR ")).collect();
    let distinct = format!("DO {distinct}?");
    assert_eq!(pattern(&distinct), distinct);
    let deep = format!("DO {}?{}", "(a OR ".repeat(100_000), ")".repeat(100_000));
    assert_eq!(
        pattern(&format!("{deep}, least(1, 2)")),
        format!("{deep}, LEAST(?)")
    );
}

/// The migration relies on this, and it shows that the writer skips no pass that would fold.
#[test]
fn refolding_a_written_pattern_changes_nothing() {
    fn expression(random: &mut fastrand::Rng, depth: u32) -> String {
        let forms = [
            "1",
            "a",
            "a = 1",
            "b = 1",
            "(#)",
            "# or #",
            "# or # or #",
            "# and #",
            "least(#, #)",
            "f(#, #)",
            "field(#, #, #)",
            "case when # then 1 when # then 1 end",
            "a in (#, #)",
            "(select # from t where #)",
        ];
        let form = forms[random.usize(..if depth == 0 { 4 } else { forms.len() })];
        let mut parts = form.split('#');
        let first = parts.next().unwrap().to_owned();
        parts.fold(first, |text, part| {
            text + &expression(random, depth - 1) + part
        })
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let depth = random.u32(1..4);
        let sql = format!("select {}", expression(&mut random, depth));
        let written = pattern(&sql);
        let again = refolded(written.as_bytes()).unwrap();
        assert_eq!(String::from_utf8(again).unwrap(), written, "{sql}");
    }
}
