//! Which legs are encrypted, and with which certificates.

use mysql_async::SslOpts;

use super::*;

async fn the_server_leg_follows_the_client_unless_told_otherwise(db: Db) {
    for (options, always) in [
        ("", None),
        ("ssl-mode=disabled", Some(false)),
        ("ssl-mode=preferred", Some(true)),
    ] {
        let proxy = db.proxy().backend_options(options).start().await;
        for tls in [false, true] {
            let mut raw = login(&db.app, tls).at(&proxy).await;
            assert_eq!(
                server_leg_is_encrypted(&mut raw).await,
                always.unwrap_or(tls),
                "{options}"
            );
        }
    }
}

async fn an_account_that_requires_ssl_still_refuses_a_plain_client(db: Db) {
    let proxy = db.proxy().start().await;
    let user = db.user_as("careful", "BY '{}' REQUIRE SSL").await;
    assert_eq!(
        refusal(&login(&user, false), &proxy).await.code,
        ACCESS_DENIED
    );
    login(&user, true).at(&proxy).await;
}

async fn the_proxy_can_require_tls_whatever_the_client_claims(db: Db) {
    let proxy = db.proxy().config("tls.require = true").start().await;
    let error = refusal(&login(&db.app, false), &proxy).await;
    assert!(error.message.contains("tls.require"), "{error}");
    login(&db.app, true).at(&proxy).await;

    // A whole plain response with the TLS bit set: the bit alone must not count.
    let mut raw = Raw::dial(proxy.address).await.unwrap();
    let claims = login(&db.app, true).capabilities.bits().to_le_bytes();
    raw.send(&[&claims[..], &[0; 28], db.app.name.as_bytes(), &[0; 4]].concat())
        .await;
    raw.shut_down().await;
    let received = raw.until_closed().await;
    assert!(received.iter().all(Packet::is_error), "{received:?}");
}

async fn a_client_hello_may_arrive_with_the_tls_request(db: Db) {
    let proxy = db.proxy().start().await;
    let mut raw = Login {
        eager_tls: true,
        ..login(&db.app, true)
    }
    .at(&proxy)
    .await;
    assert_eq!(current_user(&mut raw).await, db.app.name);
}

async fn a_verifying_client_accepts_a_configured_certificate_and_no_other(db: Db) {
    let certificates = Certificates::generate();
    let trusting = SslOpts::default().with_root_certs(vec![certificates.ca.clone().into()]);
    let configured = db.proxy().presenting(&certificates).start().await;
    Conn::new(configured.opts(&db.app).ssl_opts(trusting.clone()))
        .await
        .unwrap();
    let mut cli = configured.cli(db.flavor, &db.app);
    cli.arg("--ssl-ca")
        .arg(&certificates.ca)
        .arg(match db.flavor {
            Flavor::MariaDb => "--ssl-verify-server-cert",
            Flavor::MySql => "--ssl-mode=VERIFY_IDENTITY",
        });
    run(cli.args(["-e", "DO 1"])).await.success();

    let self_signed = db.proxy().start().await;
    let error = Conn::new(self_signed.opts(&db.app).ssl_opts(trusting))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");
}

async fn the_self_signed_certificate_outlives_a_restart_so_that_clients_can_pin_it(db: Db) {
    let certificate =
        async |proxy: &Proxy| login(&db.app, true).at(proxy).await.certificate.unwrap();
    let mut proxy = db.proxy().start().await;
    let first = certificate(&proxy).await;
    proxy.restart().await;
    assert_eq!(certificate(&proxy).await, first);
    assert_ne!(certificate(&db.proxy().start().await).await, first);
}

async fn the_servers_certificate_is_checked_against_ssl_ca(db: Db) {
    let trusting = |certificates: &Certificates| {
        let options = format!(
            "ssl-mode=verify-identity&ssl-ca={}",
            certificates.ca.display()
        );
        db.proxy().backend_options(&options).start()
    };
    let proxy = trusting(&db.server.certificates).await;
    assert!(server_leg_is_encrypted(&mut proxy.raw(&db.app).await).await);

    let stranger = Certificates::generate();
    let proxy = trusting(&stranger).await;
    let error = refusal(&login(&db.app, false), &proxy).await;
    assert!(error.message.starts_with("wlm:"), "{error}");
    proxy.logged("certificate").await;
}

async fn before_a_server_without_tls_the_proxy_offers_it_only_with_a_certificate(flavor: Flavor) {
    let db = Db::private(flavor, &["--skip-ssl"]).await;
    let proxy = db.proxy().start().await;
    assert!(
        !proxy
            .raw(&db.app)
            .await
            .greeting
            .offers()
            .contains(Caps::CLIENT_SSL)
    );

    let certificates = Certificates::generate();
    let proxy = db.proxy().presenting(&certificates).start().await;
    assert!(!server_leg_is_encrypted(&mut login(&db.app, true).at(&proxy).await).await);

    let proxy = db
        .proxy()
        .backend_options("ssl-mode=required")
        .start()
        .await;
    let error = refusal(&login(&db.app, false), &proxy).await;
    assert!(error.message.starts_with("wlm:"), "{error}");
}

on_each_server!(
    the_server_leg_follows_the_client_unless_told_otherwise,
    an_account_that_requires_ssl_still_refuses_a_plain_client,
    the_proxy_can_require_tls_whatever_the_client_claims,
    a_client_hello_may_arrive_with_the_tls_request,
    a_verifying_client_accepts_a_configured_certificate_and_no_other,
    the_servers_certificate_is_checked_against_ssl_ca,
);
on_mariadb!(
    the_self_signed_certificate_outlives_a_restart_so_that_clients_can_pin_it,
    before_a_server_without_tls_the_proxy_offers_it_only_with_a_certificate,
);
