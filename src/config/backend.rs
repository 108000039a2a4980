//! The backend URL: where the server is, how to secure the way there, and the control account.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

const FORM: &str =
    "expected mysql://USER:PASSWORD@HOST:PORT, with any of / ? # % in the password percent-encoded";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackendUrl {
    pub endpoint: Endpoint,
    /// The control account.
    pub user: String,
    pub password: Secret,
    pub ssl_mode: SslMode,
    /// Present whenever `ssl_mode` verifies.
    pub ssl_ca: Option<PathBuf>,
    /// The server's RSA key in PEM, so that it need not be fetched over a plain connection.
    pub server_public_key: Option<PathBuf>,
    pub send_proxy_header: bool,
    pub cancel_statement: CancelStatement,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Tcp { host: String, port: u16 },
    Socket(PathBuf),
}

/// The mysql client's `--ssl-mode`, and one more that only a proxy can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SslMode {
    /// Encrypt when the client's own connection is encrypted and the server can.
    AsClient,
    Disabled,
    /// Encrypt when the server can.
    Preferred,
    /// Encrypt or fail, and accept any certificate.
    Required,
    /// Also check the certificate against `ssl-ca`.
    VerifyCa,
    /// Also check that the certificate names the host.
    VerifyIdentity,
}

/// A password, which `Debug` does not show.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(pub(super) String);

/// The statement that cancels what connection `{id}` is running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CancelStatement(String);

impl FromStr for BackendUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, None)
    }
}

impl BackendUrl {
    /// A replica's URL takes what it leaves out from `primary`.
    pub(super) fn parse(text: &str, primary: Option<&Self>) -> Result<Self, String> {
        let url = Url::parse(text.trim()).map_err(|cause| format!("{cause}; {FORM}"))?;
        let known_scheme = matches!(url.scheme(), "mysql" | "mariadb");
        // An @ after the host means that a ? in the password cut the URL short.
        let cut_short = url.fragment().is_some() || url.query().is_some_and(|q| q.contains('@'));
        if !known_scheme || (url.username().is_empty() && primary.is_none()) || cut_short {
            return Err(FORM.into());
        }
        if !matches!(url.path(), "" | "/") {
            return Err(format!("the URL takes no database; {FORM}"));
        }
        let host = match url.host().ok_or(FORM)? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let port = url.port().unwrap_or(3306);

        let mut endpoint = Endpoint::Tcp { host, port };
        let (mut ssl_mode, mut ssl_ca, mut server_public_key) = (None, None, None);
        for (key, value) in url.query_pairs() {
            match key.to_ascii_lowercase().replace('_', "-").as_str() {
                "ssl-mode" => ssl_mode = Some(value.parse()?),
                "ssl-ca" => ssl_ca = Some(PathBuf::from(&*value)),
                "socket" => endpoint = Endpoint::Socket(PathBuf::from(&*value)),
                "server-public-key-path" => server_public_key = Some(PathBuf::from(&*value)),
                _ => {
                    return Err(format!(
                        "unknown parameter '{key}'; expected ssl-mode, ssl-ca, socket or server-public-key-path"
                    ));
                }
            }
        }
        if let Some(primary) = primary {
            let fits = ssl_ca.is_none() || primary.ssl_mode.verifies();
            ssl_mode = ssl_mode.or(fits.then_some(primary.ssl_mode));
            if ssl_mode.is_some_and(SslMode::verifies) {
                ssl_ca = ssl_ca.or_else(|| primary.ssl_ca.clone());
            }
            server_public_key = server_public_key.or_else(|| primary.server_public_key.clone());
        }
        let ssl_mode = match (ssl_mode, &ssl_ca) {
            (None, None) => SslMode::AsClient,
            (None, Some(_)) => SslMode::VerifyCa,
            (Some(mode), ca) if SslMode::verifies(mode) == ca.is_some() => mode,
            (Some(_), None) => return Err("an ssl-mode that verifies needs ssl-ca".into()),
            (Some(_), Some(_)) => {
                return Err("ssl-ca needs ssl-mode verify-ca or verify-identity".into());
            }
        };
        let mut user = decode(url.username())?;
        let mut password = url.password().map(decode).transpose()?.map(Secret);
        if let Some(primary) = primary.filter(|it| user.is_empty() || user == it.user) {
            user.clone_from(&primary.user);
            password = password.or_else(|| Some(primary.password.clone()));
        }
        Ok(Self {
            endpoint,
            user,
            password: password.unwrap_or_default(),
            ssl_mode,
            ssl_ca,
            server_public_key,
            send_proxy_header: primary.is_some_and(|it| it.send_proxy_header),
            cancel_statement: primary
                .map(|it| it.cancel_statement.clone())
                .unwrap_or_default(),
        })
    }
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| FORM.into())
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Socket(path) => path.display().fmt(f),
        }
    }
}

impl SslMode {
    /// Whether a server that offers no TLS must be refused.
    pub fn is_mandatory(self) -> bool {
        self == Self::Required || self.verifies()
    }

    fn verifies(self) -> bool {
        matches!(self, Self::VerifyCa | Self::VerifyIdentity)
    }
}

impl FromStr for SslMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const MODES: [(&str, SslMode); 6] = [
            ("as-client", SslMode::AsClient),
            ("disabled", SslMode::Disabled),
            ("preferred", SslMode::Preferred),
            ("required", SslMode::Required),
            ("verify-ca", SslMode::VerifyCa),
            ("verify-identity", SslMode::VerifyIdentity),
        ];
        let wanted = text.to_ascii_lowercase().replace('_', "-");
        let found = MODES.iter().find(|(name, _)| *name == wanted);
        found.map(|(_, mode)| *mode).ok_or_else(|| {
            let names = MODES.map(|(name, _)| name).join(", ");
            format!("unknown ssl-mode '{text}'; expected one of {names}")
        })
    }
}

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl CancelStatement {
    pub fn for_connection(&self, id: u32) -> String {
        self.0.replace("{id}", &id.to_string())
    }
}

impl Default for CancelStatement {
    fn default() -> Self {
        Self("KILL QUERY {id}".into())
    }
}

impl FromStr for CancelStatement {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !text.contains("{id}") {
            return Err("must hold {id}, which stands for the connection to cancel");
        }
        Ok(Self(text.into()))
    }
}
