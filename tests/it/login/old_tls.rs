//! Servers whose certificates or ciphers were set up by older recipes.

use std::path::Path;
use std::process::Command;

use super::*;

async fn openssl(directory: &Path, arguments: &str) {
    let mut command = Command::new("openssl");
    run(command.current_dir(directory).args(arguments.split(' ')))
        .await
        .success();
}

/// `ca.pem`, an impostor of the same name, and certificates for `key.pem`.
async fn make_certificates(directory: &Path) {
    let request = "req -newkey rsa:2048 -nodes";
    for name in ["ca", "impostor"] {
        openssl(
            directory,
            &format!("{request} -x509 -subj /CN=authority -keyout {name}.key -out {name}.pem"),
        )
        .await;
    }
    openssl(
        directory,
        &format!("{request} -subj /O=shop/CN=127.0.0.1 -keyout key.pem -out request"),
    )
    .await;
    for (name, days) in [("v1", 9), ("expired", -1)] {
        let signed = "x509 -req -in request -CA ca.pem -CAkey ca.key -set_serial 1";
        openssl(directory, &format!("{signed} -days {days} -out {name}.pem")).await;
    }
    let own = "req -x509 -key key.pem -subj /CN=127.0.0.1";
    openssl(directory, &format!("{own} -out own.pem")).await;
    openssl(
        directory,
        &format!("{own} -addext subjectAltName=DNS:localhost -out named.pem"),
    )
    .await;
}

async fn version_1_and_self_signed_certificates_are_checked_as_any_other(flavor: Flavor) {
    let scratch = scratch();
    let directory = scratch.path();
    make_certificates(directory).await;
    let path = |name: &str| directory.join(format!("{name}.pem")).display().to_string();
    let trusting = |name: &str| format!("ssl-ca={}", path(name));
    let naming = |name: &str| format!("ssl-mode=verify-identity&{}", trusting(name));
    let present = |name: &str| std::fs::copy(path(name), path("cert")).unwrap();
    present("v1");
    let flags = [("ca", "ca"), ("cert", "cert"), ("key", "key")]
        .map(|(flag, name)| format!("--ssl-{flag}={}", path(name)));
    // Each version of TLS signs in its own way.
    let version = match flavor {
        Flavor::MariaDb => "--tls-version=TLSv1.2",
        Flavor::MySql => "--tls-version=TLSv1.3",
    };
    let db = Db::private(flavor, &[&flags[0], &flags[1], &flags[2], version]).await;

    let (address, name) = ("127.0.0.1", "localhost");
    for (certificate, host, options, problem) in [
        ("v1", address, String::new(), None),
        ("v1", address, "ssl-mode=required".into(), None),
        ("v1", address, trusting("ca"), None),
        ("v1", address, naming("ca"), None),
        ("v1", name, naming("ca"), Some("not valid for name")),
        ("v1", address, trusting("impostor"), Some("UnknownIssuer")),
        ("expired", address, String::new(), None),
        ("expired", address, trusting("ca"), Some("Expired")),
        ("expired", address, trusting("expired"), Some("Expired")),
        ("own", address, trusting("own"), None),
        ("own", address, naming("own"), None),
        ("own", name, naming("own"), Some("not valid for name")),
        (
            "own",
            address,
            trusting("ca"),
            Some("invalid peer certificate"),
        ),
        ("named", name, naming("named"), None),
        (
            "named",
            address,
            naming("named"),
            Some("not valid for name"),
        ),
    ] {
        // MySQL will not load it.
        if certificate == "expired" && flavor == Flavor::MySql {
            continue;
        }
        present(certificate);
        db.run(match flavor {
            Flavor::MariaDb => "FLUSH SSL",
            Flavor::MySql => "ALTER INSTANCE RELOAD TLS",
        })
        .await;
        let url = db.server.url(&db.server.control()).replace(address, host);
        let launch = db.proxy().backend(&format!("{url}?{options}"));
        let (case, checked) = (
            format!("{certificate} {host} {options}"),
            launch.subcommand("check").await,
        );
        assert!(
            checked.stdout.contains(problem.unwrap_or("can cancel")),
            "{case}: {checked:?}"
        );
        if problem.is_none() {
            let proxy = launch.start().await;
            let mut raw = login(&db.app, true).at(&proxy).await;
            assert!(server_leg_is_encrypted(&mut raw).await, "{case}");
        }
    }
}

async fn a_server_without_ecdhe_is_used_plain_where_allowed_and_else_named_as_the_cause(
    flavor: Flavor,
) {
    let scratch = scratch();
    let directory = scratch.path();
    openssl(
        directory,
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=db -keyout key -out cert",
    )
    .await;
    let [cert, key] =
        ["cert", "key"].map(|it| format!("--ssl-{it}={}", directory.join(it).display()));
    let db = Db::private(
        flavor,
        &[
            &cert,
            &key,
            "--tls-version=TLSv1.2",
            "--ssl-cipher=AES256-SHA",
        ],
    )
    .await;

    let groups = r#"{"rootGroups": [{"name": "g", "hardConcurrencyLimit": 1, "maxQueued": 0,
        "maxExecutionTime": "100ms"}], "selectors": [{"group": "g"}]}"#;
    let proxy = db.proxy().groups(groups).start().await;
    proxy.logged("ssl_cipher").await;
    let error = proxy
        .connect(&db.app)
        .await
        .error("SELECT SLEEP(600)")
        .await;
    assert!(error.message.contains("max_execution_time"), "{error}");
    let error = refusal(&login(&db.app, true), &proxy).await;
    assert!(error.message.contains("ssl-mode=disabled"), "{error}");

    let checked = db
        .proxy()
        .backend_options("ssl-mode=required")
        .subcommand("check")
        .await;
    assert!(
        checked.stdout.contains("FAILED") && checked.stdout.contains("ssl_cipher"),
        "{checked:?}"
    );
    let proxy = db
        .proxy()
        .backend_options("ssl-mode=disabled")
        .start()
        .await;
    login(&db.app, true).at(&proxy).await;
}

on_each_server!(version_1_and_self_signed_certificates_are_checked_as_any_other);
on_mariadb!(a_server_without_ecdhe_is_used_plain_where_allowed_and_else_named_as_the_cause);
