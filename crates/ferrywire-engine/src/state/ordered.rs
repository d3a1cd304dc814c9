//! Sends and receives that take their turn in an application's GPU stream.

use hashbrown::HashMap;
use slotmap::SlotMap;

use super::event::{Op, Token};
use super::ids::{EndpointId, OrderedId};
use crate::gpu::{Gates, Turn};
use crate::memory::Buffer;

#[derive(Default)]
pub(crate) struct Ordered {
    pub(crate) gates: Gates<OrderedId>,
    pub(crate) calls: SlotMap<OrderedId, Call>,
    /// The calls that have started, by token.
    pub(crate) running: HashMap<usize, OrderedId>,
}

pub(crate) struct Call {
    pub(crate) endpoint: EndpointId,
    pub(crate) token: Token,
    pub(crate) turn: Turn,
    pub(crate) stage: CallStage,
}

pub(crate) enum CallStage {
    /// The stream has yet to get here.
    Send {
        tag: u64,
        buffer: Buffer,
    },
    Receive {
        tag: u64,
        mask: u64,
        buffer: Buffer,
    },
    Running(Op),
}

impl Ordered {
    /// Forgets a call, and lets its stream pass it.
    pub(crate) fn end(&mut self, id: OrderedId) -> Option<Token> {
        let call = self.calls.remove(id)?;
        self.running.remove(&call.token.0);
        self.gates.pass(call.turn);
        Some(call.token)
    }

    /// The same for the call, if any, whose operation has completed.
    #[cold]
    pub(super) fn on_complete(&mut self, token: Token) {
        if let Some(&id) = self.running.get(&token.0) {
            self.end(id);
        }
    }
}
