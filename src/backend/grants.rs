//! What the control account may do, and the statements that would let it do the rest.

use std::fmt;

use crate::sql::Flavor;

/// What a rule or a limit asks of the control account.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Stopping another user's running statement.
    Cancel,
    /// Seeing the memory and state of other users' statements.
    Sample,
    /// Seeing who waits for whose lock.
    LockWaits,
}

/// Says what is missing and what to run about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the control account cannot {need}; {remedy}")]
pub struct MissingGrant {
    pub need: Need,
    pub remedy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grants {
    /// Empty when the account can do everything.
    pub missing: Vec<MissingGrant>,
    /// On MySQL, the statement without which root's statements cannot be cancelled.
    pub for_system_users: Option<String>,
    /// Whether the process list shows other accounts' threads.
    pub sees_all_threads: bool,
    /// Not among `missing`, since the remedy for [`Need::Sample`] covers it.
    lock_waits: Option<MissingGrant>,
}

/// What the server says of a control connection.
pub(super) struct Evidence<'a> {
    pub flavor: Flavor,
    pub release: &'a str,
    /// CURRENT_USER().
    pub account: &'a str,
    /// SHOW GRANTS, which on both servers takes in the roles that are active.
    pub lines: &'a [String],
    /// A managed server's procedure has rights of its own, which cannot be read from here.
    pub cancels_by_procedure: bool,
    pub memory: MemoryView,
}

/// What came of trying to read a statement's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MemoryView {
    Readable,
    Denied,
    Absent,
}

impl Grants {
    pub(super) fn weigh(evidence: &Evidence) -> Self {
        let mariadb = evidence.flavor == Flavor::MariaDb;
        let mut numbers = evidence.release.split(|char: char| !char.is_ascii_digit());
        let release: [u32; 3] =
            std::array::from_fn(|_| numbers.next().and_then(|n| n.parse().ok()).unwrap_or(0));
        let [major, ..] = release;
        let held: Vec<_> = evidence
            .lines
            .iter()
            .flat_map(|line| global_privileges(line))
            .collect();
        let has = |name| held.contains(&name) || held.contains(&"ALL PRIVILEGES");
        let grant = |what: &str, on: &str| {
            format!(
                "GRANT {what} ON {on} TO {}",
                quote_account(evidence.account)
            )
        };

        let admin = match (mariadb, major) {
            (true, _) => "CONNECTION ADMIN",
            (false, 8..) => "CONNECTION_ADMIN",
            (false, _) => "SUPER",
        };
        // MariaDB 11 took the finer privileges out of SUPER.
        let by_super = has("SUPER") && !(mariadb && major >= 11);
        let mut missing = Vec::new();
        if !(has(admin) || by_super || evidence.cancels_by_procedure) {
            missing.push(MissingGrant {
                need: Need::Cancel,
                remedy: format!("run: {}", grant(admin, "*.*")),
            });
        }

        let statements = [
            (!has("PROCESS")).then(|| grant("PROCESS", "*.*")),
            (evidence.memory == MemoryView::Denied)
                .then(|| grant("SELECT", "performance_schema.*")),
        ];
        let statements: Vec<_> = statements.into_iter().flatten().collect();
        // Before 8.0, MySQL names the blockers of rows without performance_schema.
        let sees_lock_waits = statements.is_empty() || (has("PROCESS") && !mariadb && major < 8);
        let lock_waits = (!sees_lock_waits).then(|| MissingGrant {
            need: Need::LockWaits,
            remedy: format!("run: {}", statements.join("; ")),
        });
        // The server denies the table before it looks for the column, which no grant would add.
        let lacks_column =
            evidence.memory == MemoryView::Denied && !mariadb && release < [8, 0, 31];
        let remedy = if evidence.memory == MemoryView::Absent || lacks_column {
            Some("it takes MariaDB, or MySQL 8.0.31 or later with performance_schema on".into())
        } else {
            (!statements.is_empty()).then(|| format!("run: {}", statements.join("; ")))
        };
        missing.extend(remedy.map(|remedy| MissingGrant {
            need: Need::Sample,
            remedy,
        }));

        let shielded =
            !mariadb && major >= 8 && !has("SYSTEM_USER") && !evidence.cancels_by_procedure;
        Self {
            missing,
            sees_all_threads: has("PROCESS"),
            lock_waits,
            for_system_users: shielded.then(|| grant("SYSTEM_USER", "*.*")),
        }
    }

    pub fn require(&self, need: Need) -> Result<(), MissingGrant> {
        let mut gaps = self.missing.iter().chain(&self.lock_waits);
        let missing = gaps.find(|missing| missing.need == need);
        missing.cloned().map_or(Ok(()), Err)
    }
}

fn global_privileges(line: &str) -> impl Iterator<Item = &str> {
    let list = line
        .strip_prefix("GRANT ")
        .and_then(|rest| rest.split_once(" ON *.* TO "));
    // A quote before that point means that it stands inside the name of a role or a table.
    let list = list
        .map(|(list, _)| list)
        .filter(|list| !list.contains(['`', '\'', '"']));
    list.unwrap_or_default().split(',').map(str::trim)
}

pub(super) fn quote_account(account: &str) -> String {
    let (user, host) = account.rsplit_once('@').unwrap_or((account, "%"));
    let quote = |name: &str| name.replace('\\', "\\\\").replace('\'', "''");
    format!("'{}'@'{}'", quote(user), quote(host))
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Cancel => "cancel running statements",
            Self::Sample => "sample the usage of running statements",
            Self::LockWaits => "see who waits for whose lock",
        })
    }
}

/// For `wlm status`: what works, or what does not and why.
impl fmt::Display for Grants {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.missing.is_empty() {
            return f.write_str("can cancel and sample statements");
        }
        let gaps = self
            .missing
            .iter()
            .map(|gap| format!("cannot {}; {}", gap.need, gap.remedy));
        f.write_str(&gaps.collect::<Vec<_>>().join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weigh(version: &str, line: &str) -> Grants {
        Grants::weigh(&Evidence {
            flavor: crate::sql::Dialect::of_server(version.as_bytes()).flavor(),
            release: version,
            account: "o'w@10.%",
            lines: &[line.to_owned()],
            cancels_by_procedure: false,
            memory: MemoryView::Readable,
        })
    }

    #[test]
    fn super_lets_an_account_cancel_until_mariadb_11() {
        let line = "GRANT PROCESS, SUPER ON *.* TO `w`@`%`";
        for version in ["5.7.44", "9.6.0", "10.11.19-MariaDB"] {
            assert_eq!(weigh(version, line).missing, [], "{version}");
        }
        let missing = weigh("11.4.2-MariaDB", line)
            .require(Need::Cancel)
            .unwrap_err();
        assert_eq!(
            missing.remedy,
            "run: GRANT CONNECTION ADMIN ON *.* TO 'o''w'@'10.%'"
        );
    }

    #[test]
    fn only_global_grants_count() {
        for line in [
            "GRANT ALL PRIVILEGES ON `shop`.* TO `w`@`%`",
            "GRANT `a,SUPER,PROCESS ON *.* TO b`@`%` TO `w`@`%`",
        ] {
            assert_eq!(weigh("9.6.0", line).missing.len(), 2, "{line}");
        }
    }
}
