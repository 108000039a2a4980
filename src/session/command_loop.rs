//! A session from its login to its end: waits for one command at a time, or for a cause to close.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use opensrv_mysql::ErrorKind;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tracing::Span;

use super::budget::Share;
use super::connections::Connections;
use super::dispatch::dispatch;
use super::idle_close::{close_idle, time_out};
use super::login::{self, Applicant, LoggedIn};
use super::processor::{CommandProcessor, has_init_connect};
use super::relay::cancel_lost;
use super::request::{Request, RequestReader, SizeLimits};
use super::shared::Shared;
use super::sharing::Movable;
use crate::admission::{Clearance, Refusal, SessionHandle, SessionThread};
use crate::net::{Fault, Party};
use crate::pool::{Counters, Lease, Order};
use crate::telemetry::session_span;

struct Session {
    processor: CommandProcessor,
    requests: RequestReader,
    /// Its place among the connections.
    _place: Share,
}

/// What ends a session's wait for its next command.
enum Wakening {
    Client(Result<(), Fault>),
    Server(Result<(), Fault>),
    Rule(Box<Refusal>),
    Pool(Order),
    /// A parked session's `wait_timeout`.
    IdleLimit(Duration),
    Shutdown,
}

/// Serves one connection to its end. Every rare path is boxed, so that its state is not part of
/// each idle session.
pub async fn serve(shared: Arc<Shared>, socket: TcpStream, peer: SocketAddr) {
    shared.telemetry.session_opened();
    let mut applicant = Applicant {
        id: 0,
        user: String::new(),
        address: peer.ip(),
    };
    let fault = match Box::pin(Session::open(&shared, socket, peer, &mut applicant)).await {
        Ok(Some(mut session)) => session.run_until_cut_off().await.err().inspect(|fault| {
            let client = &session.processor.state.client;
            log_end(
                session_span(applicant.id, &client.user, client.address),
                fault,
            );
        }),
        opened => opened.err().inspect(|fault| {
            log_end(
                session_span(applicant.id, &applicant.user, applicant.address),
                fault,
            );
        }),
    };
    shared
        .telemetry
        .session_closed(fault.map(|fault| fault.party));
}

fn log_end(session: Span, fault: &Fault) {
    session.in_scope(|| match fault.party {
        Party::Client => tracing::debug!(%fault, "session ended"),
        Party::Server | Party::Proxy => tracing::info!(%fault, "session ended"),
    });
}

impl Session {
    /// `None` if the server turned the client away.
    async fn open(
        shared: &Arc<Shared>,
        socket: TcpStream,
        peer: SocketAddr,
        applicant: &mut Applicant,
    ) -> Result<Option<Box<Self>>, Fault> {
        let Some(LoggedIn {
            settings,
            mut connections,
            state,
            passport,
            place,
        }) = login::open(shared, socket, peer, applicant).await?
        else {
            return Ok(None);
        };
        let (admission, client) = (Arc::clone(&shared.admission), Arc::clone(&state.client));
        let thread = SessionThread {
            pool: Arc::clone(&shared.pools.primary),
            thread: connections.server.thread(),
        };
        let admission = SessionHandle::register(admission, applicant.id, thread, client).await;
        let mut movable = None;
        if let (Some(passport), Some(lease)) = (passport, &mut connections.lease) {
            let counters = Counters::begin(&mut connections.server, has_init_connect(shared));
            let counters = timeout(settings.limits.login_time, counters)
                .await
                .map_err(Party::Server.blame())??;
            lease.hold(&passport).await;
            movable = Some(Movable::new(
                passport,
                admission.link(),
                counters,
                &shared.pools,
            ));
        }
        Ok(Some(Box::new(Self {
            processor: CommandProcessor::new(
                shared,
                settings,
                connections,
                state,
                admission,
                movable,
            ),
            requests: RequestReader::default(),
            _place: place,
        })))
    }

    /// When the server answers nobody there is no error packet: it would tell the client that its
    /// statement has failed, while a lost connection tells it the truth, that nobody knows.
    async fn run_until_cut_off(&mut self) -> Result<(), Fault> {
        let mut cut_off = self.processor.admission.cut_off();
        let mut run = pin!(self.run());
        poll_fn(|cx| match Pin::new(&mut cut_off).poll(cx) {
            Poll::Ready(fault) => Poll::Ready(Err(fault)),
            Poll::Pending => run.as_mut().poll(cx),
        })
        .await
    }

    async fn run(&mut self) -> Result<(), Fault> {
        while let Some(mut request) = self.next_request().await? {
            if self.processor.admission.clearance() != Clearance::Clear {
                Box::pin(self.outwait_cancel()).await?;
            }
            if dispatch(&mut self.processor, &mut request)
                .await?
                .is_break()
            {
                break;
            }
        }
        Box::pin(self.processor.connections.quit_server()).await;
        Ok(())
    }

