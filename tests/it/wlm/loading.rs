//! Many rules, changed one by one.

use crate::support::*;

async fn each_change_is_in_force_when_answered_and_after_compaction(db: Db) {
    let proxy = db.proxy().config("log_level = 'debug'").start().await;
    let mut admin = proxy.connect(&db.admin).await;
    let mut app = proxy.connect(&db.app).await;
    let select = |n: u32| format!("SELECT 'mark {n}.'");
    for n in 1..=100 {
        let add =
            format!("wlm add_rule name=r{n} action=kill predicate='sql like \"%mark {n}.%\"'");
        admin.run(&add).await;
        assert!(
            app.error(&select(n))
                .await
                .message
                .ends_with(&format!("'r{n}'"))
        );
    }
    for (n, change) in [
        (1, "wlm delete_rule id=1"),
        (2, "wlm disable_rule id=2"),
        (100, "wlm update_rule id=100 action=log"),
    ] {
        admin.run(change).await;
        app.run(&select(n)).await;
    }

    proxy.logged("compacted the rules").await;
    for n in [1, 2, 100] {
        app.run(&select(n)).await;
    }
    for n in 3..100 {
        assert_eq!(app.error(&select(n)).await.code, 1317);
    }
    let stats = proxy.wlm("wlm list_rule_stat").await;
    assert_eq!(&stats.find("name", "r99").unwrap()["hits"], "2");
}

on_mariadb!(each_change_is_in_force_when_answered_and_after_compaction);
