//! One thread's part in a test.
//!
//! The leader announces each step and the follower acknowledges it. Between a `Clear` and the
//! `Check`, only timed rounds write the receiving buffers, so the check vouches for those rounds.
//! Each role is a future, so that one thread can play both.

mod buffers;
mod channels;
mod graphs;
mod link;
mod messages;
mod remote;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::Result;
use ferrywire::{Address, Context, Memory, Mode, Path, Pieces, Worker};

use self::buffers::{Sink, Source};
use self::channels::Channels;
pub use self::link::PeerLost;
use self::link::{Link, Side};
use self::messages::Messages;
use self::remote::Remote;
use super::meter::{Meter, Report, Sample, Span};
use super::plan::{Layout, Name, Test};

/// Long enough that draining the window at its end does not show.
const ROUND_TIME: Duration = Duration::from_millis(100);
const WARM_UP_TIME: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_secs(1);

/// Steps other than these two are the number of iterations in a round.
const CLEAR: u64 = 1 << 60;
const CHECK: u64 = 1 << 61;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower,
    Both,
}

type Progress<'a> = &'a dyn Fn(&Sample) -> Result<()>;

/// One side of one family of tests.
trait Exercise {
    /// Does this side's part of `count` iterations.
    async fn round(&mut self, count: u64, meter: &mut Meter) -> Result<()>;
    /// Zeroes what the rounds write.
    fn clear(&mut self) -> Result<()>;
    /// Fails unless that holds what the rounds since should have left.
    fn check(&self) -> Result<()>;
    /// What carries the rounds, if the endpoint's traffic does not say.
    fn path(&self) -> Option<Path> {
        None
    }
}

/// Only a leader has a report.
pub fn run<M: Mode>(
    context: &Context,
    worker: Worker<M>,
    peer: &Address,
    test: &Test,
    role: Role,
    progress: Progress<'_>,
) -> Result<Option<Report>> {
    let link = Link::new(context, worker, peer, test)?;
    match test.layout {
        [Layout::Contig, Layout::Contig] => play::<M, Arc<Memory>, Memory>(&link, role, progress),
        [Layout::Contig, Layout::Iov] => {
            play::<M, Arc<Memory>, Pieces<Memory>>(&link, role, progress)
        }
        [Layout::Iov, Layout::Contig] => {
            play::<M, Pieces<Arc<Memory>>, Memory>(&link, role, progress)
        }
        [Layout::Iov, Layout::Iov] => {
            play::<M, Pieces<Arc<Memory>>, Pieces<Memory>>(&link, role, progress)
        }
    }
}

fn play<M: Mode, S: Source, R: Sink>(
    link: &Link<'_, M>,
    role: Role,
    progress: Progress<'_>,
) -> Result<Option<Report>> {
    let one = |leads| take_part::<M, S, R>(link.side(leads), progress);
    if role != Role::Both {
        return link.drive(pin!(one(role == Role::Leader)));
    }
    let (mut leader, mut follower, mut followed) = (pin!(one(true)), pin!(one(false)), false);
    link.drive(pin!(poll_fn(|task| {
        if !followed && let Poll::Ready(outcome) = follower.as_mut().poll(task) {
            outcome?;
            followed = true;
        }
        leader.as_mut().poll(task)
    })))
}

async fn take_part<M: Mode, S: Source, R: Sink>(
    side: Side<'_, M>,
    progress: Progress<'_>,
) -> Result<Option<Report>> {
    let name = side.test.name;
    if name.is_atomic() || matches!(name, Name::UcpPutLat | Name::UcpPutBw | Name::UcpGet) {
        perform(side, Remote::<M, S, R>::new(side).await?, progress).await
    } else if name == Name::ChannelLat {
        perform(side, Channels::new(side).await?, progress).await
    } else {
        perform(side, Messages::<M, S, R>::new(side)?, progress).await
    }
}

async fn perform<M: Mode>(
    side: Side<'_, M>,
    exercise: impl Exercise,
    progress: Progress<'_>,
) -> Result<Option<Report>> {
    if side.leads {
        lead(side, exercise, progress).await.map(Some)
    } else {
        follow(side, exercise).await.map(|()| None)
    }
}

async fn lead<M: Mode>(
    side: Side<'_, M>,
    mut exercise: impl Exercise,
    progress: Progress<'_>,
) -> Result<Report> {
    let test = side.test;
    let limit = test.time_limit.unwrap_or(Duration::MAX);
    let warm_up =
        Span { iterations: test.warm_up.min(test.iterations), time: WARM_UP_TIME.min(limit / 4) };
    // Connecting belongs to no round, even with no warm-up.
    side.ask(CLEAR).await?;
    let pace = rounds(side, &mut exercise, warm_up, Span::default(), &|_| Ok(())).await?.1;

    exercise.clear()?;
    side.ask(CLEAR).await?;
    let before = side.out.traffic();
    let timed = Span { iterations: test.iterations, time: limit };
    let sample = rounds(side, &mut exercise, timed, pace, progress).await?.0.sample();
    let after = side.out.traffic();

    exercise.check()?;
    side.ask(CHECK).await?;
    let own = exercise.path().map(|path| Report { sample, paths: vec![path] });
    Ok(own.unwrap_or_else(|| Report::new(sample, &before, &after, test.size())))
}

/// Runs rounds until either part of `goal` is met, sizing each by the one before (`pace`).
async fn rounds<M: Mode>(
    side: Side<'_, M>,
    exercise: &mut impl Exercise,
    goal: Span,
    mut pace: Span,
    progress: Progress<'_>,
) -> Result<(Meter, Span)> {
    let (mut meter, began) = (Meter::new(side.test), Instant::now());
    while meter.overall().iterations < goal.iterations {
        let time_left = goal.time.saturating_sub(began.elapsed());
        if time_left.is_zero() && meter.overall().iterations > 0 {
            break;
        }
        if meter.unreported() >= REPORT_EVERY {
            progress(&meter.sample())?;
        }
        let growth = ROUND_TIME.min(time_left).div_duration_f64(pace.time).min(16.0);
        let count = ((pace.iterations as f64 * growth) as u64)
            .clamp(1, goal.iterations - meter.overall().iterations);

        side.ask(count).await?;
        let start = Instant::now();
        exercise.round(count, &mut meter).await?;
        pace = Span { iterations: count, time: start.elapsed() };
        meter.add_round(pace);
    }
    Ok((meter, pace))
}

async fn follow<M: Mode>(side: Side<'_, M>, mut exercise: impl Exercise) -> Result<()> {
    let mut meter = Meter::new(side.test);
    loop {
        let step = side.hear_step().await?;
        match step {
            CLEAR => exercise.clear()?,
            CHECK => exercise.check()?,
            _ => {}
        }
        side.acknowledge().await?;
        match step {
            CLEAR => {}
            CHECK => return Ok(()),
            count => exercise.round(count, &mut meter).await?,
        }
    }
}
