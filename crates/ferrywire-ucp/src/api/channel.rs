//! `ferrywire_channel_*`. `include/ferrywire.h` documents them.

use std::ffi::{c_char, c_uint};
use std::ptr;
use std::time::Duration;

use ferrywire_engine::{self as engine, ChannelOptions};

use super::extensions::StreamArgument;
use crate::abi::*;
use crate::datatype::Data;
use crate::pointer::{Handle, Out, Param, array, null};
use crate::request::Kind;
use crate::status::{Outcome, Reply, Status, invalid};
use crate::worker::{Channel, Endpoint};

const FERRYWIRE_CHANNEL_SEND: c_uint = 1;
const FERRYWIRE_CHANNEL_RECV: c_uint = 2;

/// `ferrywire_channel_params_t`.
#[repr(C)]
struct Params {
    direction: c_uint,
    tag: u64,
    buffer: Data,
    length: usize,
    timeout: f64,
}

impl Params {
    fn get(&self) -> Outcome<ChannelOptions> {
        if ![FERRYWIRE_CHANNEL_SEND, FERRYWIRE_CHANNEL_RECV].contains(&self.direction) {
            return Err(invalid!(
                "the channel's direction {} is neither of the two",
                self.direction
            ));
        } else if self.timeout.is_nan() || self.timeout < 0.0 {
            return Err(invalid!("the channel's timeout {} is no length of time", self.timeout));
        }
        Ok(ChannelOptions {
            sends: self.direction == FERRYWIRE_CHANNEL_SEND,
            tag: self.tag,
            buffer: self.buffer.bytes(self.length, false)?,
            // One that is too long to count never passes.
            timeout: Duration::try_from_secs_f64(self.timeout).ok().filter(|_| self.timeout != 0.0),
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_channel_open(
    endpoint: Handle<Endpoint>,
    params: Option<&Params>,
    channel: Out<Handle<Channel>>,
    param: Param,
) -> Reply {
    Reply::of(|| {
        let ((worker, id), place) = (endpoint.route()?, channel.required()?);
        let _guard = worker.lock();
        worker.may_wait(param)?;
        Ok(match params.ok_or_else(|| null("channel's parameters")).and_then(Params::get) {
            Ok(options) => worker.open_channel(id, options, place, param),
            Err(status) => worker.answer(Kind::Send, param, status),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_channel_start(
    stream: StreamArgument,
    channels: *const Handle<Channel>,
    count: usize,
) -> Status {
    Status::of(|| {
        // SAFETY: by the header's contract there are so many.
        let handles = unsafe { array(channels, count, "array of channels") }?;
        handles.iter().try_for_each(|handle| handle.get().map(drop))?;
        let channels = handles.iter().filter_map(|handle| handle.peek()).map(|at| &at.engine);
        Ok(engine::Channel::start(stream.get()?, channels)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_channel_status(channel: Handle<Channel>) -> Status {
    Status::of(|| channel.get()?.engine.status()?.map(drop).ok_or(Status(UCS_INPROGRESS)))
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_channel_path(channel: Handle<Channel>) -> *const c_char {
    let path = channel.get().ok().and_then(|channel| channel.engine.path());
    path.map_or(ptr::null(), |path| path.c_name().as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_channel_close(channel: Handle<Channel>, param: Param) -> Reply {
    Reply::of(|| {
        let worker = channel.get()?.worker();
        let _guard = worker.lock();
        worker.may_wait(param)?;
        Ok(worker.close_channel(channel, param))
    })
}
