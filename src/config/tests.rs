//! Settings from what people type.

use std::time::Duration;

use super::units::{parse_duration, parse_size};
use super::*;

fn with(text: &str) -> Result<Settings, Error> {
    Settings::from_toml(&format!(
        "backend = 'mysql://wlm:hunter2@db'\ndata_dir = '/d'\n{text}"
    ))
}

fn backend(url: &str) -> BackendUrl {
    url.parse().unwrap()
}

#[test]
fn a_url_gives_the_endpoint_and_the_account() {
    let plain = backend("mysql://w%40x:p%2F%23@q@db/");
    assert_eq!((&*plain.user, plain.password.expose()), ("w@x", "p/#@q"));
    assert_eq!(plain.endpoint.to_string(), "db:3306");
    assert_eq!(
        backend("mariadb://w@[::1]:33").endpoint.to_string(),
        "[::1]:33"
    );
    let socket = backend("mysql://w@localhost?socket=/run/my.sock");
    assert_eq!(socket.endpoint, Endpoint::Socket("/run/my.sock".into()));
}

#[test]
fn ssl_mode_follows_the_client_unless_told_and_a_ca_implies_verifying() {
    let mode = |query: &str| {
        format!("mysql://w@db?{query}")
            .parse::<BackendUrl>()
            .map(|it| it.ssl_mode)
    };
    assert_eq!(mode(""), Ok(SslMode::AsClient));
    assert_eq!(mode("ssl_mode=REQUIRED"), Ok(SslMode::Required));
    assert_eq!(mode("ssl-ca=ca.pem"), Ok(SslMode::VerifyCa));
    assert_eq!(
        mode("ssl-mode=VERIFY_IDENTITY&ssl-ca=c"),
        Ok(SslMode::VerifyIdentity)
    );
    for wrong in [
        "ssl-mode=verify-ca",
        "ssl-mode=required&ssl-ca=c",
        "ssl-mode=on",
        "ssl=true",
    ] {
        assert!(mode(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn no_error_and_no_debug_output_shows_the_password() {
    assert!(!format!("{:?}", with("").unwrap()).contains("hunter2"));
    for text in [
        "backend = 'mysql://wlm:hunter2@db:port'",
        "backend = 'mysql://wlm:1/hunter2@db'",
        "backend = 'mysql://wlm:1?hunter2@db'",
        "backend = 'mysql://wlm:x@y?hunter2@db'",
        "backend = 'mysql://wlm:1#hunter2@db'",
        "backend = 'postgres://wlm:hunter2@db'",
        "backend = 'mysql://wlm:hunter2@db",
        "backend = mysql://wlm:hunter2@db",
    ] {
        let error = Settings::from_toml(text).unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn sizes_are_powers_of_1024_and_m_is_minutes() {
    for text in ["16MB", "16 mib", "16M", "16777216"] {
        assert_eq!(parse_size(text), Ok(16 << 20));
    }
    assert_eq!(parse_size("1.5KB"), Ok(1536));
    for text in ["5m", "5M", "5 min", "300s", "300000ms"] {
        assert_eq!(parse_duration(text), Ok(Duration::from_secs(300)));
    }
    for text in [
        "",
        "0",
        "-1",
        "1e99",
        "ten",
        "1EB",
        "99999999999999999999999d",
    ] {
        assert!(
            parse_size(text).is_err() && parse_duration(text).is_err(),
            "{text}"
        );
    }
}

#[test]
fn a_mistake_is_reported_with_its_place_or_its_setting() {
    for (text, wanted) in [
        ("listne = 'x'", ":3:1: unknown field `listne`"),
        (
            "[limits]\r\nlogin_time = 10",
            ":4:14: '10' is not a duration",
        ),
        ("[limits]\nconnections = 0", ":4:15: must be above zero"),
        ("trusted_proxies = ['lb']", "'lb' is not an address"),
        ("proxied_accounts = ['app']", "user@host"),
        (
            "cancel_statement = 'KILL'",
            "cancel_statement: must hold {id}",
        ),
        ("time_zone = 'Mars/Base'", "time_zone: "),
        ("log_level = 'loud'", "log_level: "),
        ("tls.cert = 'c'", "both cert and key"),
        ("backend_password_file = '/no/such'", "cannot read /no/such"),
    ] {
        let error = with(text).unwrap_err().to_string();
        assert!(error.contains(wanted), "{error}");
    }
}

#[test]
fn the_anonymous_account_is_never_an_admin() {
    let settings = with("admins = ['', ' dba ']").unwrap();
    assert!(settings.is_admin("wlm") && settings.is_admin("dba"));
    assert!(!settings.is_admin("") && !settings.is_admin("DBA"));
}

#[test]
fn a_user_is_in_each_group_that_lists_it() {
    let settings = with("[user_groups]\nbi = ['ann', 'bo']\nops = ['ann']").unwrap();
    assert_eq!(settings.groups_of("ann"), ["bi", "ops"]);
    assert!(settings.groups_of("cy").is_empty());
}

#[test]
fn a_reload_keeps_what_takes_a_restart_and_takes_the_rest() {
    let running = with("").unwrap();
    let mut next = with("listen = '127.0.0.1:1'\nadmins = ['dba']").unwrap();
    next.backend.password = Secret("rotated".into());
    assert_eq!(next.keep_fixed(&running), ["listen"]);
    assert_eq!(next.listen, running.listen);
    assert!(next.is_admin("dba"));
    assert_eq!(next.backend.password.expose(), "rotated");

    next.backend.user = "other".into();
    assert_eq!(next.keep_fixed(&running), ["backend"]);
    assert_eq!(next.backend, running.backend);
}

#[test]
fn a_replica_takes_from_the_backend_what_its_url_leaves_out() {
    let settings = Settings::from_toml(
        "backend = 'mysql://wlm:hunter2@db?ssl-mode=verify-identity&ssl-ca=ca.pem'
         data_dir = '/d'
         cancel_statement = 'CALL stop({id})'
         send_proxy_header = true
         [replicas]
         plain = 'mysql://r1:33'
         other = 'mysql://ann@r2?ssl-mode=required'",
    )
    .unwrap();
    let plain = BackendUrl {
        endpoint: backend("mysql://w@r1:33").endpoint,
        ..settings.backend.clone()
    };
    assert_eq!(settings.replicas["plain"], plain);
    let other = &settings.replicas["other"];
    assert_eq!((&*other.user, other.password.expose()), ("ann", ""));
    assert_eq!((other.ssl_mode, &other.ssl_ca), (SslMode::Required, &None));
}

#[test]
fn a_bad_replica_is_refused_without_its_password() {
    let primary = backend("mysql://w@db");
    let from_words = |words: &str| replicas::resolve(&[words.into()], None, &primary).map(drop);
    for (outcome, wanted) in [
        (from_words("mysql://w:hunter2@r"), "expected NAME=mysql://"),
        (
            from_words("mysql://w:hunter2@r?ssl-mode=required"),
            "1 to 64 letters",
        ),
        (from_words("a=mysql://r a=mysql://s"), "'a' is given twice"),
        (from_words("Primary=mysql://r"), "cannot be named primary"),
        (
            from_words("a=mysql://w:1?hunter2@r"),
            "'a': expected mysql://",
        ),
        (
            with("replicas = 'mysql://w:hunter2@r'").map(drop),
            "expected a table",
        ),
        (
            with("replicas.a = ['mysql://w:hunter2@r']").map(drop),
            "expected a table",
        ),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(
            error.contains(wanted) && !error.contains("hunter2"),
            "{error}"
        );
    }
}
