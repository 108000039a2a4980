//! Ends, from outside, sessions that would otherwise wait for ever on a server that does not answer.
//!
//! A long statement and a frozen server look alike on one connection, so no session can tell by a
//! timer of its own. The control connections can: they ask all the time, and briefly.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::MissedTickBehavior;

use super::seat::State;
use super::{Admission, Gate, Stopped};

const PERIOD: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub enum Severance {
    /// The server has sent nothing to anybody for this long.
    Silence(Duration),
    /// The cancel of this read was not acknowledged, so neither it nor the session can end well.
    CancelLost(Stopped),
}

impl State {
    /// Says whether the session was listening.
    pub fn sever(&mut self, why: Severance) -> bool {
        self.severer.take().is_some_and(|it| it.send(why).is_ok())
    }
}

impl Gate {
    /// Fires once. Ask again to hear of a later severance.
    pub fn severance(&self) -> oneshot::Receiver<Severance> {
        let (severer, severance) = oneshot::channel();
        self.seat.state.lock().severer = Some(severer);
        severance
    }

    /// Whether any of the reply to the last statement has come.
    pub fn is_answered(&self) -> bool {
        self.seat.bytes.load(Relaxed) > 0
    }
}

impl Admission {
    /// Silence is counted in ticks, so that a pause of the proxy itself is not held against the server.
    pub(super) async fn mind_silence(&self) {
        let mut ticks = tokio::time::interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut last_asked, mut silence) = (None, Duration::ZERO);
        loop {
            ticks.tick().await;
            let asked = self.backend.unanswered_since();
            let unheard = self.unheard.swap(asked.is_some(), Relaxed);
            silence = match unheard && asked == last_asked {
                true => silence + PERIOD,
                false => Duration::ZERO,
            };
            last_asked = asked;
            let limit = self.server_silence;
            if silence < limit {
                continue;
            }
            let seats = self.seats.iter();
            let severed = seats.filter(|seat| seat.state.lock().sever(Severance::Silence(limit)));
            if let sessions @ 1.. = severed.count() {
                tracing::warn!(
                    sessions,
                    ?limit,
                    "the server answers nobody; closing sessions"
                );
            }
        }
    }

    /// A session has had a reply, so the server lives, whatever the control connections find.
    pub(super) fn note_heard(&self) {
        if self.unheard.load(Relaxed) {
            self.unheard.store(false, Relaxed);
        }
    }
}
