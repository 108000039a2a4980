//! Which transactions a server has: a GTID set on MySQL, a GTID position on MariaDB.

use std::collections::BTreeMap;

use crate::sql::Flavor;
use crate::wire::Malformed;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Position {
    /// Each source's numbers, as ranges that are sorted and do not touch.
    MySql(BTreeMap<Source, Vec<(u64, u64)>>),
    /// Each domain's last transaction.
    MariaDb(BTreeMap<u32, Last>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Source {
    uuid: String,
    /// Empty for the untagged transactions.
    tag: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Last {
    server: u32,
    sequence: u64,
}

/// Under what name a server logs its own transactions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Identity {
    /// `server_uuid` on MySQL, `server_id` on MariaDB.
    pub id: String,
    /// MariaDB's `gtid_domain_id`.
    pub domain: u32,
}

impl Position {
    pub fn parse(flavor: Flavor, text: &str) -> Result<Self, Malformed> {
        let items = text.split(',').map(str::trim).filter(|it| !it.is_empty());
        let position = match flavor {
            Flavor::MySql => parse_set(items).map(Self::MySql),
            Flavor::MariaDb => items
                .map(parse_gtid)
                .collect::<Option<_>>()
                .map(Self::MariaDb),
        };
        position.ok_or(Malformed("GTID position"))
    }

    /// Whether it has every transaction of `other`.
    pub fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::MySql(own), Self::MySql(other)) => other
                .iter()
                .all(|(source, ranges)| own.get(source).is_some_and(|own| covers(own, ranges))),
            (Self::MariaDb(own), Self::MariaDb(other)) => other
                .iter()
                .all(|(domain, last)| own.get(domain).is_some_and(|own| own.reaches(last))),
            _ => false,
        }
    }

    /// Whether it has a transaction that `primary` lacks, of a source or domain that the primary
    /// has or writes. What a replica has from elsewhere cannot pass for the primary's.
    pub fn exceeds(&self, primary: &Self, identity: &Identity) -> bool {
        match (self, primary) {
            (Self::MySql(own), Self::MySql(primary)) => own.iter().any(|(source, ranges)| {
                let known = primary.get(source);
                known.map_or(source.uuid == identity.id, |it| !covers(it, ranges))
            }),
            (Self::MariaDb(own), Self::MariaDb(primary)) => own.iter().any(|(domain, last)| {
                let known = primary.get(domain);
                known.map_or(*domain == identity.domain, |it| !it.reaches(last))
            }),
            _ => true,
        }
    }

    /// Whether it shows a transaction that the server with this identity wrote.
    pub fn has_writes_of(&self, identity: &Identity) -> bool {
        match self {
            Self::MySql(own) => own.keys().any(|source| source.uuid == identity.id),
            Self::MariaDb(own) => own.values().any(|it| identity.id.parse() == Ok(it.server)),
        }
    }
}

impl Last {
    /// Two servers that gave out the same number wrote different transactions.
    fn reaches(&self, other: &Self) -> bool {
        self.sequence > other.sequence || self == other
    }
}

fn covers(own: &[(u64, u64)], other: &[(u64, u64)]) -> bool {
    other.iter().all(|&(first, last)| {
        let range = own.get(own.partition_point(|range| range.1 < last));
        range.is_some_and(|range| range.0 <= first)
    })
}

/// Each item is `UUID:1-5:7:TAG:1-3`, where a tag applies to the ranges after it.
fn parse_set<'a>(
    items: impl Iterator<Item = &'a str>,
) -> Option<BTreeMap<Source, Vec<(u64, u64)>>> {
    let mut set = BTreeMap::<_, Vec<(u64, u64)>>::new();
    for item in items {
        let (uuid, parts) = item.split_once(':')?;
        let mut tag = "";
        for part in parts.split(':') {
            if part.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
                tag = part;
                continue;
            }
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = (first.parse().ok()?, last.parse().ok()?);
            let source = Source {
                uuid: uuid.to_ascii_lowercase(),
                tag: tag.to_ascii_lowercase(),
            };
            let ranges = set.entry(source).or_default();
            ranges.push((range.0 <= range.1).then_some(range)?);
        }
    }
    for ranges in set.values_mut() {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
    }
    Some(set)
}

/// `DOMAIN-SERVER-SEQUENCE`.
fn parse_gtid(text: &str) -> Option<(u32, Last)> {
    let (domain, rest) = text.split_once('-')?;
    let (server, sequence) = rest.split_once('-')?;
    let last = Last {
        server: server.parse().ok()?,
        sequence: sequence.parse().ok()?,
    };
    Some((domain.parse().ok()?, last))
}
