//! `wlm-proxy delete-rule`: the way out when a stored rule keeps the proxy from starting.

use std::io::{self, Write};

use anyhow::{Context, ensure};

use crate::config::Flags;
use crate::store::Store;
use crate::telemetry::{Event, EventKind};
use crate::wlm::format_add_rule;

#[derive(clap::Args)]
pub struct DeleteRule {
    /// The ids that `wlm-proxy check`, or the failed start, gave
    #[arg(required = true, value_name = "ID")]
    ids: Vec<u64>,
}

impl DeleteRule {
    /// Prints the statements that would add the rules again.
    pub fn run(mut self, flags: &Flags) -> anyhow::Result<()> {
        let settings = flags.load()?;
        let path = Store::path_in(&settings.data_dir);
        ensure!(path.exists(), "there is no store at {}", path.display());
        let store = Store::open(&settings.data_dir)
            .context("delete-rule is for a stopped proxy; a running one takes 'wlm delete_rule'")?;
        let mut saved = store.load()?;
        self.ids.sort_unstable();
        self.ids.dedup();
        let rules = self.ids.iter().map(|id| {
            let rule = saved.rules.get(*id).cloned();
            rule.with_context(|| format!("rule {id} does not exist; nothing was deleted"))
        });
        for rule in rules.collect::<anyhow::Result<Vec<_>>>()? {
            let undo = format_add_rule(&rule, &settings.time_zone);
            writeln!(io::stdout(), "{undo};")?;
            let event = Event {
                user: Some("console".into()),
                rule: Some(rule.name.as_str().into()),
                undo: Some(undo),
                ..Event::new(EventKind::Changed, format!("delete rule {}", rule.id))
            };
            let before = saved.clone();
            saved.rules.remove(rule.id);
            store.commit(&before, &saved, &event)?;
        }
        Ok(())
    }
}
