//! The one socket through which all the workers of a machine wake a worker. Its name also shows that the worker lives.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::error::{Error, Result};
use crate::os::fork::Descriptor;

/// More than the kernel queues, and few enough that a flood cannot keep us reading.
const MOST_RINGS: usize = 1024;

#[derive(Debug)]
pub(crate) struct Doorbell(Descriptor);

impl Doorbell {
    pub(crate) fn open(worker: u64) -> Result<Self> {
        let bound = open().and_then(|socket| net::bind(&socket, &name(worker)?).map(|()| socket));
        bound.map(Self).map_err(|errno| Error::os("opening the worker's doorbell", errno))
    }

    /// Makes the doorbell of `worker` readable. If that fails, it is readable already or gone.
    pub(crate) fn ring(&self, worker: u64) {
        let send = |from: &Descriptor| net::sendto(from, &[0], SendFlags::NOSIGNAL, &name(worker)?);
        // A datagram counts against its sender until it is read, so a few hundred workers that are slow to wake fill a socket.
        if send(&self.0) == Err(Errno::AGAIN) {
            let _ = open().and_then(|fresh| send(&fresh));
        }
    }

    pub(crate) fn silence(&self) {
        let has_rung = |_: &_| net::recv(&self.0, &mut [0; 1], RecvFlags::empty()).is_ok();
        (0..MOST_RINGS).take_while(has_rung).count();
    }

    /// A test of whether a worker is gone, which that worker does not notice. Without a descriptor to spare, none is.
    pub(crate) fn probe() -> impl Fn(u64) -> bool {
        let socket = open();
        move |worker| {
            let connect = |socket| net::connect(socket, &name(worker)?);
            socket.as_ref().is_ok_and(|socket| connect(socket) == Err(Errno::CONNREFUSED))
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn open() -> rustix::io::Result<Descriptor> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Descriptor::open(|| net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None))
}

fn name(worker: u64) -> rustix::io::Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("ferrywire-bell/{worker:016x}").as_bytes())
}
