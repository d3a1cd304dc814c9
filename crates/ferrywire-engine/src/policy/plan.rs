//! Chooses how an offered payload moves, and says why not by a faster way.

use super::tuning::{HEAD_START, LONGEST_CHUNK, SPLIT, SPLIT_SENDING, WORTH_BOUNCING};
use crate::config::Scheme;
use crate::kinds::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Plan {
    /// The receiver copies from the sender's buffer.
    Pull,
    /// The sender copies into the receiver's buffer.
    Push,
    /// Both copy, chunk by chunk.
    Split,
    /// The sender is asked to push, and the receiver pulls if it is slow to start.
    Delegate,
    Bounce,
    Stream,
}

/// Why a way to move a payload is not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// The settings ask for streaming.
    Scheme,
    /// The buffers are not of the right kinds, or are not shown to the other side.
    OutOfReach,
    TooShort,
    /// It has failed for this payload, or lately with this peer.
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Choice {
    pub(crate) plan: Plan,
    /// Absent for the link itself.
    pub(crate) path: Option<Path>,
    /// Against one copy between the two buffers, and against bounce buffers.
    pub(crate) against_direct: Option<Reason>,
    pub(crate) against_bounce: Option<Reason>,
}

/// One of the two buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Side {
    pub(crate) memory: Memory,
    /// Whether the other side can address it.
    pub(crate) visible: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    Pageable,
    Pinned,
    Gpu,
    /// Of any kind, and for RDMA NICs to move.
    Registered,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Situation {
    pub(crate) source: Side,
    pub(crate) sink: Side,
    pub(crate) len: usize,
    pub(crate) scheme: Scheme,
    /// What the settings allow, less what has failed.
    pub(crate) may_read: bool,
    pub(crate) may_write: bool,
    pub(crate) may_bounce: bool,
    /// Whether bounce buffers stand in for small allocations, which the driver does not export.
    pub(crate) bounces_any_length: bool,
    /// Whether two processes share one GPU, and the sender is the one of them that makes the pair's copies. If they
    /// took turns, each message would wait 140 us for the GPU to change hands. While traffic goes one way the sender
    /// leads, since it has just used the GPU to make the data. Otherwise the lower worker id does.
    pub(crate) sender_leads: bool,
    /// Whether the receiver has sends in flight, so that the other core probably has copying of its own to do.
    pub(crate) is_sending: bool,
}

/// The path of one copy between two buffers.
pub(crate) fn direct_path(source: Side, sink: Side) -> Path {
    match (source.memory, sink.memory) {
        (Memory::Registered, _) => Path::VerbsRdma,
        (Memory::Gpu, _) | (_, Memory::Gpu) => Path::GpuIpc,
        _ => Path::Cma,
    }
}

#[inline]
pub(crate) fn choose(at: &Situation) -> Choice {
    let (can_pull, can_push) = (can_copy(at.sink, at.source), can_copy(at.source, at.sink));
    let (pull, push) = (can_pull && at.may_read, can_push && at.may_write);
    let on_gpus = [at.source, at.sink].iter().filter(|side| side.memory == Memory::Gpu).count();
    let first = |reasons: &[(bool, Reason)]| {
        let scheme = (at.scheme == Scheme::Stream, Reason::Scheme);
        [scheme].iter().chain(reasons).find_map(|&(holds, reason)| holds.then_some(reason))
    };
    let against_direct =
        first(&[(!(can_pull || can_push), Reason::OutOfReach), (!(pull || push), Reason::Refused)]);
    let against_bounce = first(&[
        (on_gpus != 2, Reason::OutOfReach),
        (at.len < WORTH_BOUNCING && !at.bounces_any_length, Reason::TooShort),
        (!at.may_bounce, Reason::Refused),
    ]);
    let split = if at.is_sending { SPLIT_SENDING } else { SPLIT };
    let plan = match at.scheme {
        _ if against_direct.is_some() => against_bounce.map_or(Plan::Bounce, |_| Plan::Stream),
        _ if !pull => Plan::Push,
        _ if !push => Plan::Pull,
        Scheme::Get => Plan::Pull,
        Scheme::Put => Plan::Push,
        _ if direct_path(at.source, at.sink) == Path::Cma && at.len >= split => Plan::Split,
        _ if on_gpus == 2 && at.sender_leads => Plan::Delegate,
        _ => Plan::Pull,
    };
    let path = match plan {
        Plan::Stream => None,
        Plan::Bounce => Some(Path::GpuBounce),
        _ => Some(direct_path(at.source, at.sink)),
    };
    Choice { plan, path, against_direct, against_bounce }
}

