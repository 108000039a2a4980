//! All that decides how a server reads the bytes of a session's SQL.

use super::{Change, Charset, Effect};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flavor {
    MySql,
    MariaDb,
}

/// The default is a recent MySQL with utf8mb4 and its default `sql_mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    flavor: Flavor,
    /// As executable comments write it: 8.0.36 is 80036.
    pub(super) version: u32,
    /// The server's `lower_case_table_names`.
    pub lower_case_names: bool,
    // `None` after a SET whose value only the server knows.
    charset: Option<Charset>,
    ansi_quotes: Option<bool>,
    no_backslash_escapes: Option<bool>,
    /// The reading to try first, where something is unknown.
    pub(super) likeliest: Quoting,
}

/// One definite way to tell where strings and names end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Quoting {
    pub charset: Charset,
    pub ansi_quotes: bool,
    pub no_backslash_escapes: bool,
    /// A Galera node executes `/*!99997 … */` while `wsrep_on` is set, which no greeting tells.
    pub is_galera: bool,
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            flavor: Flavor::MySql,
            version: 90600,
            lower_case_names: false,
            charset: Some(Charset::default()),
            ansi_quotes: Some(false),
            no_backslash_escapes: Some(false),
            likeliest: Quoting::default(),
        }
    }
}

impl Dialect {
    /// From the version text of a greeting, such as `8.4.3` or `5.5.5-10.11.6-MariaDB-log`.
    pub fn of_server(greeting_version: &[u8]) -> Self {
        let text = String::from_utf8_lossy(greeting_version).to_ascii_lowercase();
        // MariaDB 10 poses as 5.5.5 for old replicas, even where its own name is configured away.
        let (flavor, text) = match text.strip_prefix("5.5.5-") {
            Some(rest) => (Flavor::MariaDb, rest),
            None if text.contains("mariadb") => (Flavor::MariaDb, &*text),
            None => (Flavor::MySql, &*text),
        };
        Self::of_release(flavor, text)
    }

    /// `release` starts with the version's three numbers.
    pub fn of_release(flavor: Flavor, release: &str) -> Self {
        let mut dialect = Self {
            flavor,
            ..Self::default()
        };
        dialect.set_release(release);
        dialect
    }

    pub fn set_release(&mut self, release: &str) {
        let mut parts = release.split(|c: char| !c.is_ascii_digit());
        let mut part = || parts.next().and_then(|part| part.parse::<u8>().ok());
        self.version = [part(), part(), part()].into_iter().fold(0, |sum, part| {
            sum * 100 + u32::from(part.unwrap_or(0).min(99))
        });
    }

    pub fn flavor(self) -> Flavor {
        self.flavor
    }

    pub fn has_roles(self) -> bool {
        self.flavor == Flavor::MariaDb || self.version >= 80000
    }

    /// The name of a `transaction_…` variable, which MariaDB spells `tx_…`.
    pub fn variable_name(self, name: &str) -> &str {
        match (self.flavor, name) {
            (Flavor::MariaDb, "transaction_isolation") if self.version < 110100 => "tx_isolation",
            (Flavor::MariaDb, "transaction_read_only") if self.version < 110100 => "tx_read_only",
            _ => name,
        }
    }

    /// How the server spells the database that a client names so. A NUL ends the name.
    pub fn database_name(self, name: &str) -> String {
        let name = name.split('\0').next().unwrap_or_default();
        super::names::stored(name, self.lower_case_names).into_owned()
    }

    /// From the collation id of a login or a change of user.
    pub fn set_collation(&mut self, id: u16) {
        self.charset = Some(Charset::of_collation(id));
    }

    pub fn set_charset(&mut self, name: &str) {
        self.charset = Some(Charset::named(name.as_bytes()));
    }

    pub fn set_sql_mode(&mut self, mode: &str) {
        let quoting = quoting_of(mode.as_bytes());
        self.set_ansi_quotes(quoting.ansi_quotes);
        self.set_no_backslash_escapes(quoting.no_backslash_escapes);
    }

    pub fn set_ansi_quotes(&mut self, on: bool) {
        self.ansi_quotes = Some(on);
    }

    pub fn set_no_backslash_escapes(&mut self, on: bool) {
        self.no_backslash_escapes = Some(on);
    }

    /// Takes the mode from the status flags. Only MariaDB has one for `ANSI_QUOTES`.
    pub(super) fn believe(&mut self, [no_backslash_escapes, ansi_quotes]: [bool; 2]) {
        self.likeliest = Quoting::default();
        self.set_no_backslash_escapes(no_backslash_escapes);
        if self.flavor == Flavor::MariaDb {
            self.set_ansi_quotes(ansi_quotes);
        }
    }

    /// For flags that may or may not be stale: each makes its mode unknown, unless it has agreed
    /// with it throughout.
    pub(super) fn suspect(&mut self, flags: [bool; 2], changed: [bool; 2]) {
        if changed[0] || self.no_backslash_escapes != Some(flags[0]) {
            (
                self.no_backslash_escapes,
                self.likeliest.no_backslash_escapes,
            ) = (None, flags[0]);
        }
        if self.flavor == Flavor::MariaDb && (changed[1] || self.ansi_quotes != Some(flags[1])) {
            (self.ansi_quotes, self.likeliest.ansi_quotes) = (None, flags[1]);
        }
    }

    pub(super) fn is_known(self) -> bool {
        self.charset.is_some() && self.ansi_quotes.is_some() && self.no_backslash_escapes.is_some()
    }

    /// The same server, after a statement that may have set anything.
    pub(super) fn forgotten(self) -> Self {
        Self {
            charset: None,
            ansi_quotes: None,
            no_backslash_escapes: None,
            ..self
        }
    }

    /// Fills in what is unknown from `guess`.
    pub(super) fn assuming(self, guess: Quoting) -> Quoting {
        Quoting {
            charset: self.charset.unwrap_or(guess.charset),
            ansi_quotes: self.ansi_quotes.unwrap_or(guess.ansi_quotes),
            no_backslash_escapes: self
                .no_backslash_escapes
                .unwrap_or(guess.no_backslash_escapes),
            is_galera: guess.is_galera,
        }
    }

    /// Takes in the effect of a statement that has succeeded.
    pub fn follow(&mut self, effect: &Effect) {
        fn apply<T>(known: &mut Option<T>, change: Change<T>) {
            match change {
                Change::Keep => {}
                Change::To(value) => *known = Some(value),
                Change::Unknown => *known = None,
            }
        }
        if let Effect::Set(change) = effect {
            apply(&mut self.charset, change.charset);
            apply(&mut self.ansi_quotes, change.ansi_quotes);
            apply(&mut self.no_backslash_escapes, change.no_backslash_escapes);
        }
    }
}

/// What an `sql_mode` list makes of quotes and backslashes.
pub(super) fn quoting_of(mode: &[u8]) -> Quoting {
    const IMPLY_ANSI_QUOTES: [&str; 7] = [
        "ANSI_QUOTES",
        "ANSI",
        "DB2",
        "MAXDB",
        "MSSQL",
        "ORACLE",
        "POSTGRESQL",
    ];
    let mut quoting = Quoting::default();
    for item in mode.split(|&byte| byte == b',').map(<[u8]>::trim_ascii) {
        let is = |name: &str| item.eq_ignore_ascii_case(name.as_bytes());
        quoting.ansi_quotes |= IMPLY_ANSI_QUOTES.into_iter().any(is);
        quoting.no_backslash_escapes |= is("NO_BACKSLASH_ESCAPES");
    }
    quoting
}
