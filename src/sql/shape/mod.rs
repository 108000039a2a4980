//! What a pattern says of its statements: class, kind and tables. Worked out once per pattern.

mod class;
mod ctes;
mod functions;
mod locking;
mod parsed;
mod session_use;
mod tables;
mod vocabulary;

pub use locking::Locking;
pub use parsed::is_valid_syntax;
pub use session_use::SessionUse;
pub(super) use tables::spans as table_spans;
pub use vocabulary::{Class, Kind, QueryType, TableName};

use super::lexer::BLOCK_OPENERS;
use super::pattern::Words;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub class: Class,
    pub kind: Kind,
    pub query_type: Option<QueryType>,
    /// Sorted, each once.
    pub tables: Box<[TableName]>,
    /// Safe to cancel: nothing in its text writes.
    pub read_only: bool,
    /// It calls something that is no built-in, or advances a sequence, so even a read may write.
    pub calls_stored_function: bool,
    /// It calls a function that a cancel ends without an error, so that a wrong row can follow.
    pub outlives_cancel: bool,
    /// A USE or a cheap SET, which commits nothing. A read behind it is still safe to cancel.
    pub is_setup: bool,
    /// A CALL or a compound statement: it sends any number of result sets, and then an OK.
    pub is_routine: bool,
    /// It runs statements that the proxy may not see.
    pub is_program: bool,
    /// More than a plain read.
    pub takes_locks: bool,
    pub locking: Locking,
    pub session: SessionUse,
    /// The session variables that a `SET` assigns, in lower case.
    pub assigned: Box<[Box<str>]>,
}

impl Shape {
    /// A longer pattern is not given to the parser.
    pub const MAX_PARSED: usize = parsed::MAX_PATTERN_BYTES;

    /// Takes linear time and bounded stack on any input.
    pub fn of(pattern: &[u8]) -> Self {
        Self::new(pattern, parsed::tables)
    }

    /// A read that calls only built-ins, and leaves nothing in its session, unless a table is a view.
    pub fn is_plain_read(&self) -> bool {
        let effects = SessionUse::MAY_CHANGE_STATE | SessionUse::LEAVES_UNTOLD_STATE;
        self.read_only
            && !(self.takes_locks || self.calls_stored_function || self.is_program)
            && !self.session.intersects(effects)
    }

    /// Without the parser's second look for tables.
    pub(super) fn of_tokens(pattern: &[u8]) -> Self {
        Self::new(pattern, |_| Vec::new())
    }

    fn new(pattern: &[u8], parse: impl Fn(&str) -> Vec<TableName>) -> Self {
        let pattern = String::from_utf8_lossy(pattern);
        let words = Words::new(&pattern);
        let class = class::of(words.clone());
        let verb = verb(words.clone());
        let (kind, query_type) = kind(verb, words.clone());

        let (mut tables, ctes) = tables::of(&pattern);
        if matches!(
            kind,
            Kind::Select | Kind::Insert | Kind::Update | Kind::Delete
        ) && !(tables.len() == 1 && tables::has_one_place(words.clone()))
        {
            tables.extend(parse(&pattern).into_iter().filter(|it| !ctes.contains(it)));
        }

        let (mut locks, mut writes_file, mut names_write) = (false, false, false);
        let mut session = SessionUse::empty();
        for context in words.in_context() {
            session |= SessionUse::of_word(context);
            match context {
                ["FOR", "UPDATE" | "SHARE", _] | ["LOCK", "IN", _] => locks = true,
                ["INTO", "OUTFILE" | "DUMPFILE", _] => writes_file = true,
                _ => names_write |= writing_verb(context).is_some(),
            }
        }
        let reads = matches!(kind, Kind::Select | Kind::Show) || verb == "DO";
        let plain = reads || verb == "SET" || verb == "HELP" || class == Class::Control;
        let [first] = Words::new(&pattern).peek();
        let is_routine =
            kind == Kind::Call || (class == Class::Work && BLOCK_OPENERS.contains(&first));
        // To turn autocommit on is to commit.
        let is_setup = class == Class::Control
            && matches!(verb, "USE" | "SET")
            && !pattern.to_ascii_lowercase().contains("autocommit");
        let is_program = is_routine || first == "EXECUTE";
        let (session, assigned) = session.of_statement(Words::new(&pattern), kind, is_program);
        Self {
            session,
            assigned,
            is_routine,
            is_program,
            class,
            kind,
            query_type,
            tables: tables.into_iter().collect(),
            is_setup,
            read_only: reads && !writes_file && !(names_write && verb != "SHOW"),
            calls_stored_function: functions::calls_stored(&pattern),
            outlives_cancel: functions::calls_waiting(&pattern),
            takes_locks: locks || !plain,
            locking: Locking::of(&pattern, locks || !plain),
        }
    }
}

