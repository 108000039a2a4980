//! The flags that decide the shape of packets.

bitflags::bitflags! {
    /// Every capability that the proxy can follow; no other is ever offered or passed on.
    /// MariaDB's extensions are the high 32 bits.
    ///
    /// Left out: zlib (5) and zstd (26) compression, MySQL's optional metadata (25), and bit 29,
    /// which the two servers read differently.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
    pub struct Capabilities: u64 {
        /// MariaDB clears this to say that its extensions follow.
        const MYSQL = 1;
        const FOUND_ROWS = 1 << 1;
        const LONG_FLAG = 1 << 2;
        const CONNECT_WITH_DB = 1 << 3;
        const NO_SCHEMA = 1 << 4;
        const ODBC = 1 << 6;
        const LOCAL_FILES = 1 << 7;
        const IGNORE_SPACE = 1 << 8;
        const PROTOCOL_41 = 1 << 9;
        const INTERACTIVE = 1 << 10;
        const SSL = 1 << 11;
        const IGNORE_SIGPIPE = 1 << 12;
        const TRANSACTIONS = 1 << 13;
        const RESERVED = 1 << 14;
        const SECURE_CONNECTION = 1 << 15;
        const MULTI_STATEMENTS = 1 << 16;
        const MULTI_RESULTS = 1 << 17;
        const PS_MULTI_RESULTS = 1 << 18;
        const PLUGIN_AUTH = 1 << 19;
        const CONNECT_ATTRS = 1 << 20;
        const LENGTH_ENCODED_AUTH = 1 << 21;
        const EXPIRED_PASSWORDS = 1 << 22;
        const SESSION_TRACK = 1 << 23;
        const DEPRECATE_EOF = 1 << 24;
        const QUERY_ATTRIBUTES = 1 << 27;
        const MULTI_FACTOR_AUTH = 1 << 28;
        const REMEMBER_OPTIONS = 1 << 31;
        const PROGRESS = 1 << 32;
        const BULK_EXECUTE = 1 << 34;
        const EXTENDED_METADATA = 1 << 35;
        const CACHE_METADATA = 1 << 36;
        const BULK_UNIT_RESULTS = 1 << 37;
    }

    /// The server's state, as OK and EOF packets report it.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
    pub struct Status: u16 {
        const IN_TRANSACTION = 1;
        const AUTOCOMMIT = 1 << 1;
        /// No server sets this bit. It stands for a count of warnings above zero.
        const HAS_WARNINGS = 1 << 2;
        const MORE_RESULTS = 1 << 3;
        const CURSOR_EXISTS = 1 << 6;
        const NO_BACKSLASH_ESCAPES = 1 << 9;
        const OUT_PARAMETERS = 1 << 12;
        const IN_READ_ONLY_TRANSACTION = 1 << 13;
        /// MariaDB only.
        const ANSI_QUOTES = 1 << 15;
    }
}

impl Capabilities {
    /// `extended` is reserved space, not flags, unless the peer speaks MariaDB's dialect.
    pub(super) fn from_words(basic: u32, extended: u32) -> Self {
        let extended = if basic & 1 == 0 { extended } else { 0 };
        Self::from_bits_truncate(u64::from(basic) | u64::from(extended) << 32)
    }

    pub(super) fn basic(self) -> [u8; 4] {
        (self.bits() as u32).to_le_bytes()
    }

    pub(super) fn extended(self) -> [u8; 4] {
        ((self.bits() >> 32) as u32).to_le_bytes()
    }
}

impl Status {
    /// The flags that describe the session, without those that describe one reply.
    pub fn lasting(self) -> Self {
        self - Self::HAS_WARNINGS - Self::MORE_RESULTS - Self::CURSOR_EXISTS - Self::OUT_PARAMETERS
    }
}
