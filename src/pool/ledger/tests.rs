use proptest::prelude::*;

use super::*;
use crate::backend::Secret;
use crate::pool::Vault;
use crate::wire::{Capabilities, Login, Plugin};

/// A connection is nothing, and a waiter is its number.
type Plain = Ledger<(), usize>;
type Session = (Arc<Passport>, Arc<SavedState>);

fn session(vault: &Vault, user: &str) -> Session {
    let account = vault.account(user.as_bytes());
    let credential = account.learn(None, Plugin::Native, Secret::Password(b"secret"));
    let (login, end) = (Login::placeholder(user), ([127, 0, 0, 1], 1).into());
    let passport = Passport {
        id: 1,
        profile: Login::parse(&login, Capabilities::all())
            .unwrap()
            .profile(45),
        account,
        credential: Ok(credential.unwrap()),
        ends: (end, end),
        is_encrypted: false,
        nonce: [0; 20],
    };
    let state = SavedState {
        wait_timeout: Duration::from_secs(600),
        ..SavedState::default()
    };
    (Arc::new(passport), Arc::new(state))
}

fn resume((passport, state): &Session) -> Purpose {
    Purpose::Resume(Arc::clone(passport), Arc::clone(state))
}

fn spare((passport, state): &Session, since: Instant) -> Spare<()> {
    Spare {
        connection: (),
        passport: Arc::clone(passport),
        state: Arc::clone(state),
        counters: Counters::default(),
        thread: std::thread::current().id(),
        since,
    }
}

/// It may have 100 connections, 95 of them for work.
fn leasing(leased: usize) -> (Plain, Instant, Session) {
    let now = Instant::now();
    let mut ledger = Plain::new(now);
    ledger.share(Some(100));
    (0..leased).for_each(|_| ledger.force());
    ledger.expect_back(0);
    (ledger, now, session(&Vault::default(), "ann"))
}

fn served(ledger: &mut Plain, now: Instant) -> Vec<usize> {
    std::iter::from_fn(|| Some(ledger.next_grant(now)?.0)).collect()
}

#[test]
fn a_login_and_a_kill_pass_the_resumes_that_wait_for_long_statements() {
    let (mut ledger, now, ann) = leasing(95);
    assert!(ledger.try_grant(now, &resume(&ann)).is_none());
    ledger.enqueue(now, resume(&ann), 1);
    ledger.enqueue(now, Purpose::Login, 2);
    ledger.enqueue(now, Purpose::Kill(ann.0, ann.1), 3);
    assert_eq!(served(&mut ledger, now), [2, 3]);
}

#[test]
fn a_flood_of_logins_does_not_starve_a_resume() {
    let (mut ledger, now, ann) = leasing(100);
    ledger.enqueue(now, resume(&ann), 0);
    (1..50).for_each(|it| ledger.enqueue(now, Purpose::Login, it));
    ledger.expect_back(20);
    let mut order = Vec::new();
    for _ in 0..6 {
        ledger.release(None);
        order.extend(served(&mut ledger, now));
    }
    assert_eq!(order, [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_resume_starves_from_its_arrival_however_many_logins_come_and_go() {
    let (mut ledger, start, ann) = leasing(95);
    let at = |seconds| start + Duration::from_secs(seconds);
    ledger.enqueue(at(60), resume(&ann), 0);
    assert_eq!(ledger.starved_for(at(60)), Duration::ZERO);
    assert!(ledger.try_grant(at(62), &Purpose::Login).is_some());
    assert_eq!(ledger.starved_for(at(63)), Duration::from_secs(3));
    assert_eq!(ledger.stuck_for(at(63)), Duration::from_secs(1));
}

#[test]
fn only_the_spares_past_the_bound_are_closed_until_the_rest_are_stale() {
    let (mut ledger, now, ann) = leasing(97);
    (0..10).for_each(|_| ledger.release(Some(spare(&ann, now))));
    let mut closed = |now| std::iter::from_fn(|| ledger.next_to_close(now, false)).count();
    assert_eq!([now, now, now + SPARE_TIME].map(&mut closed), [2, 0, 8]);
    assert_eq!(ledger.open(), 97, "they count until they are closed");
}

#[test]
fn a_spare_serves_only_its_account_and_as_it_is_only_if_it_is_clean() {
    let (vault, now) = (Vault::default(), Instant::now());
    let [ann, other_state, bob] = ["ann", "ann", "bob"].map(|it| session(&vault, it));
    let twin = (Arc::clone(&other_state.0), Arc::clone(&ann.1));
    let mut left = spare(&ann, now);
    let fits = |left: &Spare<()>| [&ann, &twin, &other_state, &bob].map(|it| left.fit(&resume(it)));
    use Fit::{AfterChangeOfUser as Changed, AsItIs};
    assert_eq!(fits(&left), [AsItIs, AsItIs, Changed, Fit::None]);
    left.counters.is_used = true;
    assert_eq!(fits(&left), [AsItIs, Changed, Changed, Fit::None]);
    assert_eq!(left.fit(&Purpose::Login), Fit::None);
}

#[derive(Clone, Debug)]
enum Step {
    Ask(usize),
    Release { leaves: bool },
    Round { yielding: usize },
    Closed,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..3_usize).prop_map(Step::Ask),
        3 => any::<bool>().prop_map(|leaves| Step::Release { leaves }),
        1 => (0..4_usize).prop_map(|yielding| Step::Round { yielding }),
        1 => Just(Step::Closed),
    ]
}

proptest! {
    #[test]
    fn the_bound_holds_each_line_is_served_in_order_and_nobody_is_forgotten(
        most in 1..14_usize,
        steps in prop::collection::vec(step(), 0..200),
    ) {
        let (vault, now) = (Vault::default(), Instant::now());
        let [ann, bob] = ["ann", "bob"].map(|it| session(&vault, it));
        let purposes = [Purpose::Login, resume(&ann), resume(&bob)];
        let mut ledger = Plain::new(now);
        ledger.share(Some(most));
        let mut lines = [VecDeque::new(), VecDeque::new()];
        let drain = [Step::Closed, Step::Release { leaves: true }].into_iter().cycle();
        let drain = drain.take(2 * (steps.len() + most));
        for (number, step) in steps.into_iter().chain(drain).enumerate() {
            match step {
                Step::Ask(which) => {
                    let purpose = purposes[which].clone();
                    let line = &mut lines[purpose.line()];
                    if ledger.try_grant(now, &purpose).is_some() {
                        prop_assert!(line.is_empty(), "it has jumped its line");
                        prop_assert!(which == 0 || ledger.leased() <= ledger.bounds().work);
                    } else {
                        line.push_back(number);
                        ledger.enqueue(now, purpose, number);
                    }
                }
                Step::Release { leaves } if ledger.leased() > 0 => {
                    ledger.release(leaves.then(|| spare(&ann, now)));
                }
                Step::Round { yielding } => {
                    while ledger.next_to_close(now, false).is_some() {}
                    ledger.expect_back(yielding);
                }
                Step::Closed if ledger.closing > 0 => ledger.note_closed(),
                Step::Release { .. } | Step::Closed => {}
            }
            for number in served(&mut ledger, now) {
                let line = lines.iter_mut().find(|it| it.front() == Some(&number));
                prop_assert!(line.and_then(VecDeque::pop_front).is_some(), "out of turn");
            }
            prop_assert!(ledger.open() <= most);
        }
        prop_assert_eq!((ledger.leased(), ledger.waiting()), (0, 0));
    }
}
