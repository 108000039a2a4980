//! Which metadata locks conflict. MySQL and MariaDB agree on the modes that both have.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    IntentionExclusive,
    Shared,
    SharedHighPriority,
    Read,
    Write,
    WriteLowPriority,
    Upgradable,
    ReadOnly,
    NoWrite,
    NoReadWrite,
    Exclusive,
}

use Mode::*;

impl Mode {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.strip_prefix("MDL_").unwrap_or(name) {
            "INTENTION_EXCLUSIVE" => IntentionExclusive,
            "SHARED" => Shared,
            "SHARED_HIGH_PRIO" => SharedHighPriority,
            "SHARED_READ" => Read,
            "SHARED_WRITE" => Write,
            "SHARED_WRITE_LOW_PRIO" => WriteLowPriority,
            "SHARED_UPGRADABLE" => Upgradable,
            "SHARED_READ_ONLY" => ReadOnly,
            "SHARED_NO_WRITE" => NoWrite,
            "SHARED_NO_READ_WRITE" => NoReadWrite,
            "EXCLUSIVE" => Exclusive,
            _ => return None,
        })
    }

    /// Whether two threads cannot hold these at once. Only a scope, such as the server or a schema,
    /// is locked with `IntentionExclusive`, so one table serves scopes and objects.
    pub fn conflicts_with(self, other: Self) -> bool {
        let excludes = |one, other| match one {
            Exclusive => true,
            IntentionExclusive => other == Shared,
            NoReadWrite => !matches!(other, Shared | SharedHighPriority),
            NoWrite => matches!(other, Write | WriteLowPriority | Upgradable | NoWrite),
            ReadOnly => matches!(other, Write | WriteLowPriority),
            Upgradable => other == Upgradable,
            _ => false,
        };
        excludes(self, other) || excludes(other, self)
    }

    /// Whether this request is held back while `pending` waits, whichever came first.
    pub fn yields_to(self, pending: Self) -> bool {
        match self {
            SharedHighPriority | Exclusive => false,
            Shared | Upgradable | NoWrite | NoReadWrite => pending == Exclusive,
            IntentionExclusive => matches!(pending, Shared | Exclusive),
            Read => matches!(pending, NoReadWrite | Exclusive),
            Write => matches!(pending, NoWrite | NoReadWrite | Exclusive),
            WriteLowPriority => matches!(pending, ReadOnly | NoWrite | NoReadWrite | Exclusive),
            ReadOnly => matches!(pending, Write | NoReadWrite | Exclusive),
        }
    }
}
