//! The clients that lately sent one pattern, for trying a rule on past traffic.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Client;
use super::ledger::{Minute, add_days, allocated};

const MOST: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Senders {
    list: Vec<Sender>,
    /// What the clients take, as if no other pattern shared them.
    #[serde(skip)]
    client_bytes: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct Sender {
    client: Arc<Client>,
    /// Today's statements, then yesterday's.
    sent: [u64; 2],
    last: Minute,
}

impl Senders {
    pub fn record(&mut self, now: Minute, client: &Arc<Client>) {
        // Equal `Arc`s of an `Eq` type are found by address, without reading the strings.
        match self.list.iter_mut().find(|it| it.client == *client) {
            Some(sender) => {
                sender.sent[0] = sender.sent[0].saturating_add(1);
                sender.last = now;
            }
            None => self.add(now, client),
        }
    }

    #[cold]
    fn add(&mut self, now: Minute, client: &Arc<Client>) {
        if self.list.len() >= MOST {
            // A user with many hosts gives way first, so that it does not hide the other users.
            let hosts = |user: &str| self.list.iter().filter(|it| it.client.user == user).count();
            let ranks = self.list.iter().enumerate().map(|(index, it)| {
                let is_alone = hosts(&it.client.user) == 1;
                (is_alone, it.last, it.sent[0], index)
            });
            if let Some((.., index)) = ranks.min() {
                self.client_bytes -= bytes_of(&self.list.swap_remove(index).client);
            }
        }
        self.list.reserve_exact(1);
        self.client_bytes += bytes_of(client);
        self.list.push(Sender {
            client: Arc::clone(client),
            sent: [1, 0],
            last: now,
        });
    }

    /// Both must stand at the same day. The latest clients stay.
    pub fn absorb(&mut self, other: Self) {
        for sender in other.list {
            match self.list.iter_mut().find(|it| it.client == sender.client) {
                Some(own) => {
                    (own.sent, own.last) =
                        (add_days(own.sent, sender.sent), own.last.max(sender.last))
                }
                None => self.list.push(sender),
            }
        }
        self.list.sort_by_key(|it| std::cmp::Reverse(it.last));
        self.list.truncate(MOST);
        self.measure();
    }

    pub fn turn_day(&mut self) {
        self.list.retain_mut(|sender| {
            sender.sent = [0, sender.sent[0]];
            sender.sent[1] > 0
        });
        self.measure();
    }

    pub fn measure(&mut self) {
        self.client_bytes = self.list.iter().map(|it| bytes_of(&it.client)).sum();
    }

    pub fn counts(&self) -> Vec<(Arc<Client>, u64)> {
        let count = |it: &Sender| {
            (
                Arc::clone(&it.client),
                it.sent[0].saturating_add(it.sent[1]),
            )
        };
        self.list.iter().map(count).collect()
    }

    pub fn heap_bytes(&self) -> usize {
        allocated(self.list.capacity() * size_of::<Sender>()) + self.client_bytes
    }
}

fn bytes_of(client: &Client) -> usize {
    let lists = [&client.user_groups, &client.tags];
    let names = [&client.user, &client.original_user, &client.source];
    let strings = names.into_iter().chain(lists.into_iter().flatten());
    let blocks = strings
        .map(String::capacity)
        .chain(lists.map(|list| list.capacity() * size_of::<String>()))
        .chain([size_of::<([usize; 2], Client)>()]);
    blocks.map(allocated).sum()
}
