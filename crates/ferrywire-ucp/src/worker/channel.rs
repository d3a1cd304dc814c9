//! The handles of a worker's channels.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use ferrywire_engine::{self as engine, ChannelOptions, Completion, EndpointId, Started};

use super::Worker;
use crate::pointer::{Handle, Named, Param};
use crate::status::Reply;

/// What stands behind a `ferrywire_channel_h`.
pub struct Channel {
    worker: NonNull<Worker>,
    pub engine: engine::Channel,
}

impl Named for Channel {
    const NAME: &str = "channel";
}

impl Channel {
    pub fn worker<'a>(&self) -> &'a Worker {
        // SAFETY: the worker is boxed, and outlives its channels.
        unsafe { self.worker.as_ref() }
    }
}

impl Worker {
    /// Fills `place` if, and only if, it answers with a request.
    pub fn open_channel(
        &self,
        to: EndpointId,
        options: ChannelOptions,
        place: &mut MaybeUninit<Handle<Channel>>,
        param: Param,
    ) -> Reply {
        self.control(param, |engine, token| match engine.open_channel(to, options, token) {
            Ok((channel, started)) => {
                let handle = Handle::new(Channel { worker: self.into(), engine: channel });
                self.channels.borrow_mut().push(*place.write(handle));
                engine.postpone(token, started)
            }
            Err(error) => Started::Done(Completion { result: Err(error), tag: 0, len: 0 }),
        })
    }

    pub fn close_channel(&self, handle: Handle<Channel>, param: Param) -> Reply {
        self.control(param, |engine, token| {
            self.channels.borrow_mut().retain(|other| other.raw() != handle.raw());
            // SAFETY: by the header's contract the handle ends with its close.
            match unsafe { handle.take() } {
                Ok(channel) => engine.close_channel(channel.engine, token),
                Err(_) => super::done(),
            }
        })
    }
}