/// The word that says what the statement does, behind whatever leads up to it.
fn verb(words: Words<'_>) -> &str {
    let mut inner = words.clone().skip_while(|&word| word == "(");
    let first = inner.next().unwrap_or("");
    let writes = || words.clone().in_context().find_map(writing_verb);
    match words.peek() {
        // These run what they hold. A block counts as the first write in it, or else as a call.
        ["BEGIN", "" | "WORK"] => first,
        [opener, _] if BLOCK_OPENERS.contains(&opener) => writes().unwrap_or("CALL"),
        ["EXPLAIN" | "DESCRIBE" | "DESC", "ANALYZE"] => writes().unwrap_or("SELECT"),
        _ if first == "WITH" => writes().unwrap_or("SELECT"),
        _ => first,
    }
}

/// The word in the middle, if it starts a statement that writes.
fn writing_verb(context: [&str; 3]) -> Option<&str> {
    match context {
        ["FOR" | "KEY" | "ON", ..] | [_, "INSERT" | "REPLACE", "("] => None,
        [
            _,
            verb @ ("INSERT" | "REPLACE" | "UPDATE" | "DELETE" | "CREATE" | "ALTER" | "DROP"
            | "RENAME"),
            _,
        ]
        | [
            ";" | "ATOMIC" | "BEGIN" | "THEN" | "ELSE" | "DO" | "LOOP" | "REPEAT",
            verb @ "TRUNCATE",
            _,
        ] => Some(verb),
        _ => None,
    }
}

fn kind(verb: &str, mut words: Words) -> (Kind, Option<QueryType>) {
    let (kind, query_type) = match verb {
        "SELECT" | "TABLE" | "VALUES" | "HANDLER" => (Kind::Select, QueryType::Select),
        "INSERT" | "REPLACE" => (Kind::Insert, QueryType::Insert),
        "UPDATE" => (Kind::Update, QueryType::Update),
        "DELETE" => (Kind::Delete, QueryType::Delete),
        "LOAD" => (Kind::Load, QueryType::Insert),
        "CALL" => (Kind::Call, QueryType::DataDefinition),
        "SHOW" => (Kind::Show, QueryType::Describe),
        "EXPLAIN" | "DESCRIBE" | "DESC" if tables::describes_table(&words) => {
            (Kind::Show, QueryType::Describe)
        }
        "EXPLAIN" | "DESCRIBE" | "DESC" => (Kind::Show, QueryType::Explain),
        "CREATE" if words.peek::<5>().contains(&"TABLE") && words.any(|word| word == "SELECT") => {
            (Kind::Ddl, QueryType::Insert)
        }
        "DROP" if words.peek() == ["DROP", "PREPARE"] => return (Kind::Other, None),
        "CREATE" | "ALTER" | "DROP" | "TRUNCATE" | "RENAME" | "OPTIMIZE" | "REPAIR" => {
            (Kind::Ddl, QueryType::DataDefinition)
        }
        "GRANT" | "REVOKE" => (Kind::Other, QueryType::DataDefinition),
        "ANALYZE" => (Kind::Other, QueryType::Analyze),
        _ => return (Kind::Other, None),
    };
    (kind, Some(query_type))
}
