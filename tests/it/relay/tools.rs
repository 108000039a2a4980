//! The servers' own tools, directly and through the proxy.

use super::*;

const SHOP: &str = r#"
    CREATE TABLE items (
        id INT PRIMARY KEY AUTO_INCREMENT, name VARCHAR(40), legacy VARCHAR(9) CHARACTER SET latin1,
        price DECIMAL(9, 2), weight DOUBLE, added DATETIME(6), flags BIT(8), picture LONGBLOB, extra JSON
    );
    INSERT INTO items VALUES
        (1, 'it''s; \\ "q" \r\n 日本 🦀', 'é', -1.5, 1e-300, '2027-01-31 18:00:00.123456', 255, x'00FFFE275C', '{"a": [1]}'),
        (2, '', NULL, NULL, NULL, NULL, NULL, REPEAT(x'FE00', 300000), NULL);
    CREATE TABLE log (id INT, note TEXT);
    INSERT INTO log
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 900)
        SELECT i, REPEAT('wlm pause; ', i % 20) FROM n;
    CREATE VIEW priced AS SELECT id, price FROM items WHERE price IS NOT NULL;
    CREATE TRIGGER noted AFTER INSERT ON items FOR EACH ROW BEGIN INSERT INTO log VALUES (NEW.id, ';'); END;
    CREATE PROCEDURE both_tables() BEGIN SELECT * FROM items; SELECT * FROM log; END;
    CREATE FUNCTION doubled(a INT) RETURNS INT DETERMINISTIC RETURN a * 2
"#;

async fn dump(db: &Db, endpoint: &Endpoint, locking: &str) -> Vec<u8> {
    let dir = scratch();
    let file = dir.path().join("dump.sql");
    let mut command = endpoint.tool(db.flavor, "dump", &db.server.dba());
    command.args([
        locking,
        "--routines",
        "--skip-dump-date",
        "--no-tablespaces",
    ]);
    if db.flavor == Flavor::MySql {
        command.arg("--set-gtid-purged=OFF");
    }
    run(command.arg("--result-file").arg(&file).arg(&db.name))
        .await
        .success();
    std::fs::read(file).unwrap()
}

async fn a_dump_through_the_proxy_equals_a_direct_one_and_restores_through_it(db: Db) {
    db.run(SHOP).await;
    let proxy = one_slot(&db, 10).start().await;
    let direct = dump(&db, &db.direct(), "--lock-tables").await;
    assert!(direct.len() > 900_000);
    for locking in ["--lock-tables", "--single-transaction"] {
        assert!(
            dump(&db, &proxy, locking).await == direct,
            "the dumps differ with {locking}"
        );
    }

    // A restore respells some definitions, so it is compared with a direct restore.
    let restored = async |endpoint: &Endpoint| {
        db.run(&format!(
            "DROP DATABASE {0}; CREATE DATABASE {0}; USE {0}",
            db.name
        ))
        .await;
        run_with_input(&mut endpoint.cli(db.flavor, &db.server.dba()), &direct)
            .await
            .success();
        assert_eq!(db.value("SELECT doubled(COUNT(*)) FROM log").await, "1800");
        dump(&db, &db.direct(), "--lock-tables").await
    };
    assert!(
        restored(&proxy).await == restored(&db.direct()).await,
        "the restores differ"
    );
}

async fn both_clis_print_the_same_as_without_the_proxy(db: Db) {
    db.run(SHOP).await;
    let proxy = db.proxy().start().await;
    let script = format!(
        "use information_schema\nSELECT DATABASE();\nuse {}\nCALL both_tables();\n\
         SELECT * FROM missing;\nSELECT 1 / 0;\nSHOW TABLES;\n",
        db.name
    );
    for flavor in Flavor::installed() {
        let printed = async |endpoint: &Endpoint| {
            let mut cli = endpoint.cli(flavor, &db.app);
            let output = run_with_input(cli.args(["--force", "--show-warnings"]), &script).await;
            (output.stdout, output.stderr)
        };
        let direct = printed(&db.direct()).await;
        assert!(
            direct.0.contains("priced") && direct.1.contains("1146"),
            "{}",
            direct.1
        );
        assert!(
            printed(&proxy).await == direct,
            "{flavor:?} prints something else"
        );
    }
}

on_each_server!(
    a_dump_through_the_proxy_equals_a_direct_one_and_restores_through_it,
    both_clis_print_the_same_as_without_the_proxy,
);
