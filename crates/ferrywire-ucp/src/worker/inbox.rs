//! Active messages: their handlers, and the messages that the application has in hand.
//!
//! C names a message by the data pointer that its handler got. A message is *lent* while its
//! handler runs, and *kept* if that answers `UCS_INPROGRESS`. Only keeping costs a table entry.

use std::{mem, ptr};

use ferrywire_engine::{ActiveMessage, MessageId};
use hashbrown::HashMap;

use super::Worker;
use crate::abi::*;
use crate::status::{Outcome, Status, invalid};

#[derive(Clone, Copy)]
pub enum Handler {
    Current(AmCallback, Pointer),
    /// From `ucp_worker_set_am_handler`, which knows neither headers nor rendezvous.
    Old(OldAmCallback, Pointer),
}

/// The data of a message, taken out of the application's hands.
pub enum Payload {
    Eager(Vec<u8>),
    Rendezvous(MessageId),
}

#[derive(Default)]
pub(super) struct Inbox {
    handlers: Vec<Option<Handler>>,
    /// A stack, since a handler may progress the worker.
    lent: Vec<Loan>,
    kept: HashMap<Pointer, Loan>,
}

struct Loan {
    message: Box<ActiveMessage>,
    /// Null once the application has given the data up. The header is still valid then.
    data: Pointer,
    /// Bytes put before the eager data to align it.
    padding: usize,
}

impl Loan {
    #[inline]
    fn new(mut message: Box<ActiveMessage>, alignment: usize) -> Self {
        // Even with no eager data this is a block of its own, so its address names the message.
        let data = &mut message.data;
        let padding =
            if data.as_ptr().addr() & (alignment - 1) == 0 { 0 } else { pad(data, alignment) };
        Self { data: data.as_mut_ptr().wrapping_add(padding).cast(), padding, message }
    }

    fn take_payload(&mut self) -> Payload {
        self.data = ptr::null_mut();
        if let Some((id, _)) = self.message.rendezvous.take() {
            return Payload::Rendezvous(id);
        }
        let mut data = mem::replace(&mut self.message.data, Vec::with_capacity(1));
        data.drain(..self.padding);
        Payload::Eager(data)
    }
}

#[cold]
fn pad(data: &mut Vec<u8>, alignment: usize) -> usize {
    data.reserve(alignment);
    let padding = data.as_ptr().addr().wrapping_neg() & (alignment - 1);
    let len = data.len();
    data.resize(len + padding, 0);
    data.copy_within(..len, padding);
    padding
}

impl Worker {
    pub fn set_handler(&self, id: u16, handler: Option<Handler>) {
        let (handlers, id) = (&mut self.inbox.borrow_mut().handlers, usize::from(id));
        handlers.resize(handlers.len().max(id + 1), None);
        handlers[id] = handler;
    }

    /// Takes the data that C names, which ends the application's hold on it.
    pub fn take_payload(&self, data: Pointer) -> Outcome<Payload> {
        self.settle(data, Loan::take_payload)
    }

    /// Ends the application's hold on the data that C names, without receiving it.
    pub fn release_payload(&self, data: Pointer) -> Outcome<()> {
        self.settle(data, |loan| loan.data = ptr::null_mut())
    }

    #[inline(never)]
    pub(super) fn deliver(&self, message: Box<ActiveMessage>) {
        let handler = self.inbox.borrow().handlers.get(usize::from(message.id)).copied().flatten();
        let plain = message.header.is_empty() && message.rendezvous.is_none();
        let handler = match handler {
            Some(handler) if plain || matches!(handler, Handler::Current(..)) => handler,
            Some(_) => return self.drop_message(message, "its handler is of the older kind"),
            None => return self.drop_message(message, "it has no handler"),
        };
        let (mut recv_attr, len) = match message.rendezvous {
            Some((_, len)) => (UCP_AM_RECV_ATTR_FLAG_RNDV, len),
            None => (UCP_AM_RECV_ATTR_FLAG_DATA, message.data.len()),
        };
        let reply_ep = message.reply.map_or(ptr::null_mut(), |id| {
            recv_attr |= UCP_AM_RECV_ATTR_FIELD_REPLY_EP;
            self.endpoint(id).raw()
        });
        let header_len = message.header.len();
        let header = if header_len == 0 { ptr::null() } else { message.header.as_ptr() };
        let loan = Loan::new(message, self.options.am_alignment);
        let data = loan.data;

        self.inbox.borrow_mut().lent.push(loan);
        let answer = match handler {
            Handler::Current(callback, arg) => {
                let param = ucp_am_recv_param_t { recv_attr, reply_ep };
                callback(arg, header, header_len, data, len, &raw const param)
            }
            Handler::Old(callback, arg) => {
                callback(arg, data, len, reply_ep, UCP_CB_PARAM_FLAG_DATA)
            }
        };
        let mut inbox = self.inbox.borrow_mut();
        match inbox.lent.pop() {
            Some(loan) if answer == Status::IN_PROGRESS && !loan.data.is_null() => {
                inbox.kept.insert(data, loan);
            }
            Some(loan) => self.engine().recycle(loan.message),
            None => {}
        }
    }

    fn settle<T>(&self, data: Pointer, end: impl FnOnce(&mut Loan) -> T) -> Outcome<T> {
        let mut inbox = self.inbox.borrow_mut();
        if let Some(loan) = inbox.lent.iter_mut().find(|l| l.data == data && !data.is_null()) {
            return Ok(end(loan));
        }
        let mut loan = inbox.kept.remove(&data).ok_or_else(|| {
            invalid!("{data:p} is not active-message data that the application still holds")
        })?;
        let result = end(&mut loan);
        self.engine().recycle(loan.message);
        Ok(result)
    }

    #[cold]
    fn drop_message(&self, message: Box<ActiveMessage>, why: &str) {
        log::warn!("dropping an active message with id {}: {why}", message.id);
        self.engine().recycle(message);
    }
}
