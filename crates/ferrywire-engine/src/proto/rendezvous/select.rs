//! Chooses how a payload moves between two processes on one machine.

use crate::config::Scheme;

/// From here on, two device copies and the changes of turn around them beat staging through the host.
pub(in crate::proto) const WORTH_BOUNCING: usize = 384 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Plan {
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

/// One of the two buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Side {
    pub(super) memory: Memory,
    /// Whether the other side can address it.
    pub(super) visible: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Memory {
    Pageable,
    Pinned,
    Gpu,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Situation {
    pub(super) source: Side,
    pub(super) sink: Side,
    pub(super) len: usize,
    pub(super) scheme: Scheme,
    /// What the settings allow, less what has failed.
    pub(super) may_read: bool,
    pub(super) may_write: bool,
    pub(super) may_bounce: bool,
    /// Whether bounce buffers stand in for small allocations, which the driver does not export.
    pub(super) bounces_any_length: bool,
    /// Whether two processes share one GPU, and the sender is the one of them that makes the pair's copies. If they
    /// took turns, each message would wait 140 us for the GPU to change hands. While traffic goes one way the sender
    /// leads, since it has just used the GPU to make the data. Otherwise the lower worker id does.
    pub(super) sender_leads: bool,
    pub(super) load: Load,
}

/// What else the receiver has in hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Load {
    Alone,
    /// More receives, so that the frames that ask for help overlap with copying.
    Receiving,
    /// Sends, so that the other core probably has copying of its own to do.
    Sending,
}

impl Load {
    /// The length from which two cores finish sooner than one, despite the frames that ask for help. When both have
    /// work, shorter copies gain more from staying in one core's cache.
    pub(super) fn worth_splitting(self) -> usize {
        match self {
            Self::Alone => 28 << 10,
            Self::Receiving => 24 << 10,
            Self::Sending => 8 << 20,
        }
    }
}

pub(super) fn select(at: &Situation) -> Plan {
    let pull = at.may_read && can_copy(at.sink, at.source);
    let push = at.may_write && can_copy(at.source, at.sink);
    let on_gpus = [at.source, at.sink].iter().filter(|side| side.memory == Memory::Gpu).count();
    match at.scheme {
        Scheme::Stream => Plan::Stream,
        Scheme::Get if pull => Plan::Pull,
        Scheme::Put if push => Plan::Push,
        _ if pull && push && on_gpus == 0 && at.len >= at.load.worth_splitting() => Plan::Split,
        _ if pull && push && on_gpus == 2 && at.sender_leads => Plan::Delegate,
        _ if pull => Plan::Pull,
        _ if push => Plan::Push,
        _ if at.may_bounce
            && on_gpus == 2
            && (at.len >= WORTH_BOUNCING || at.bounces_any_length) =>
        {
            Plan::Bounce
        }
        _ => Plan::Stream,
    }
}

/// Whether the owner of `own` can copy straight to or from `other`. A GPU cannot reach another process's host memory,
/// and the driver stages pageable memory no faster than we do.
fn can_copy(own: Side, other: Side) -> bool {
    other.visible
        && match other.memory {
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
        let (source, sink) = (side(source), side(sink));
        Situation {
            source,
            sink,
            len,
            scheme: Scheme::Auto,
            may_read: true,
            may_write: true,
            may_bounce: true,
            bounces_any_length: false,
            sender_leads: false,
            load: Load::Alone,
        }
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
