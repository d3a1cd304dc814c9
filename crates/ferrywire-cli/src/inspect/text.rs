//! A process as text, with what waits first.

use std::io::{self, Write};

use ferrywire::inspection::{Bits, Peer, Pending, Process, Queue, Worker};

use super::mpi::Layout;
use crate::units::size;

/// The lines of one list. JSON has more.
const MOST_LINES: usize = 20;

pub fn print(out: &mut impl Write, process: &Process) -> io::Result<()> {
    let Process { host, pid, program, .. } = process;
    let rank = process.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
    writeln!(out, "Process {pid} ({program}) on {host}{rank}")?;
    let layout = Layout::of_process(*pid);
    process.workers.iter().try_for_each(|worker| View { worker, layout }.print(out))?;
    writeln!(out)
}

struct View<'a> {
    worker: &'a Worker,
    layout: Option<&'a Layout>,
}

impl View<'_> {
    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Worker { id, idle_seconds, posted, unexpected, pending, peers, .. } = self.worker;
        if self.worker.busy {
            return writeln!(out, "  Worker {id} stays inside one call: a debugger shows which");
        }
        writeln!(out, "  Worker {id}, last turn {idle_seconds:.1} s ago")?;
        list(out, "Posted receives", posted, |at| {
            let tag = self.tag(at.tag, at.mask);
            format!("{} of {} memory waits for {tag}", size(at.bytes as u128), at.memory)
        })?;
        list(out, "Unexpected messages", unexpected, |at| {
            let (bytes, peer) = (size(at.bytes as u128), self.peer(at.peer.as_deref()));
            format!("{bytes} from {peer}{}: {}", self.with(at.tag), at.state)
        })?;
        list(out, "Pending operations", pending, |at| self.pending(at))?;
        writeln!(out, "    Peers: {}", peers.len())?;
        let mut peers = Vec::from_iter(peers);
        peers.sort_by_key(|peer| (peer.failure.is_none(), peer.rank));
        peers.into_iter().try_for_each(|peer| print_peer(out, peer))
    }

    fn pending(&self, pending: &Pending) -> String {
        let Pending { operation, waits_for, .. } = pending;
        let count =
            if pending.count == 1 { String::new() } else { format!("{} x ", pending.count) };
        let bytes = pending.bytes.map(|at| format!(" of {}", size(at as u128))).unwrap_or_default();
        let (peer, tag) = (self.peer(pending.peer.as_deref()), self.with(pending.tag));
        format!("{count}{operation}{bytes} with {peer}{tag}: waits for {waits_for}")
    }

    fn with(&self, tag: Option<Bits>) -> String {
        tag.map(|tag| format!(", {}", self.tag(tag, Bits(u64::MAX)))).unwrap_or_default()
    }

    fn tag(&self, Bits(tag): Bits, Bits(mask): Bits) -> String {
        let masked =
            if mask == u64::MAX { String::new() } else { format!(" under mask {mask:#x}") };
        let read = self.layout.map(|layout| format!(" ({})", layout.read(tag, mask)));
        format!("tag {tag:#x}{masked}{}", read.unwrap_or_default())
    }

    fn peer(&self, id: Option<&str>) -> String {
        let known = self.worker.peers.iter().find(|peer| Some(&*peer.id) == id);
        match (known.and_then(|peer| peer.rank), id) {
            (Some(rank), _) => format!("rank {rank}"),
            (None, Some(id)) => format!("worker {id}"),
            (None, None) => "a peer that has gone".into(),
        }
    }
}

/// Equal neighbours share a line.
fn list<T>(
    out: &mut impl Write,
    title: &str,
    queue: &Queue<T>,
    line: impl Fn(&T) -> String,
) -> io::Result<()> {
    writeln!(out, "    {title}: {}", queue.count)?;
    let (lines, mut left) = (Vec::from_iter(queue.items.iter().map(line)), queue.count);
    for run in lines.chunk_by(PartialEq::eq).take(MOST_LINES) {
        let times = if run.len() == 1 { String::new() } else { format!(" ({} times)", run.len()) };
        writeln!(out, "      {}{times}", run[0])?;
        left = left.saturating_sub(run.len());
    }
    if left == 0 { Ok(()) } else { writeln!(out, "      and {left} more") }
}

fn print_peer(out: &mut impl Write, peer: &Peer) -> io::Result<()> {
    let rank = peer.rank.map(|rank| format!(" (rank {rank})")).unwrap_or_default();
    write!(out, "      {}{rank}: {} {}", peer.id, peer.link, peer.state)?;
    if let Some(failure) = &peer.failure {
        write!(out, ": {failure}")?;
    } else if !peer.direct_paths.is_empty() {
        write!(out, ", with {}", peer.direct_paths.join(", "))?;
    }
    writeln!(
        out,
        "{}",
        if peer.unread { "; it has sent what this worker has not read" } else { "" }
    )?;
    for row in &peer.traffic {
        let bytes = size(row.bytes.into());
        writeln!(
            out,
            "        sent {} by {}: {bytes} of {} memory",
            row.messages, row.path, row.memory
        )?;
    }
    let mut fallbacks = peer.fallbacks.iter();
    fallbacks.try_for_each(|at| {
        writeln!(out, "        gave up {} {} times: {}", at.path, at.count, at.cause)
    })
}
