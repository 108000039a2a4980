//! A client's KILL of an id that is the proxy's. It is sent as the killer, to the victim's server and
//! thread, so that the server judges who may kill whom.

use std::sync::Arc;
use std::time::Instant;

use super::arrival::connect;
use super::mover::Mover;
use super::wait::{Halt, Wait};
use crate::admission::{KillPlace, KillTarget, Refusal};
use crate::backend::ErrorReply;
use crate::pool::{Lease, ResumeError, Resumed, ServerPool};

/// It must live until the server has answered.
pub struct Kill {
    /// What to send in the place of the client's statement.
    pub sql: String,
    target: KillTarget,
    query_only: bool,
    /// A connection of the victim's account, which takes the KILL for a victim that is parked.
    stand_in: Option<Resumed>,
}

impl Kill {
    /// `None` if no session has this id, which then is the primary's to judge.
    pub(super) async fn aim(
        mover: &mut Mover<'_>,
        wait: &Wait<'_>,
        id: u64,
        query_only: bool,
    ) -> Result<Option<Self>, Halt> {
        let shared = mover.shared;
        let verb = if query_only {
            "KILL QUERY"
        } else {
            "KILL CONNECTION"
        };
        // A target cannot be parked, and its connection may be the only one to be had.
        let is_on_replica = |it: KillTarget| matches!(&it.place, KillPlace::Thread(victim) if victim.pool.replica.is_some());
        if mover.pool().is_none() && !shared.admission.kill_target(id).is_some_and(is_on_replica) {
            mover.go_to_primary(wait, true).await?;
        }
        let Some(target) = shared.admission.kill_target(id) else {
            return mover.go_to_primary(wait, true).await.map(|()| None);
        };
        let (sql, stand_in) = match &target.place {
            KillPlace::Thread(victim) => {
                go_to(mover, &victim.pool, wait).await?;
                (format!("{verb} {}", victim.thread.id), None)
            }
            KillPlace::Parked(passport, state) => {
                mover.go_to_primary(wait, true).await?;
                let own = mover.movable.passport.credential.as_ref();
                // Anybody may kill the sessions of their own account.
                if own.is_ok_and(|own| {
                    passport
                        .credential
                        .as_ref()
                        .is_ok_and(|it| Arc::ptr_eq(own, it))
                }) && mover.movable.passport.ends.0.ip() == passport.ends.0.ip()
                {
                    ("DO 0".into(), None)
                } else {
                    let connecting = connect(
                        &shared.pools.primary,
                        (passport, state),
                        true,
                        mover.settings,
                    );
                    let client = &mut mover.connections.client;
                    // Killers that each hold one connection could wait for each other.
                    let wait = Wait {
                        since: Instant::now(),
                        limit: wait.limit.min(mover.settings.limits.cancel_wait),
                        ..*wait
                    };
                    let what =
                        "a second server connection, which the KILL of a parked session needs";
                    let stand_in = wait
                        .until(client, what, None, connecting)
                        .await?
                        .map_err(unreachable)?;
                    (
                        format!("{verb} {}", stand_in.connection.thread().id),
                        Some(stand_in),
                    )
                }
            }
        };
        Ok(Some(Self {
            sql,
            target,
            query_only,
            stand_in,
        }))
    }

    /// The server has answered.
    pub fn conclude(self, is_allowed: bool) {
        if is_allowed && !self.query_only {
            self.target.close();
        }
        if let Some(mut stand_in) = self.stand_in {
            tokio::spawn(async move {
                Lease::quit(&mut stand_in.connection).await;
                drop(stand_in);
            });
        }
    }
}

async fn go_to(mover: &mut Mover<'_>, pool: &Arc<ServerPool>, wait: &Wait<'_>) -> Result<(), Halt> {
    if pool.replica.is_none() {
        return mover.go_to_primary(wait, true).await;
    }
    if mover.leave_for(pool, "its victim's replica", wait).await? {
        let refusal = |error: ResumeError| {
            Refusal::NotOnReplica(format!("replica '{}': {error}", pool.name).into())
        };
        mover
            .resume_on(pool, wait, true, None)
            .await?
            .map_err(refusal)?;
    }
    Ok(())
}

fn unreachable(error: ResumeError) -> Halt {
    Halt::Failed(ErrorReply {
        code: opensrv_mysql::ErrorKind::ER_KILL_DENIED_ERROR as u16,
        state: "HY000".into(),
        message: format!(
            "wlm: not run: that session is parked, and the server cannot be asked who may kill it: {error}"
        ),
    })
}
