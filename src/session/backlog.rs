//! The rest of a cancelled query's reply, read from the server without waiting for a slow client.
//!
//! A server thread that is blocked on its client does not see a KILL, and the slot is held until it
//! has. What lies between the two is little: the sockets' buffers.

use super::budget::Share;
use crate::admission::{CancelReport, ReportPlace};
use crate::wire::answer::Answer;
use crate::wire::frame::{HEAD, Head};
use crate::wire::{Capabilities, Status, change_status};

pub struct Backlog {
    bytes: Vec<u8>,
    /// Where among them a row of the last result starts. An error can take the place of all the rest.
    cut: Option<usize>,
    /// The reply is sure to end in an error, so nothing behind the cut is kept.
    discards: bool,
    share: Share,
}

impl Backlog {
    pub fn new(discards: bool, share: Share) -> Self {
        Self {
            bytes: Vec::new(),
            cut: None,
            discards,
            share,
        }
    }

    /// `rest_of_row` is how much of a row is still to come after `bytes`, if they end among rows.
    pub fn push(&mut self, bytes: &[u8], rest_of_row: Option<usize>) {
        // The head at the cut is kept for its sequence id.
        let room = match self.cut {
            Some(cut) if self.discards => (cut + HEAD).saturating_sub(self.bytes.len()),
            _ => usize::MAX,
        };
        self.bytes
            .extend_from_slice(&bytes[..bytes.len().min(room)]);
        self.cut = self.cut.or(rest_of_row.map(|rest| self.bytes.len() + rest));
    }

    /// A result has ended, and another follows.
    pub fn end_result(&mut self) {
        self.cut.take_if(|_| !self.discards);
    }

    /// Counts what it holds among the statement bytes. One that discards stays small.
    pub fn fits(&mut self, limit: usize) -> bool {
        self.discards && self.cut.is_some() || self.share.hold(self.bytes.len(), limit)
    }

    pub fn take(&mut self) -> Vec<u8> {
        self.cut = None;
        std::mem::take(&mut self.bytes)
    }

    /// Takes the reply's last bytes, whose final packet starts at `last`, and gives all that the
    /// client is still to get.
    pub fn finish(
        &mut self,
        tail: &[u8],
        last: Option<usize>,
        report: Option<&CancelReport>,
        capabilities: Capabilities,
    ) -> &[u8] {
        let tail_at = self.bytes.len();
        self.push(tail, None);
        let is_cut = self.discards || report.is_some_and(|it| it.place == ReportPlace::Instead);
        let at = self
            .cut
            .filter(|_| is_cut)
            .or(last.map(|last| tail_at + last));
        let Some((at, head)) = at.and_then(|at| Some((at, Head::parse(self.bytes.get(at..)?)?)))
        else {
            return &self.bytes;
        };
        let mut sequence = head.sequence;
        if is_cut {
            self.bytes.truncate(at);
        } else if report.is_some() {
            change_status(&mut self.bytes[at + HEAD..], |it| it | Status::MORE_RESULTS);
            sequence = sequence.wrapping_add(1);
        }
        let mut answer = Answer::new(sequence, capabilities);
        match (report, last) {
            (Some(report), _) => answer.error(report.code, &report.message),
            // The server's own error.
            (None, Some(last)) if is_cut => answer.packet(&tail[last + HEAD..]),
            (None, _) => {}
        }
        self.bytes.extend_from_slice(answer.bytes());
        &self.bytes
    }
}