/// The chunks of a split transfer. While a system call is a large part of a copy there are two, or one if this
/// message is not `alone`.
pub(crate) fn chunk_of(len: usize, alone: bool) -> usize {
    let chunk = match len {
        ..=LONGEST_CHUNK if alone => (len + HEAD_START) / 2,
        ..=LONGEST_CHUNK => len,
        _ => len / 4,
    };
    chunk.next_multiple_of(4096).min(LONGEST_CHUNK)
}

/// Whether the owner of `own` can copy straight to or from `other`. A GPU cannot reach another process's host memory,
/// and the driver stages pageable memory no faster than we do.
fn can_copy(own: Side, other: Side) -> bool {
    other.visible
        && match other.memory {
            Memory::Registered => true,
            Memory::Gpu => own.memory != Memory::Pageable,
            Memory::Pageable | Memory::Pinned => own.memory != Memory::Gpu,
        }
}

#[cfg(test)]
mod tests {
    use super::Memory::*;
    use super::*;

    fn between(source: (Memory, bool), sink: (Memory, bool), len: usize) -> Situation {
        let side = |(memory, visible)| Side { memory, visible };
        Situation {
            source: side(source),
            sink: side(sink),
            len,
            scheme: Scheme::Auto,
            may_read: true,
            may_write: true,
            may_bounce: true,
            bounces_any_length: false,
            sender_leads: false,
            is_sending: false,
        }
    }

    fn select(at: &Situation) -> Plan {
        choose(at).plan
    }

    #[test]
    fn streaming_has_a_reason_against_each_faster_way() {
        let reasons = |at| (choose(&at).against_direct, choose(&at).against_bounce);
        let (short, long) =
            (between((Gpu, false), (Gpu, false), 9), between((Gpu, true), (Gpu, true), 8 << 20));
        assert_eq!(reasons(short), (Some(Reason::OutOfReach), Some(Reason::TooShort)));
        let refused = Situation { may_read: false, may_write: false, may_bounce: false, ..long };
        assert_eq!(reasons(refused), (Some(Reason::Refused), Some(Reason::Refused)));
        let streamed = Situation { scheme: Scheme::Stream, ..long };
        assert_eq!(reasons(streamed), (Some(Reason::Scheme), Some(Reason::Scheme)));
    }

    #[test]
    fn whichever_side_can_see_the_other_copies() {
        let plan = |source, sink| select(&between(source, sink, 8 << 20));
        assert_eq!(plan((Pageable, true), (Pinned, true)), Plan::Split);
        assert_eq!(plan((Pageable, false), (Pageable, true)), Plan::Push);
        assert_eq!(plan((Gpu, true), (Gpu, false)), Plan::Pull);
        assert_eq!(plan((Gpu, false), (Gpu, true)), Plan::Push);
        assert_eq!(plan((Gpu, false), (Gpu, false)), Plan::Bounce);
        assert_eq!(plan((Pinned, true), (Gpu, true)), Plan::Push);
        assert_eq!(plan((Pageable, true), (Gpu, true)), Plan::Stream);
        assert_eq!(plan((Registered, true), (Registered, false)), Plan::Pull);
    }

    #[test]
    fn each_failure_leads_to_the_next_path() {
        let at = Situation { sender_leads: true, ..between((Gpu, true), (Gpu, true), 8 << 20) };
        assert_eq!(select(&at), Plan::Delegate);
        assert_eq!(select(&Situation { may_write: false, ..at }), Plan::Pull);
        assert_eq!(select(&Situation { may_write: false, may_read: false, ..at }), Plan::Bounce);
        assert_eq!(
            select(&Situation { may_write: false, may_read: false, may_bounce: false, ..at }),
            Plan::Stream
        );
    }
}
