//! The endpoints between two threads, the notes that they pass, and the loop that drives them.
//!
//! The futures here never wake: the loop polls them after every turn of the worker.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{self, Poll, Waker};
use std::{fmt, thread};

use anyhow::{Result, ensure};
use ferrywire::{Address, Completed, Context, Endpoint, ErrorKind, Mode, Request, Worker};
use rustix::event::{PollFd, PollFlags, poll};

use crate::perf::plan::Test;

/// Idle turns before each further one yields the CPU, in case the peer needs it: about 50 us.
const SPINS: u32 = 2000;
/// Notes have this bit in their tag, and the tests' messages do not.
pub const NOTE: u64 = 1 << 63;
/// Set in the tags of whatever the leader sends, since both sides may be one worker.
pub const FROM_LEADER: u64 = 1 << 62;

pub struct Link<'a, M: Mode> {
    context: &'a Context,
    test: &'a Test,
    worker: Worker<M>,
    /// For what the follower sends, and for what the leader sends.
    endpoints: [Endpoint<M>; 2],
    lost: Arc<OnceLock<ferrywire::Error>>,
}

/// A link as one role sees it.
pub struct Side<'a, M: Mode> {
    pub context: &'a Context,
    pub test: &'a Test,
    pub worker: &'a Worker<M>,
    pub out: &'a Endpoint<M>,
    /// Where the other side's stream arrives.
    pub back: &'a Endpoint<M>,
    pub leads: bool,
}

/// The other rank left the test. Its own error says more.
#[derive(Debug)]
pub struct PeerLost(ferrywire::Error);

impl<'a, M: Mode> Link<'a, M> {
    pub fn new(
        context: &'a Context,
        worker: Worker<M>,
        peer: &Address,
        test: &'a Test,
    ) -> Result<Self> {
        let endpoints = [worker.connect_now(peer)?, worker.connect_now(peer)?];
        let lost = Arc::new(OnceLock::new());
        let noted = lost.clone();
        endpoints[0].on_failure(move |error| drop(noted.set(error)));
        Ok(Self { context, test, worker, endpoints, lost })
    }

    pub fn side(&self, leads: bool) -> Side<'_, M> {
        let [out, back] = [leads, !leads].map(|leader| &self.endpoints[usize::from(leader)]);
        Side { context: self.context, test: self.test, worker: &self.worker, out, back, leads }
    }

    /// Runs `future` until it ends or the peer is lost.
    pub fn drive<T>(&self, mut future: Pin<&mut dyn Future<Output = Result<T>>>) -> Result<T> {
        let mut step = || match future.as_mut().poll(&mut task::Context::from_waker(Waker::noop()))
        {
            Poll::Ready(outcome) => Some(outcome),
            Poll::Pending => self.lost.get().map(|error| Err(PeerLost(error.clone()).into())),
        };
        let mut idle = 0u32;
        loop {
            if let Some(outcome) = step() {
                return outcome;
            }
            idle = if self.worker.progress() { 0 } else { idle.saturating_add(1) };
            if self.test.sleep && idle > 1 {
                self.sleep();
            } else if idle > SPINS {
                thread::yield_now();
            }
        }
    }

    /// Sleeps at once, unlike the library's own waits, so that the test shows what waking costs.
    fn sleep(&self) {
        if self.worker.arm() {
            // An interrupted sleep only costs a turn.
            let _ = poll(&mut [PollFd::new(&self.worker, PollFlags::IN)], None);
        }
    }
}

impl<M: Mode> Side<'_, M> {
    /// The GPU that this side uses.
    pub fn device(self) -> u32 {
        self.test.devices[usize::from(!self.leads)]
    }

    /// The direction bit of the tags that this side sends, and of those that it receives.
    pub fn directions(self) -> [u64; 2] {
        if self.leads { [FROM_LEADER, 0] } else { [0, FROM_LEADER] }
    }

    /// Announces a step, and waits until the follower is ready for it or has done it.
    pub async fn ask(self, step: u64) -> Result<()> {
        // The step rides in the tag, so that notes add no bytes to the traffic.
        self.tell(step).await?;
        self.await_acknowledgement().await
    }

    pub async fn hear_step(self) -> Result<u64> {
        Ok(self.hear().await?.0)
    }

    pub async fn acknowledge(self) -> Result<()> {
        self.tell(0).await
    }

    pub async fn await_acknowledgement(self) -> Result<()> {
        self.hear().await.map(drop)
    }

    /// Gives the other side some bytes, and takes its own.
    pub async fn swap(self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let sent = self.out.send(NOTE | self.directions()[0], bytes);
        let theirs = self.hear().await?.1;
        finish(sent).await?;
        Ok(theirs)
    }

    async fn tell(self, step: u64) -> Result<()> {
        finish(self.out.send(NOTE | self.directions()[0] | step, Vec::<u8>::new())).await.map(drop)
    }

    async fn hear(self) -> Result<(u64, Vec<u8>)> {
        let note =
            until(|| self.worker.claim(NOTE | self.directions()[1], NOTE | FROM_LEADER)).await;
        let len = note.envelope().len;
        ensure!(len <= 4096, "the other rank sent a note of {len} bytes");
        let note = finish(note.receive(vec![0u8; len])).await?;
        Ok((note.tag & !(NOTE | FROM_LEADER), note.buffer))
    }
}

impl<M: Mode> Clone for Side<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M: Mode> Copy for Side<'_, M> {}

impl PeerLost {
    /// Whether `error` says no more than that the other rank left.
    pub fn explains(error: &anyhow::Error) -> bool {
        let kind = error.downcast_ref::<ferrywire::Error>().map(ferrywire::Error::kind);
        error.is::<Self>()
            || matches!(kind, Some(ErrorKind::ConnectionReset | ErrorKind::Unreachable))
    }
}

impl fmt::Display for PeerLost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lost the other rank: {}", self.0)
    }
}

impl std::error::Error for PeerLost {}

#[inline]
pub fn until<T>(mut ready: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    poll_fn(move |_| ready().map_or(Poll::Pending, Poll::Ready))
}

#[inline]
pub async fn finish<B: Send + 'static, M: Mode>(request: Request<B, M>) -> Result<Completed<B>> {
    until(|| request.is_done().then_some(())).await;
    outcome(request)
}

/// Starts `count` operations, as many at once as `idle` has buffers, and waits for them all.
/// `start` may answer `Err` to hand the buffer back, if it cannot start yet.
pub async fn stream<B: Send + 'static, M: Mode>(
    count: u64,
    idle: &mut VecDeque<B>,
    mut start: impl FnMut(B) -> Result<Request<B, M>, B>,
) -> Result<()> {
    let (mut active, mut unstarted) = (VecDeque::with_capacity(idle.len()), count);
    poll_fn(|_| {
        loop {
            while active.front().is_some_and(Request::is_done) {
                idle.extend(active.pop_front().map(outcome).transpose()?.map(|done| done.buffer));
            }
            if unstarted == 0 {
                return if active.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending };
            }
            let Some(buffer) = idle.pop_front() else { return Poll::Pending };
            match start(buffer) {
                Ok(request) => active.push_back(request),
                Err(buffer) => {
                    idle.push_front(buffer);
                    return Poll::Pending;
                }
            }
            unstarted -= 1;
        }
    })
    .await
}

#[inline]
fn outcome<B: Send + 'static, M: Mode>(request: Request<B, M>) -> Result<Completed<B>> {
    Ok(request.wait().map_err(ferrywire::Error::from)?)
}
