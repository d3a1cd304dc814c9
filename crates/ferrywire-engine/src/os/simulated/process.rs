//! Processes, which in truth share one address space.

use std::io;

use super::{happens, preempt, with};
use crate::error::Result;
use crate::kinds::Direction;
use crate::os::linux::process::{self as linux, Remote};
use crate::span::Span;

pub(super) struct Process {
    is_alive: bool,
    /// Whether others may copy to and from its memory. Half of the rest also hide their descriptors.
    is_attachable: bool,
}

/// Makes a process, which is the current one from now on.
pub(crate) fn spawn(is_attachable: bool) -> i32 {
    with(|kernel| {
        kernel.current = kernel.processes.len();
        kernel.processes.push(Process { is_alive: true, is_attachable });
    });
    id()
}

pub(crate) fn switch_to(pid: i32) {
    with(|kernel| kernel.current = pid as usize);
}

/// Ends the current process, and closes its sockets.
pub(crate) fn exit() {
    with(|kernel| {
        kernel.processes[kernel.current].is_alive = false;
        for socket in 0..kernel.sockets.len() {
            if kernel.sockets[socket].owner == kernel.current {
                kernel.close(socket);
            }
        }
    });
}

pub(crate) fn id() -> i32 {
    with(|kernel| kernel.current as i32)
}

pub(crate) fn descriptor_path(pid: i32, descriptor: u64) -> String {
    let is_open = with(|kernel| {
        let Process { is_alive, is_attachable } = kernel.processes[pid as usize];
        is_alive && (is_attachable || pid % 2 == 0)
    });
    linux::descriptor_path(if is_open { linux::id() } else { 0 }, descriptor)
}

pub(crate) fn copy(
    pid: i32,
    direction: Direction,
    local: &[Span],
    remote: &[Remote],
) -> io::Result<usize> {
    // Nothing can stop a copy that has got here, so this is the worst place to stand still.
    (0..8).for_each(|_| preempt());
    let breaks = with(|kernel| match kernel.processes[pid as usize] {
        Process { is_alive: false, .. } => Err(io::Error::from_raw_os_error(libc::ESRCH)),
        Process { is_attachable: false, .. } => Err(io::Error::from_raw_os_error(libc::EPERM)),
        _ => Ok(happens(kernel.faults.broken_copies)),
    })?;
    let half = [Remote { len: remote[0].len / 2, ..remote[0] }];
    let moved = linux::copy(linux::id(), direction, local, if breaks { &half } else { remote });
    preempt();
    moved
}

pub(crate) fn random() -> Result<u64> {
    Ok(fastrand::u64(1..))
}

/// The same on every machine, so that a seed is too.
pub(crate) fn is_amd() -> bool {
    false
}
