//! Chooses how an offered payload moves, and says why not by a faster way.

use super::tuning::{
    HEAD_START, LONGEST_CHUNK, SPLIT, SPLIT_SENDING, WORTH_A_TURN, WORTH_BOUNCING, WORTH_TWO_TURNS,
};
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
    /// Through the sender's device ring.
    Bounce,
    /// Through its ring in host memory, with no copy by a processor.
    Stage,
    /// Through the link.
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
    /// Absent for the link itself, and for the host memory beside it.
    pub(crate) path: Option<Path>,
    /// Against one copy between the two buffers, and against the device ring.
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
    /// Of any kind, and for the network to move by this path.
    Registered(Path),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Situation {
    pub(crate) source: Side,
    pub(crate) sink: Side,
    pub(crate) len: usize,
    /// How many puts or gets it stands for.
    pub(crate) pieces: usize,
    pub(crate) scheme: Scheme,
    /// What the settings allow, less what has failed.
    pub(crate) may_read: bool,
    pub(crate) may_write: bool,
    pub(crate) may_bounce: bool,
    pub(crate) may_stage: bool,
    /// Whether the source is the sender's device ring, which stands in for its buffer.
    pub(crate) is_stand_in: bool,
    /// Whether the device ring beats staging even for short payloads, as between two GPUs that take no turns.
    pub(crate) bounces_any_length: bool,
    /// Whether two processes share one GPU, and the sender is the one of them that makes the pair's copies. If they
    /// took turns, each message would wait 140 us for the GPU to change hands. While traffic goes one way the sender
    /// leads, since it has just used the GPU to make the data. Otherwise the lower worker id does.
    pub(crate) sender_leads: bool,
    /// Whether the receiver has sends in flight, or has just had, so that the other core probably has copying of its own to do.
    pub(crate) is_sending: bool,
}

impl Situation {
    fn can_stage(&self) -> bool {
        self.may_stage && [self.source.memory, self.sink.memory] == [Memory::Gpu; 2]
    }

    /// The shortest payload for the device ring, where that costs changes of turn.
    pub(crate) fn worth_bouncing(&self) -> usize {
        if self.can_stage() { WORTH_TWO_TURNS } else { WORTH_BOUNCING }
    }
}

/// The path of one copy between two buffers.
pub(crate) fn direct_path(source: Side, sink: Side) -> Path {
    match (source.memory, sink.memory) {
        (Memory::Registered(path), _) => path,
        (Memory::Gpu, _) | (_, Memory::Gpu) => Path::GpuIpc,
        _ => Path::Cma,
    }
}

#[inline(always)]
pub(crate) fn choose(at: &Situation) -> Choice {
    let (can_pull, can_push) = (can_copy(at.sink, at.source), can_copy(at.source, at.sink));
    let (pull, push) = (can_pull && at.may_read, can_push && at.may_write);
    let count = |memory| [at.source, at.sink].iter().filter(|side| side.memory == memory).count();
    let (on_gpus, pinned) = (count(Memory::Gpu), count(Memory::Pinned));
    let first = |reasons: &[(bool, Reason)]| {
        let scheme = (at.scheme == Scheme::Stream, Reason::Scheme);
        [scheme].iter().chain(reasons).find_map(|&(holds, reason)| holds.then_some(reason))
    };
    let against_direct =
        first(&[(!(can_pull || can_push), Reason::OutOfReach), (!(pull || push), Reason::Refused)]);
    let against_bounce = first(&[
        (on_gpus == 0 || on_gpus + pinned != 2, Reason::OutOfReach),
        (
            at.len < at.worth_bouncing()
                && at.pieces < WORTH_A_TURN
                && !(at.bounces_any_length && on_gpus == 2),
            Reason::TooShort,
        ),
        (!at.may_bounce, Reason::Refused),
    ]);
    let split = if at.is_sending { SPLIT_SENDING } else { SPLIT };
    let plan = match at.scheme {
        _ if against_direct.is_some() => match against_bounce {
            None => Plan::Bounce,
            Some(Reason::TooShort | Reason::Refused) if at.can_stage() => Plan::Stage,
            Some(_) => Plan::Stream,
        },
        _ if !pull => Plan::Push,
        _ if !push => Plan::Pull,
        Scheme::Get => Plan::Pull,
        Scheme::Put => Plan::Push,
        _ if direct_path(at.source, at.sink) == Path::Cma && at.len >= split => Plan::Split,
        _ if on_gpus == 2 && at.sender_leads => Plan::Delegate,
        _ => Plan::Pull,
    };
    let path = match plan {
        Plan::Stream | Plan::Stage => None,
        Plan::Bounce => Some(Path::GpuBounce),
        Plan::Pull if at.is_stand_in => Some(Path::GpuBounce),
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
            Memory::Registered(_) => true,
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
            pieces: 1,
            scheme: Scheme::Auto,
            may_read: true,
            may_write: true,
            may_bounce: true,
            may_stage: false,
            is_stand_in: false,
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
        assert_eq!(plan((Gpu, false), (Pinned, false)), Plan::Bounce);
        assert_eq!(plan((Pinned, true), (Gpu, false)), Plan::Bounce);
        assert_eq!(plan((Pageable, true), (Gpu, true)), Plan::Stream);
        let registered = Registered(Path::VerbsRdma);
        assert_eq!(plan((registered, true), (registered, false)), Plan::Pull);
    }

    #[test]
    fn the_host_ring_serves_where_the_device_ring_is_slower_or_refused() {
        let hidden =
            |len| Situation { may_stage: true, ..between((Gpu, false), (Gpu, false), len) };
        assert_eq!(select(&hidden(1 << 20)), Plan::Stage);
        assert_eq!(select(&hidden(8 << 20)), Plan::Bounce);
        assert_eq!(select(&Situation { bounces_any_length: true, ..hidden(9) }), Plan::Bounce);
        assert_eq!(select(&Situation { may_bounce: false, ..hidden(8 << 20) }), Plan::Stage);
        assert_eq!(select(&Situation { scheme: Scheme::Stream, ..hidden(1 << 20) }), Plan::Stream);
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