    /// `None` when the proxy is shutting down and the session has nothing open, or a rule has closed it.
    async fn next_request(&mut self) -> Result<Option<Request>, Fault> {
        // However long it has waited for an answer of the proxy's, it has not been idle.
        if self.processor.connections.lease.is_none() {
            self.processor.state.last_exchange = Instant::now();
        }
        if self.processor.end_command() {
            Box::pin(self.processor.obey(Order::Park)).await?;
        }
        loop {
            match poll_fn(|cx| self.poll_wakening(cx)).await {
                Wakening::Client(filled) => break filled?,
                other => {
                    if Box::pin(self.attend(other)).await?.is_break() {
                        return Ok(None);
                    }
                }
            }
        }
        let CommandProcessor {
            shared,
            settings,
            connections,
            state,
            admission,
            ..
        } = &mut self.processor;
        let client = &mut connections.client;
        if let Some(request) = self.requests.take_small(client) {
            return Ok(Some(request));
        }
        // A packet that comes in pieces is no ping, and may take long.
        admission.begin_command();
        let limits = SizeLimits {
            shared,
            statement_bytes: settings.limits.statement_bytes,
            packet_at_login: state.server.as_ref().map(|facts| facts.max_allowed_packet),
        };
        Box::pin(limits.read(client)).await.map(Some)
    }

    #[inline]
    fn poll_wakening(&mut self, cx: &mut Context) -> Poll<Wakening> {
        let CommandProcessor {
            connections,
            state,
            admission,
            movable,
            ..
        } = &mut self.processor;
        let Connections {
            client,
            server,
            lease,
        } = connections;
        if admission.is_closing() && !state.has_work_open() {
            return Poll::Ready(Wakening::Shutdown);
        }
        if !client.pending().is_empty() {
            return Poll::Ready(Wakening::Client(Ok(())));
        }
        if let Poll::Ready(filled) = client.poll_fill(cx) {
            return Poll::Ready(Wakening::Client(filled));
        }
        if let Some(reason) = admission.order_to_close() {
            return Poll::Ready(Wakening::Rule(reason));
        }
        match (lease, movable) {
            (None, Some(movable)) => movable
                .poll_idle_limit(cx, state.last_exchange)
                .map(Wakening::IdleLimit),
            (lease, _) => match server.stream.poll_fill(cx) {
                Poll::Ready(filled) => Poll::Ready(Wakening::Server(filled)),
                Poll::Pending if let Some(order) = lease.as_ref().and_then(Lease::order) => {
                    Poll::Ready(Wakening::Pool(order))
                }
                Poll::Pending => Poll::Pending,
            },
        }
    }

    /// For whatever wakes an idle session but its client. Breaks if that is the session's end.
    async fn attend(&mut self, wakening: Wakening) -> Result<ControlFlow<()>, Fault> {
        let processor = &mut self.processor;
        match wakening {
            Wakening::Client(filled) => return filled.map(Continue),
            Wakening::Pool(order) => return processor.obey(order).await.map(Continue),
            Wakening::Server(filled) => {
                if let Some(mut mover) = processor.mover()
                    && mover.survive().await
                {
                    return Ok(Continue(()));
                }
                return Err(processor.connections.pass_last_words(filled).await);
            }
            Wakening::Rule(reason) => {
                close_idle(
                    &mut processor.connections,
                    &processor.state,
                    &processor.admission,
                    reason,
                )
                .await
            }
            Wakening::IdleLimit(limit) => time_out(&mut processor.connections, limit).await,
            Wakening::Shutdown => {}
        }
        Ok(Break(()))
    }

    /// A cancel of ours must never hit the next command, so that one waits for it to land. Likewise
    /// for a thread on its way back from a `server_resource_group`.
    async fn outwait_cancel(&mut self) -> Result<(), Fault> {
        let settled = poll_fn(|_| match self.processor.admission.clearance() {
            Clearance::Wait => Poll::Pending,
            settled => Poll::Ready(settled),
        });
        let fault = match settled.await {
            Clearance::Clear => return Ok(()),
            Clearance::Demoted => Party::Server
                .fault("its thread could not be brought back from its server_resource_group"),
            _ => cancel_lost(&self.processor.settings.limits),
        };
        let message = format!("wlm: not run: {}; closing the connection", fault.cause);
        self.processor
            .connections
            .send_error(ErrorKind::ER_QUERY_INTERRUPTED, &message)
            .await?;
        Err(fault)
    }
}
