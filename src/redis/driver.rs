//! The future that moves a connection's bytes. It has a task, but a lone sender takes a turn at it too.
//!
//! Waking that task to write one command would make tokio wake a second thread, which takes about as
//! long as the round trip.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::AcqRel},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::{future::BoxFuture, task::AtomicWaker};
use parking_lot::Mutex;

/// A sender is taking a turn.
const LENT: u8 = 1;
/// There is work for another turn.
const WOKEN: u8 = 2;

type Work = Option<BoxFuture<'static, ()>>;

pub(super) struct Driver {
    work: Mutex<Work>,
    signal: Arc<Signal>,
    waker: Waker,
}

#[derive(Default)]
struct Signal {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        if self.state.fetch_or(WOKEN, AcqRel) & LENT == 0 {
            self.task.wake();
        }
    }
}

/// The task's part. Dropping it drops the work, and so closes the socket.
pub(super) struct Driving(Arc<Driver>);

impl Driver {
    pub fn new(work: impl Future<Output = ()> + Send + 'static) -> (Arc<Self>, Driving) {
        let signal = Arc::<Signal>::default();
        let driver = Arc::new(Self {
            work: Mutex::new(Some(Box::pin(work))),
            waker: signal.clone().into(),
            signal,
        });
        (driver.clone(), Driving(driver))
    }

    /// Awaits the `reply` to a command, having written that command on this task if the driver was free.
    pub async fn writing<T>(&self, reply: impl Future<Output = T>) -> T {
        let (mut reply, mut is_first) = (pin!(reply), true);
        poll_fn(|cx| {
            let Some(mut work) = std::mem::take(&mut is_first)
                .then(|| self.work.try_lock())
                .flatten()
            else {
                return reply.as_mut().poll(cx);
            };
            self.signal.state.fetch_or(LENT, AcqRel);
            let polled = reply.as_mut().poll(cx);
            let has_ended = self.turn(&mut work).is_ready();
            if self.signal.state.fetch_and(!LENT, AcqRel) & WOKEN != 0 || has_ended {
                self.signal.task.wake();
            }
            polled
        })
        .await
    }

    fn turn(&self, work: &mut Work) -> Poll<()> {
        self.signal.state.fetch_and(!WOKEN, AcqRel);
        work.take_if(|work| {
            work.as_mut()
                .poll(&mut Context::from_waker(&self.waker))
                .is_ready()
        });
        if work.is_some() {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    }
}

impl Future for Driving {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.signal.task.register(cx.waker());
        self.0.turn(&mut self.0.work.lock())
    }
}

impl Drop for Driving {
    fn drop(&mut self) {
        *self.0.work.lock() = None;
    }
}
