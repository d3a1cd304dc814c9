//! One rank: it agrees on a test with its peer, and runs a thread with a worker for each stream.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context as _, Result, anyhow, bail};
use ferrywire::{Address, Context, Mode, Worker};

use super::bench::{self, PeerLost, Role};
use super::control::{Control, Message};
use super::cpus;
use super::meter::{Report, Sample};
use super::plan::Test;

/// Is shown a thread's number and figures about once a second.
pub type Progress<'a> = &'a (dyn Fn(usize, &Sample) -> Result<()> + Sync);

pub struct Rank {
    context: Context,
    cpus: Vec<usize>,
    /// `None` for a rank that talks to itself.
    control: Option<Mutex<Control>>,
}

impl Rank {
    pub fn new(context: Context, cpus: Vec<usize>, control: Option<Control>) -> Self {
        Self { context, cpus, control: control.map(Mutex::new) }
    }

    /// Runs one test as the leader. The ranks stay in step even if it fails.
    pub fn lead(&self, test: &Test, progress: Progress<'_>) -> Result<Report> {
        let role = if self.control.is_some() { Role::Leader } else { Role::Both };
        self.send(&Message::Test(test.clone()))?;
        let reports = self.run(test, role, progress);
        let verdict = match self.control().map(|mut control| control.receive()) {
            None => Ok(()),
            Some(Ok(Some(Message::Verdict(verdict)))) => {
                verdict.map_err(|why| anyhow!("the other rank: {why}"))
            }
            Some(Ok(_)) => Err(anyhow!("the other rank has gone")),
            Some(Err(error)) => Err(error),
        };
        match (reports, verdict) {
            (Ok(reports), Ok(())) => Ok(Report::of_threads(reports)),
            (Err(ours), Err(theirs)) if PeerLost::explains(&ours) => Err(theirs),
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }

    /// Runs the leader's tests until it leaves. The leader reports failures.
    pub fn follow(&self) -> Result<()> {
        while let Some(message) =
            self.control().map_or(Ok(None), |mut control| control.receive())?
        {
            let Message::Test(test) = message else { bail!("the client sent no test") };
            test.validate()?;
            let outcome = self.run(&test, Role::Follower, &|_, _| Ok(()));
            self.send(&Message::Verdict(outcome.map(drop).map_err(|error| format!("{error:#}"))))?;
        }
        Ok(())
    }

    fn run(&self, test: &Test, role: Role, progress: Progress<'_>) -> Result<Vec<Report>> {
        let run = |index| match test.shared_worker {
            true => self.run_thread(test, role, index, progress, Context::shared_worker),
            false => self.run_thread(test, role, index, progress, Context::worker),
        };
        thread::scope(|scope| {
            let threads: Vec<_> =
                (0..test.threads).map(|index| scope.spawn(move || run(index))).collect();
            let joined = threads
                .into_iter()
                .map(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?);
            joined.filter_map(Result::transpose).collect()
        })
    }

    fn run_thread<M: Mode>(
        &self,
        test: &Test,
        role: Role,
        index: usize,
        progress: Progress<'_>,
        make_worker: fn(&Context) -> ferrywire::Result<Worker<M>>,
    ) -> Result<Option<Report>> {
        let worker = cpus::pin(&self.cpus, index).and_then(|()| Ok(make_worker(&self.context)?));
        let ours = worker.as_ref().map(|worker| worker.address().to_bytes());
        let peer = self.swap(ours.map_err(|error| format!("{error:#}")));
        bench::run(&self.context, worker?, &peer?, test, role, &|sample| progress(index, sample))
    }

    /// Pairs this thread with whichever of the peer's threads takes the same turn.
    fn swap(&self, ours: Result<Vec<u8>, String>) -> Result<Address> {
        let theirs = match self.control() {
            None => ours,
            Some(mut control) => {
                control.send(&Message::Address(ours))?;
                match control.receive()?.context("the other rank has gone")? {
                    Message::Address(theirs) => theirs,
                    _ => bail!("the other rank sent no address"),
                }
            }
        };
        Ok(Address::from_bytes(&theirs.map_err(|why| anyhow!("the other rank: {why}"))?)?)
    }

    fn send(&self, message: &Message) -> Result<()> {
        self.control().map_or(Ok(()), |mut control| control.send(message))
    }

    fn control(&self) -> Option<MutexGuard<'_, Control>> {
        self.control.as_ref().map(|control| control.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
