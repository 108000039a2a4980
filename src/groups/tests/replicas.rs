//! The replica keys, and pausing for a replica's lag.

use super::world::{World, ms, spec};
use crate::groups::{Claim, Context, ReadYourWrites, Spec, Tree};

impl World {
    fn lag(&mut self, millis: u64) -> String {
        self.step(|scheduler, now, out| scheduler.set_replica_lag(now, ms(millis), out))
    }

    fn without_replica(&mut self, groups: &[&str]) -> String {
        let groups = Vec::from_iter(groups.iter().map(|it| (*it).into()));
        self.step(|scheduler, now, out| scheduler.set_without_replica(now, groups, out))
    }
}

#[test]
fn each_replica_key_comes_from_the_nearest_group_that_sets_it() {
    let w = World::new(
        "r replicas=a,b max_replica_lag=2s replica_only=true; r.same; \
         r.own replicas=* read_your_writes=session replica_only=false; \
         r.off replicas=none replica_only=false; plain; bare replicas=a",
    );
    let policy = |group| w.route(group).replicas().cloned();
    let (same, own) = (policy("r.same").unwrap(), policy("r.own").unwrap());
    assert!(same.allows("b") && !same.allows("c") && same.is_only);
    assert!(own.allows("c") && !own.is_only);
    assert_eq!(
        (own.max_lag, own.read_your_writes),
        (ms(2000), ReadYourWrites::Session)
    );
    assert_eq!((policy("r.off"), policy("plain")), (None, None));
    let bare = policy("bare").unwrap();
    assert_eq!(
        (bare.max_lag, bare.read_your_writes),
        (ms(5000), ReadYourWrites::Account)
    );
}

#[test]
fn a_group_that_is_replica_only_must_have_a_replica() {
    for (groups, wanted) in [
        ("r replica_only=true; r.a replicas=a", "needs replicas"),
        (
            "r replicas=a replica_only=true; r.a replicas=none",
            "inherits replica_only",
        ),
    ] {
        let error = Tree::build(&spec(groups), &Context::default()).unwrap_err();
        assert!(error.to_string().contains(wanted), "{error}");
    }
}

#[test]
fn a_file_may_list_its_replicas() {
    let json = r#"{"rootGroups": [{"name": "r", "hardConcurrencyLimit": 1, "replicas": ["a", "b"],
        "replicaOnly": true}], "selectors": [{"group": "r"}]}"#;
    let spec = Spec::from_json(json.as_bytes(), &Context::default()).unwrap();
    let tree = Tree::build(&spec, &Context::default()).unwrap();
    assert_eq!(tree.named_replicas()["r"].to_string(), "a,b");
}

#[test]
fn a_lag_holds_back_the_group_and_those_below_it_until_it_has_passed() {
    let mut w =
        World::new("r pause_at_replica_lag=1s; r.${USER}; mild pause_at_replica_lag=5s; other");
    w.lag(1000);
    assert_eq!(w.send("r.${USER}@ann", "q1"), "q1");
    w.lag(1500);
    assert_eq!(w.send("r.${USER}@bo", "q2 q3"), "(q2) (q3)");
    assert_eq!([w.send("mild", "q4"), w.send("other", "q5")], ["q4", "q5"]);
    assert_eq!(
        w.waits_for("q2"),
        "group 'r' is paused while a replica lags by 1.5s (pause_at_replica_lag=1s)"
    );
    assert_eq!([w.end("q1"), w.pass(10_000), w.lag(1200)], ["", "", ""]);
    assert_eq!(w.lag(900), "q2 q3");
}

#[test]
fn a_new_limit_meets_the_lag_at_once_and_a_lifted_one_frees_its_waiters() {
    let mut w = World::new("r; ${USER} pause_at_replica_lag=1s");
    w.lag(2000);
    assert_eq!(w.send("${USER}@new", "q0"), "(q0)");
    w.set("r pause_at_replica_lag=1s");
    assert_eq!(w.send("r", "q1"), "(q1)");
    assert_eq!(w.set("r pause_at_replica_lag=null"), "q1");
}

#[test]
fn a_lag_holds_no_session_that_others_may_wait_for() {
    let mut w = World::new("r pause_at_replica_lag=1s");
    w.lag(2000);
    let route = w.route("r");
    assert_eq!(w.send_as(&route, "short", Claim::ShortOfHolder), "short");
    assert_eq!(w.send_as(&route, "awaited", Claim::Awaited), "awaited");
    assert_eq!(w.send_as(&route, "long", Claim::Holder), "(long)");
    assert_eq!(w.group("r").counters.overdrafts, [1, 1, 0]);
}

#[test]
fn a_group_without_a_replica_starts_only_what_is_under_way_and_within_its_limits() {
    let mut w = World::new("r replicas=* replica_only=true hard_concurrency_limit=1; r.${USER}");
    w.without_replica(&["r.${USER}"]);
    let route = w.route("r.${USER}@ann");
    assert_eq!(w.send_as(&route, "new", Claim::None), "(new)");
    assert_eq!(
        w.waits_for("new"),
        "group 'r.ann' has no fresh replica (replica_only)"
    );
    assert_eq!(w.send_as(&route, "t1 t2", Claim::OnReplica), "t1 (t2)");
    assert_eq!([w.end("t1"), w.end("t2")], ["t2", ""]);
    assert_eq!(w.without_replica(&[]), "new");
    assert_eq!(w.group("r").counters.overdrafts, [0, 0, 0]);
}
