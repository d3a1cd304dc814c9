//! Entry points for completion channels and asynchronous events.

use std::ffi::{c_int, c_uint, c_void};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use ferrywire_sys::verbs::*;

use super::connection::{Context, Object, connect, entry_points, errno};
use crate::fabric::protocol::{Call, Event, Handle, Result};

pub type Channel = Object<ibv_comp_channel, (UnixStream, Handle)>;

/// Waits, unless the program has made the socket non-blocking.
fn next(context: &Context, mut socket: &UnixStream, source: Handle) -> Result<Event> {
    loop {
        socket.read_exact(&mut [0]).map_err(errno)?;
        if let Some(event) = context.ask(&Call::NextEvent { source })? {
            return Ok(event);
        }
    }
}

entry_points! {
    fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
        let own: (UnixStream, _) = connect(&Call::Listen { context: Context::of(context).handle, is_channel: true })?;
        let mut public = ibv_comp_channel::default();
        (public.context, public.fd) = (context, own.0.as_raw_fd());
        Ok(Channel::new(public, own).hand_out())
    }

    fn ibv_destroy_comp_channel(public: *mut ibv_comp_channel) -> () {
        let channel = public.cast::<Channel>();
        Context::of((*public).context).destroy((*channel).own.1, channel)
    }

    fn ibv_get_cq_event(channel: *mut ibv_comp_channel, queue: *mut *mut ibv_cq, given: *mut *mut c_void) -> c_int {
        let (socket, handle) = &(*channel.cast::<Channel>()).own;
        *queue = next(Context::of((*channel).context), socket, *handle)?.cookie as *mut _;
        *given = (**queue).cq_context;
        Ok(0)
    }

    fn ibv_ack_cq_events(queue: *mut ibv_cq, events: c_uint) -> () {
        Context::of((*queue).context).ask(&Call::Acknowledge { object: (*queue).handle, events })
    }

    fn ibv_get_async_event(context: *mut ibv_context, event: *mut ibv_async_event) -> c_int {
        let context = Context::of(context);
        let Event { cookie, sort, .. } = next(context, &context.events, context.handle)?;
        event.write(ibv_async_event { element: cookie as usize, event_type: sort });
        Ok(0)
    }

    fn ibv_ack_async_event(event: *mut ibv_async_event) -> () {
        let (completions, queue) = ((*event).element as *mut ibv_cq, (*event).element as *mut ibv_qp);
        let (context, object) = match (*event).event_type {
            IBV_EVENT_DEVICE_FATAL | IBV_EVENT_PORT_ACTIVE | IBV_EVENT_PORT_ERR => return Ok(()),
            IBV_EVENT_CQ_ERR => ((*completions).context, (*completions).handle),
            _ => ((*queue).context, (*queue).handle),
        };
        Context::of(context).ask(&Call::Acknowledge { object, events: 1 })
    }
}
