//! The keywords of both servers, and what each means to a pattern.
//!
//! The lists follow `information_schema.KEYWORDS` of MySQL 9.6 and MariaDB 10.11. They decide how
//! a pattern is spelled, so a change to them changes stored hashes.

use std::sync::LazyLock;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Role: u16 {
        /// Never a name, unless quoted or qualified.
        const RESERVED = 1;
        /// Reserved on only one of the servers.
        const CONTESTED = 1 << 1;
        /// Not reserved, but part of the syntax of queries. Any other unreserved keyword that
        /// stands in a query is a name.
        const IN_QUERIES = 1 << 2;
        const STARTS_QUERY = 1 << 3;
        /// Reserved, yet it ends a value: a sign after it is an operator.
        const OPERAND = 1 << 4;
        /// Reserved, yet called like a function.
        const FUNCTION = 1 << 5;
        /// The name after it is no function, even before a parenthesis.
        const BEFORE_TABLE = 1 << 6;
        const LITERAL = 1 << 7;
        /// Gives a type to the string after it.
        const TYPES_LITERAL = 1 << 8;
        /// Starts or ends a list that folds.
        const LIST = 1 << 9;
        const PASSWORD = 1 << 10;
        /// Starts an item that may repeat an earlier one.
        const REPEATS = 1 << 11;
    }
}

const ROLES: [(Role, &str); 13] = [
    (Role::RESERVED, include_str!("keywords/reserved.txt")),
    (Role::CONTESTED, include_str!("keywords/contested.txt")),
    (Role::IN_QUERIES, include_str!("keywords/query.txt")),
    (Role::empty(), include_str!("keywords/other.txt")),
    (Role::STARTS_QUERY, "SELECT INSERT REPLACE UPDATE DELETE WITH VALUES TABLE DO CALL"),
    (
        Role::OPERAND,
        "NULL TRUE FALSE CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURRENT_USER LOCALTIME
        LOCALTIMESTAMP UTC_DATE UTC_TIME UTC_TIMESTAMP YEAR_MONTH DAY_HOUR DAY_MINUTE DAY_SECOND
        DAY_MICROSECOND HOUR_MINUTE HOUR_SECOND HOUR_MICROSECOND MINUTE_SECOND MINUTE_MICROSECOND
        SECOND_MICROSECOND",
    ),
    (
        Role::FUNCTION,
        "BIGINT BINARY CHAR CONVERT CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURRENT_USER DECIMAL
        DEFAULT IF INSERT INT LEFT MATCH REPEAT REPLACE RIGHT ROW_NUMBER SMALLINT TINYINT UTC_DATE
        UTC_TIME UTC_TIMESTAMP VARBINARY VARCHAR",
    ),
    (
        Role::BEFORE_TABLE,
        "AS DELAYED EXISTS IGNORE INDEX INSERT INTO KEY LOW_PRIORITY RECURSIVE REFERENCES REPLACE
        TABLE VIEW WITH",
    ),
    (Role::LITERAL, "NULL TRUE FALSE DEFAULT"),
    (Role::TYPES_LITERAL, "DATE TIME TIMESTAMP"),
    (Role::LIST, "IN VALUE VALUES SELECT WITH TABLE"),
    (Role::REPEATS, "OR WHEN"),
    (Role::PASSWORD, "IDENTIFIED PASSWORD MASTER_PASSWORD SOURCE_PASSWORD"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keyword {
    /// In upper case.
    pub name: &'static str,
    pub role: Role,
}

/// The first words of compound statements.
pub const BLOCK_OPENERS: [&str; 7] = ["BEGIN", "IF", "CASE", "LOOP", "WHILE", "REPEAT", "FOR"];

const SLOTS: usize = 4096;

/// Open addressing, a fifth full: most names miss at the first probe.
static TABLE: LazyLock<Box<[Option<Keyword>; SLOTS]>> = LazyLock::new(|| {
    let mut table = Box::new([None; SLOTS]);
    for (role, names) in ROLES {
        for name in names.split_ascii_whitespace() {
            let slot = slot_of(&table, name.as_bytes());
            table[slot].get_or_insert(Keyword { name, role }).role |= role;
        }
    }
    table
});

/// The slot that holds `word`, or the empty one that would. The hash reads four bytes, whatever
/// the length; the table is fixed, so no input can make a long chain.
#[inline]
fn slot_of(table: &[Option<Keyword>; SLOTS], word: &[u8]) -> usize {
    let len = word.len();
    let sample = u32::from_le_bytes([word[0], word[1], word[len / 2], word[len - 1]]) | 0x2020_2020;
    let hash = sample.wrapping_add(len as u32).wrapping_mul(0x9e37_79b1);
    let mut slot = (hash >> (32 - SLOTS.ilog2())) as usize;
    while table[slot].is_some_and(|keyword| !keyword.is_spelled(word)) {
        slot = (slot + 1) % SLOTS;
    }
    slot
}

impl Keyword {
    #[inline]
    pub fn find(word: &[u8]) -> Option<&'static Self> {
        if word.len() < 2 {
            return None;
        }
        let table = &**TABLE;
        table[slot_of(table, word)].as_ref()
    }

    #[inline]
    fn is_spelled(&self, word: &[u8]) -> bool {
        self.name.len() == word.len()
            && self
                .name
                .bytes()
                .zip(word)
                .all(|(own, byte)| own == byte.to_ascii_uppercase())
    }

    pub fn is(&self, role: Role) -> bool {
        self.role.intersects(role)
    }
}
