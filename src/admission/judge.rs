//! Puts a packet's statements before the selectors and the rules, before any of them may wait.

use std::time::Instant;

use jiff::Timestamp;

use super::part::{Part, Text};
use super::{Ask, Gate, Policy, Refusal};
use crate::rules::Stage;
use crate::sql::Class;
use crate::telemetry;
use crate::workload::Progress;

impl Gate {
    /// One refusal refuses the whole packet.
    pub(super) fn judge(
        &mut self,
        now: Instant,
        ask: &Ask<'_>,
        parts: &mut Vec<Part>,
    ) -> Result<(), Box<Refusal>> {
        let (journal, client) = (&self.admission.journal, ask.client);
        let policy = self.admission.policy.load();
        let Policy {
            rules,
            tree,
            paused,
            ..
        } = &**policy;
        for subject in ask.subjects {
            let class = subject.pattern.shape().class;
            journal.telemetry.statement(match class {
                Class::Control => telemetry::Class::Control,
                Class::Trivial => telemetry::Class::Trivial,
                Class::Work => telemetry::Class::Work,
            });
            if class == Class::Control {
                continue;
            }
            let text = Text::of(subject, ask.priority);
            let Some(mut part) =
                Part::select(text, subject.ordinal, client, tree, &mut self.routes)
            else {
                if *paused {
                    continue;
                }
                journal.refused(&Refusal::NoSelector, client, &subject.pattern, None);
                return Err(Box::new(Refusal::NoSelector));
            };
            let facts = part.text.facts(client, Progress::default());
            let verdict = rules.judge(
                Stage::BeforeQueueing,
                &facts,
                &part.route,
                Timestamp::now,
                &mut self.rules,
                &mut part.fired,
            );
            if !verdict.fired.is_empty() {
                journal.fired(now, &verdict, client, &part, *paused);
                if !paused && let Err(refusal) = part.heed(verdict, client, tree) {
                    journal.refused(&refusal, client, &subject.pattern, Some(&part.route));
                    return Err(refusal);
                }
            }
            parts.push(part);
        }
        if tree.has_protection() && !paused {
            self.admission
                .protection
                .receive(now, parts, ask, &self.streak, tree);
        }
        Ok(())
    }
}
