//! Client character sets, as far as they change where a token ends.

/// In most character sets a byte below 0x80 is always itself. In the others it can be the second
/// half of a character, so that what looks like a backslash or a back-quote is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Charset {
    /// UTF-8, the EUC family and the single-byte sets.
    #[default]
    AsciiSafe,
    Big5,
    /// GBK and GB18030, whose four-byte characters hold only digits below 0x80.
    Gbk,
    /// Shift JIS and cp932.
    Sjis,
}

impl Charset {
    pub(super) fn named(name: &[u8]) -> Self {
        const NAMES: [(&str, Charset); 5] = [
            ("big5", Charset::Big5),
            ("gbk", Charset::Gbk),
            ("gb18030", Charset::Gbk),
            ("sjis", Charset::Sjis),
            ("cp932", Charset::Sjis),
        ];
        super::named(&NAMES, name).unwrap_or_default()
    }

    pub(super) fn of_collation(id: u16) -> Self {
        // MariaDB numbers the NO PAD twin of a collation 1024 higher.
        match id {
            1 | 84 | 1025 | 1108 => Self::Big5,
            28 | 87 | 1052 | 1111 | 248..=250 => Self::Gbk,
            13 | 88 | 1037 | 1112 | 95 | 96 | 1119 | 1120 => Self::Sjis,
            _ => Self::AsciiSafe,
        }
    }
}
