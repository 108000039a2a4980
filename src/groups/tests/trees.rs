//! Random trees, with their limits in a form that a model can follow.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;

use super::world::pairs;
use crate::groups::*;

/// Those named `x` come and go, which also turns leaves into parents and back.
pub const PATHS: [&str; 11] = [
    "r",
    "r.a",
    "r.a.x",
    "r.a.x.x",
    "r.b",
    "r.b.p",
    "r.b.q",
    "r.${USER}",
    "r.${USER}.p",
    "r.${USER}.x",
    "x",
];

#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub hard: Option<u64>,
    pub queue: Option<u64>,
    pub memory: Option<u64>,
    /// Soft and hard in ms, with a period of one second.
    pub cpu: Option<(u64, u64)>,
    pub rate: Option<u64>,
}

pub fn random_tree(random: &mut Rng, limits: &mut HashMap<String, Limits>) -> Arc<Tree> {
    let mut spec = Spec::default();
    let mut policies = HashMap::new();
    for path in PATHS {
        let parent = path
            .rsplit_once('.')
            .map(|(parent, _)| policies.get(parent).copied());
        let comes_and_goes = path.ends_with('x');
        if parent == Some(None) || (comes_and_goes && random.bool()) {
            continue;
        }
        let policy = match parent.flatten() {
            Some("query_priority") => "query_priority",
            _ => [
                "fair",
                "weighted_fair",
                "weighted",
                "query_priority",
                "null",
            ][random.usize(..5)],
        };
        policies.insert(path, policy);
        let mut maybe = |one_in, range: std::ops::Range<u64>| {
            (random.u8(..one_in) == 0).then(|| random.u64(range))
        };
        // A removed group's debts are forgotten at a moment that the model does not know.
        let own = Limits {
            hard: maybe(2, 1..7).or(maybe(12, 0..1)),
            queue: maybe(3, 0..12),
            memory: maybe(4, 5..30),
            cpu: maybe(4, 1..3)
                .map(|s| (maybe(1, 0..s * 1000 + 1).unwrap(), s * 1000))
                .filter(|_| !comes_and_goes),
            rate: maybe(5, 0..4)
                .map(|index| [2, 5, 10, 20][index as usize])
                .filter(|_| !comes_and_goes),
        };
        let keys = [
            ("hard", own.hard, ""),
            ("soft", maybe(2, 0..own.hard.unwrap_or(4) + 1), ""),
            (
                "weight",
                maybe(2, 1..5).filter(|_| {
                    parent
                        .flatten()
                        .is_some_and(|it| it.starts_with("weighted"))
                }),
                "",
            ),
            ("queue", own.queue, ""),
            ("max_queued_time", maybe(3, 100..5000), "ms"),
            ("soft_memory_limit", own.memory, "B"),
            ("soft_cpu_limit", own.cpu.map(|(soft, _)| soft), "ms"),
            ("hard_cpu_limit", own.cpu.map(|(_, hard)| hard), "ms"),
            ("max_starts_per_second", own.rate, ""),
        ];
        let keys: String = keys
            .iter()
            .filter_map(|(key, value, unit)| Some(format!(" {key}={}{unit}", (*value)?)))
            .collect();
        spec.add_group(
            path,
            &pairs(&format!("policy={policy} cpu_quota_period=1s{keys}")),
        )
        .unwrap();
        limits.insert(path.into(), own);
    }
    Arc::new(Tree::build(&spec, &Context::default()).unwrap())
}
