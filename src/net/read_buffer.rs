//! Bytes that were read and not yet passed on.
//!
//! A read buffer owns memory only while it holds bytes. So an idle session costs no buffer, and the
//! sessions of one thread all read into the same few, which stay in the CPU's cache.

use std::cell::RefCell;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::AsyncRead;
use tokio_util::io::poll_read_buf;

const MAX_SPARE: usize = 4;
/// Room for the longest packet that must be seen whole before it is forwarded.
const MIN_CAPACITY: usize = 16 << 10;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Debug)]
pub struct ReadBuffer {
    buffer: Vec<u8>,
    start: usize,
    capacity: usize,
}

impl ReadBuffer {
    pub fn new(capacity: usize) -> Self {
        Self {
            buffer: Vec::new(),
            start: 0,
            capacity: capacity.max(MIN_CAPACITY),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[self.start..]
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start == self.buffer.len() {
            self.give_back();
        }
    }

    /// Reads once, and returns how much came. A full buffer never becomes ready.
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> Poll<std::io::Result<usize>> {
        let mut read_into =
            |buffer: &mut Vec<u8>| poll_read_buf(Pin::new(&mut *stream), cx, buffer);
        if self.buffer.is_empty() {
            // The buffer is taken only once it has bytes.
            return SPARE.with_borrow_mut(|spare| {
                let buffer = match spare.last_mut() {
                    Some(buffer) => buffer,
                    None => spare.push_mut(Vec::new()),
                };
                buffer.reserve_exact(self.capacity);
                let read = read_into(buffer);
                if !buffer.is_empty() {
                    self.buffer = spare.pop().unwrap_or_default();
                }
                read
            });
        }
        if self.start >= self.bytes().len() {
            // Moving no more than was consumed keeps a long pipeline linear.
            self.buffer.drain(..mem::take(&mut self.start));
        }
        if self.buffer.len() == self.buffer.capacity() {
            return Poll::Pending;
        }
        read_into(&mut self.buffer)
    }

    fn give_back(&mut self) {
        self.start = 0;
        let mut buffer = mem::take(&mut self.buffer);
        buffer.clear();
        SPARE.with_borrow_mut(|spare| {
            if buffer.capacity() > 0 && spare.len() < MAX_SPARE {
                spare.push(buffer);
            }
        });
    }
}
