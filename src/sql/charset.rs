//! Client character sets, as far as they change where a token ends.

use std::ops::RangeInclusive;

/// A group of character sets that the server cuts into tokens alike. The default group holds
/// UTF-8, the EUC family and every other set in which no byte above 0x7f is special.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Charset(u8);

struct Group {
    names: &'static str,
    collations: &'static [u16],
    /// Where a pair of these makes one character, what looks like `\` or `` ` `` may be none.
    first_bytes: &'static [RangeInclusive<u8>],
    second_bytes: &'static [RangeInclusive<u8>],
    /// A no-break space, which separates tokens as a space does.
    space: Option<u8>,
    /// Control characters, which make a comment of a `--` before them.
    controls: &'static [u8],
}

const PLAIN: Group = Group {
    names: "",
    collations: &[],
    first_bytes: &[],
    second_bytes: &[],
    space: None,
    controls: &[],
};

#[expect(clippy::single_range_in_vec_init, reason = "they are lists of ranges")]
const GROUPS: [Group; 12] = [
    PLAIN,
    // The four-byte characters of GB18030 hold only digits below 0x80, so they need no care.
    Group {
        names: "gbk gb18030",
        collations: &[28, 87, 248, 249, 250],
        first_bytes: &[0x81..=0xfe],
        second_bytes: &[0x40..=0x7e, 0x80..=0xfe],
        ..PLAIN
    },
    Group {
        names: "sjis cp932",
        collations: &[13, 88, 95, 96],
        first_bytes: &[0x81..=0x9f, 0xe0..=0xfc],
        second_bytes: &[0x40..=0x7e, 0x80..=0xfc],
        ..PLAIN
    },
    Group {
        names: "big5",
        collations: &[1, 84],
        first_bytes: &[0xa1..=0xf9],
        second_bytes: &[0x40..=0x7e, 0xa1..=0xfe],
        ..PLAIN
    },
    Group {
        names: "latin1 latin2 latin5 greek dec8 armscii8 geostd8",
        collations: &[
            5, 8, 15, 31, 47, 48, 49, 94, 2, 9, 21, 27, 77, 30, 78, 25, 70, 3, 69, 32, 64, 92, 93,
        ],
        space: Some(0xa0),
        ..PLAIN
    },
    Group {
        names: "cp852 cp866 keybcs2",
        collations: &[40, 81, 36, 68, 37, 73],
        space: Some(0xff),
        ..PLAIN
    },
    Group {
        names: "cp1250",
        collations: &[26, 34, 44, 66, 99],
        space: Some(0xa0),
        controls: b"\x80\x81\x83\x88\x90\x98",
        ..PLAIN
    },
    Group {
        names: "hebrew",
        collations: &[16, 71],
        space: Some(0xa0),
        controls: b"\xfd\xfe",
        ..PLAIN
    },
    Group {
        names: "latin7",
        collations: &[20, 41, 42, 79],
        space: Some(0xa0),
        controls: b"\x81\x83\x88\x8a\x8c\x90\x98\x9a\x9c\x9f\xa1\xa5",
        ..PLAIN
    },
    Group {
        names: "cp850",
        collations: &[4, 80],
        controls: b"\xff",
        ..PLAIN
    },
    Group {
        names: "macroman",
        collations: &[39, 53],
        controls: b"\x80\xcb\xe5",
        ..PLAIN
    },
    Group {
        names: "hp8",
        collations: &[6, 72],
        controls:
            b"\x80\x81\x82\x83\x84\x85\x86\x87\x88\x89\x8a\x8b\x8c\x8d\x8e\x8f\x90\x91\x92\x93\
            \x94\x95\x96\x97\x98\x99\x9a\x9b\x9c\x9d\x9e\x9f\xa0\xb1\xb2\xf2\xf3\xf4\xf5\xff",
        ..PLAIN
    },
];

impl Charset {
    pub(super) fn all() -> impl Iterator<Item = Self> + Clone {
        (0..).map(Self).take(GROUPS.len())
    }

    pub(super) fn named(name: &[u8]) -> Self {
        Self::find(|group| {
            group
                .names
                .split(' ')
                .any(|own| own.as_bytes().eq_ignore_ascii_case(name))
        })
    }

    pub(super) fn of_collation(id: u16) -> Self {
        // MariaDB numbers the NO PAD twin of a collation 1024 higher.
        let id = if (1024..2048).contains(&id) {
            id - 1024
        } else {
            id
        };
        Self::find(|group| group.collations.contains(&id))
    }

    fn find(wanted: impl Fn(&Group) -> bool) -> Self {
        Self::all()
            .find(|charset| wanted(charset.group()))
            .unwrap_or_default()
    }

    fn group(self) -> &'static Group {
        &GROUPS[usize::from(self.0)]
    }

    /// Whether the second byte of a character can look like ASCII.
    pub(super) fn has_pairs(self) -> bool {
        !self.group().first_bytes.is_empty()
    }

    /// Whether `text` starts with such a two-byte character.
    pub(super) fn starts_pair(self, text: &[u8]) -> bool {
        let within =
            |ranges: &[RangeInclusive<u8>], byte| ranges.iter().any(|range| range.contains(byte));
        let group = self.group();
        matches!(text, [first @ 0x80..=0xff, second, ..]
            if within(group.first_bytes, first) && within(group.second_bytes, second))
    }

    /// Whether the byte separates tokens. The server refuses most control characters outright.
    pub(super) fn is_space(self, byte: u8) -> bool {
        byte <= b' ' || (byte >= 0x7f && (byte == 0x7f || self.group().space == Some(byte)))
    }

    pub(super) fn is_space_or_control(self, byte: u8) -> bool {
        self.is_space(byte) || self.group().controls.contains(&byte)
    }
}
