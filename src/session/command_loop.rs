//! A session from its login to its end: waits for one command at a time, or for a cause to close.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use opensrv_mysql::ErrorKind;
use tokio::net::TcpStream;
use tracing::Span;

use super::budget::Share;
use super::connections::Connections;
use super::idle_close::close_idle;
use super::login::{self, Applicant, LoggedIn};
use super::processor::CommandProcessor;
use super::relay::cancel_lost;
use super::request::{Request, RequestReader, SizeLimits};
use super::shared::Shared;
use crate::admission::{Clearance, Refusal, SessionHandle};
use crate::net::{Fault, Party};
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
            connections,
            state,
            place,
        }) = login::open(shared, socket, peer, applicant).await?
        else {
            return Ok(None);
        };
        let (admission, client) = (Arc::clone(&shared.admission), Arc::clone(&state.client));
        let admission =
            SessionHandle::register(admission, connections.server.thread(), client).await;
        Ok(Some(Box::new(Self {
            processor: CommandProcessor::new(shared, settings, connections, state, admission),
            requests: RequestReader::default(),
            _place: place,
        })))
    }

    /// When the server answers nobody there is no error packet: it would tell the client that its
    /// statement has failed, while a lost connection tells it the truth, that nobody knows.
    async fn run_until_cut_off(&mut self) -> Result<(), Fault> {
        let mut silence = self.processor.admission.server_silence();
        let mut run = pin!(self.run());
        poll_fn(|cx| match Pin::new(&mut silence).poll(cx) {
            Poll::Ready(limit) => {
                let cause = format!("answered nobody for {limit:?} (limits.server_silence)");
                Poll::Ready(Err(Party::Server.fault(cause)))
            }
            Poll::Pending => run.as_mut().poll(cx),
        })
        .await
    }

    async fn run(&mut self) -> Result<(), Fault> {
        while let Some(mut request) = self.next_request().await? {
            if self.processor.admission.clearance() != Clearance::Clear {
                Box::pin(self.outwait_cancel()).await?;
            }
            if self.processor.process(&mut request).await?.is_break() {
                break;
            }
        }
        Box::pin(self.processor.connections.server.quit()).await;
        Ok(())
    }

    /// `None` when the proxy is shutting down and the session has nothing open, or a rule has closed it.
    async fn next_request(&mut self) -> Result<Option<Request>, Fault> {
        let CommandProcessor {
            shared,
            settings,
            connections,
            state,
            admission,
            ..
        } = &mut self.processor;
        if std::mem::take(&mut state.database_is_new) {
            admission.set_database(&state.database);
        }
        admission.end_command();
        let Connections { client, server, .. } = &mut *connections;
        let may_close = !state.has_work_open();
        let woken_by = poll_fn(|cx| {
            if may_close && admission.is_closing() {
                return Poll::Ready(Wakening::Shutdown);
            }
            if !client.pending().is_empty() {
                return Poll::Ready(Wakening::Client(Ok(())));
            }
            if let Poll::Ready(filled) = client.poll_fill(cx) {
                return Poll::Ready(Wakening::Client(filled));
            }
            match admission.order_to_close() {
                Some(reason) => Poll::Ready(Wakening::Rule(reason)),
                None => server.stream.poll_fill(cx).map(Wakening::Server),
            }
        });
        match woken_by.await {
            Wakening::Shutdown => return Ok(None),
            Wakening::Client(filled) => filled?,
            Wakening::Server(filled) => {
                return Err(Box::pin(connections.pass_last_words(filled)).await);
            }
            Wakening::Rule(reason) => {
                let closing = close_idle(connections, state, admission, reason);
                Box::pin(closing).await;
                return Ok(None);
            }
        }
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
