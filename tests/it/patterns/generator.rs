//! Random statements from a small grammar, each in several spellings.

use fastrand::Rng;

/// `<x>` is a rule, `#` a literal, `#*` a list of them, `#rows` rows of two, `9` a bare integer and
/// `$` a string. Keywords and functions are in upper case, names in lower case.
const GRAMMAR: &str = "
statement: <select> | <select> | <select> | <select> | <insert> | <update> | <delete> | <other>
select: <block> <order> <lock> | <block> <union> <block> | WITH w AS ( <block> ) SELECT <item> FROM w
block: SELECT <item> FROM <from> <where> | SELECT DISTINCT <item> , <column> FROM <from> <where> <group> | SELECT <value>
union: UNION | UNION ALL | EXCEPT
item: * | <column> | <value> | <value> AS x | COUNT( * ) | SUM( <column> ) | MAX( <column> ) | RANK ( ) OVER ( PARTITION BY <column> ORDER BY a ROWS UNBOUNDED PRECEDING )
from: <table> | <table> | <table> AS t | <table> , <table> | <table> <join> <table> ON <condition> | <table> JOIN <table> USING ( id ) | ( <block> ) AS d | <table> FORCE INDEX ( i )
join: JOIN | LEFT JOIN | CROSS JOIN | STRAIGHT_JOIN
table: t | u | orders | db.t | t2 | größe
column: a | b | id | t.a | total_2
where: | WHERE <condition> | WHERE <condition> | WHERE <condition> AND <condition> | WHERE <condition> OR NOT <condition>
condition: <column> <compare> <value> | <column> = # | <column> IN ( #* ) | <column> NOT IN ( #* ) | <column> BETWEEN # AND # | <column> LIKE $ | <column> IS NULL | <column> IS NOT NULL | <column> IN ( <block> ) | EXISTS ( <block> ) | MATCH ( a ) AGAINST ( $ IN BOOLEAN MODE )
compare: = | < | >= | <> | != | <=>
value: # | # | <column> | <column> <operator> # | - <column> | ( <column> + # ) * <column> | IFNULL ( <column> , # ) | CONCAT ( <column> , # ) | NOW( ) - INTERVAL 9 DAY | CAST( <column> AS SIGNED ) | DATE ( <column> ) | CASE WHEN <condition> THEN # ELSE <column> END | @v | a ->> $
operator: + | - | * | / | DIV | % | & | <<
group: | GROUP BY <column> | GROUP BY <column> WITH ROLLUP | GROUP BY <column> HAVING COUNT( * ) > #
order: | | ORDER BY <column> | ORDER BY <column> DESC LIMIT 9 | LIMIT 9 , 9 | LIMIT 9 OFFSET 9
lock: | | | FOR UPDATE | FOR SHARE SKIP LOCKED | LOCK IN SHARE MODE
insert: <adding> <table> ( a , b ) VALUES #rows | <adding> <table> SET a = <value> | <adding> <table> <block> | INSERT INTO <table> VALUES #rows ON DUPLICATE KEY UPDATE a = <value>
adding: INSERT INTO | INSERT IGNORE INTO | REPLACE INTO
update: UPDATE <table> SET <column> = <value> <where> | UPDATE <table> JOIN <table> ON <condition> SET a = # , b = <value>
delete: DELETE FROM <table> <where> | DELETE FROM <table> <where> LIMIT 9 | DELETE t FROM t JOIN <table> ON <condition>
other: CALL p ( # ) | DO <value> | SET @v = <value> | EXPLAIN <block> | SHOW COLUMNS FROM <table> | SHOW GLOBAL STATUS LIKE $ | TRUNCATE TABLE <table> | ALTER TABLE <table> ADD COLUMN c VARCHAR ( 9 ) NOT NULL DEFAULT $ | CREATE INDEX i ON <table> ( a ) | CREATE TABLE <table> ( id BIGINT AUTO_INCREMENT PRIMARY KEY , a TEXT ) COMMENT $ | LOCK TABLES <table> WRITE | LOAD DATA INFILE $ INTO TABLE <table> | START TRANSACTION READ ONLY";

const STRINGS: [&str; 6] = [
    "''",
    "'abc'",
    "'it''s'",
    r"'a\'; -- b'",
    "\"/* 中 */\"",
    "'(1, 2)'",
];
const NUMBERS: [&str; 12] = [
    "NULL",
    "-7",
    "- 2.5",
    "0",
    "42",
    "18446744073709551616",
    "1.5",
    ".5",
    "1.2E-3",
    "0xAB",
    "X'AB'",
    "b'10'",
];
const GAPS: [&str; 8] = [
    " ",
    " ",
    " ",
    "  ",
    "\t",
    "\r\n",
    " /* it's */ ",
    " -- \"\n",
];

/// The words of one statement.
pub fn structure(random: &mut Rng) -> Vec<&'static str> {
    let mut words = Vec::new();
    expand("statement", random, &mut words);
    words
}

fn expand(rule: &str, random: &mut Rng, words: &mut Vec<&'static str>) {
    let body = GRAMMAR
        .lines()
        .find_map(|line| line.strip_prefix(rule)?.strip_prefix(':'));
    let choices: Vec<_> = body.unwrap().split('|').collect();
    for word in choices[random.usize(..choices.len())].split_whitespace() {
        match word
            .strip_prefix('<')
            .and_then(|rest| rest.strip_suffix('>'))
        {
            Some(rule) if rule.len() > 1 => expand(rule, random, words),
            _ => words.push(word),
        }
    }
}

/// The statement with any literals, list lengths, spacing, comments, letter case and quotes.
pub fn spell(words: &[&str], random: &mut Rng) -> String {
    let mut sql = String::new();
    for &word in words {
        sql += &match word {
            "#" => literal(random),
            "#*" => list(random, literal),
            "#rows" => list(random, |random| {
                format!("({},{})", literal(random), literal(random))
            }),
            "9" => random.u8(1..).to_string(),
            "$" => pick(&STRINGS, random),
            _ if word.starts_with(char::is_lowercase) && random.bool() => {
                format!("`{}`", word.replace('.', "`.`"))
            }
            _ if random.bool() => word.to_ascii_lowercase(),
            _ => word.to_owned(),
        };
        sql += &pick(&GAPS, random);
    }
    sql
}

fn pick(choices: &[&str], random: &mut Rng) -> String {
    choices[random.usize(..choices.len())].to_owned()
}

fn literal(random: &mut Rng) -> String {
    pick(if random.bool() { &STRINGS } else { &NUMBERS }, random)
}

fn list(random: &mut Rng, item: impl Fn(&mut Rng) -> String) -> String {
    (0..random.usize(1..6))
        .map(|_| item(random))
        .collect::<Vec<_>>()
        .join(", ")
}
