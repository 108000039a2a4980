//! Why a session must keep its server connection.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Pin {
    #[error("it logged in while connections were not shared")]
    Unshared,
    #[error("its login method cannot be repeated")]
    LoginMethod,
    #[error("its password has not been learnt; that takes one login of the account over TLS")]
    PasswordUnknown,
    #[error(
        "its password's hash cannot be read; run: GRANT SELECT ON mysql.user TO the control account"
    )]
    HashUnknown,
    #[error("the server no longer accepts its password")]
    PasswordRefused,
    #[error("it has a transaction open")]
    Transaction,
    #[error("it has set the characteristics of its next transaction")]
    NextTransaction,
    #[error("it holds a lock")]
    Lock,
    #[error("it has a cursor open")]
    Cursor,
    #[error("it has sent a part of a parameter")]
    LongData,
    #[error("its next statement is likely to read what its last has left")]
    Leftovers,
    #[error("it has read its connection's real id")]
    ConnectionId,
    #[error("it has turned packets of several statements on or off")]
    SetOption,
    #[error("it has drawn from a sequence, or set something that cannot be read back")]
    UntoldState,
    #[error("stored code has run a SET")]
    HiddenSet,
    #[error("it has run stored code in Oracle mode, where packages keep variables")]
    Package,
    #[error("it has created a temporary table")]
    TemporaryTable,
    /// With the name of the server's counter.
    #[error("it has run a statement whose effects cannot be carried ({0})")]
    Statement(Box<str>),
    #[error("it has too many variables, or one that cannot be carried")]
    Variables,
    #[error("it has a role, a database or a setting that could not be set again")]
    Unrepeatable,
    #[error("it has dropped the database of a prepared statement")]
    DroppedDatabase,
    #[error("stored code or a view may have taken a named lock, which the proxy cannot see; {0}")]
    UnseenLock(&'static str),
    #[error(
        "it may have user variables, which the proxy cannot see; turn performance_schema on, and let \
         the control account read it"
    )]
    UnseenVariables,
    #[error("the server's answer about its state was incomplete")]
    Unclear,
    /// The only one that may be gone without a further statement.
    #[error("the server was too slow to tell its state")]
    Unanswered,
}

impl Pin {
    /// Whether only a reset or a change of user can end it, so that asking again is of no use.
    pub fn is_lasting(&self) -> bool {
        matches!(
            self,
            Self::HiddenSet
                | Self::Package
                | Self::Unrepeatable
                | Self::TemporaryTable
                | Self::Statement(_)
        )
    }
}
