//! Lets a task do bulky work without holding up the other tasks of its thread.
//!
//! A task that runs under [`host`] may call [`step_aside`]. All that it does from there to its next
//! wait then happens on a thread of the blocking pool. Unlike with `spawn_blocking`, the work may
//! borrow whatever the task has, and unlike `block_in_place` it needs no multi-thread runtime.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::task::{Context, Poll};

/// In bytes to be read: about a millisecond's work.
pub const BULKY: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Thread {
    Shared,
    /// The task that was just polled has asked to leave.
    Leaving,
    /// The task has it to itself.
    Own,
}

thread_local! {
    static THREAD: Cell<Thread> = const { Cell::new(Thread::Shared) };
}

/// Moves the caller to a thread of its own until it next waits. Call it only under [`host`].
pub fn step_aside() -> impl Future<Output = ()> {
    poll_fn(|_| {
        if THREAD.get() == Thread::Own {
            return Poll::Ready(());
        }
        THREAD.set(Thread::Leaving);
        Poll::Pending
    })
}

/// Steps aside if `effort`, in bytes to be read, is bulky.
pub fn step_aside_for(effort: usize) -> impl Future<Output = ()> {
    let mut aside = step_aside();
    poll_fn(move |cx| {
        if effort <= BULKY {
            return Poll::Ready(());
        }
        Pin::new(&mut aside).poll(cx)
    })
}

/// Runs `task` to its end, wherever it asks to be run.
pub async fn host(mut task: Pin<Box<impl Future<Output = ()> + Send + 'static>>) {
    loop {
        let leaving = poll_fn(|cx| match task.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending if THREAD.replace(Thread::Shared) == Thread::Shared => Poll::Pending,
            Poll::Pending => Poll::Ready(Some(cx.waker().clone())),
        });
        let Some(waker) = leaving.await else { return };
        let aside = tokio::task::spawn_blocking(move || {
            THREAD.set(Thread::Own);
            let polled = task.as_mut().poll(&mut Context::from_waker(&waker));
            polled.is_pending().then_some(task)
        });
        match aside.await {
            Ok(Some(unfinished)) => task = unfinished,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            Ok(None) | Err(_) => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_task_leaves_its_thread_for_bulky_work_only_and_returns_at_its_next_wait() {
        let home = thread::current().id();
        let (report, places) = std::sync::mpsc::channel();
        let note = move || report.send(thread::current().id() == home).unwrap();
        host(Box::pin(async move {
            step_aside_for(BULKY).await;
            note();
            step_aside_for(BULKY + 1).await;
            note();
            step_aside().await;
            note();
            tokio::time::sleep(Duration::from_millis(50)).await;
            note();
        }))
        .await;
        assert_eq!(Vec::from_iter(places), [true, false, false, true]);
    }
}
