//! Opens a peer's registered GPU memory to the application's kernels.

use super::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::{Foreign, Window};
use crate::ids::EndpointId;
use crate::kinds::Access;
use crate::memory::RemoteKey;
use crate::policy::Reach;
use crate::proto::Protocols;
use crate::transport::{Links, Peer};

impl Engine {
    /// Maps a key's memory from the peer's address `remote` on, for the kernels of the calling thread's GPU context to
    /// read and write. `None` until a listener has answered, which takes progress.
    pub fn open_window(
        &mut self,
        endpoint: EndpointId,
        key: &RemoteKey,
        remote: u64,
    ) -> Result<Option<Window>> {
        let peer = self.proto.endpoints.usable(endpoint)?.peer;
        self.call(|Protocols { io, .. }| {
            if io.links[peer].worker == 0 {
                return Ok(None);
            }
            io.movers.open_key(&mut io.links, peer, key);
            let at = foreign(&io.links, &io.links[peer], key, remote)?;
            Window::open(&mut io.movers.gpu.lanes, &at, io.links.pace.now).map(Some)
        })
    }
}

/// Names the memory, or says why no kernel can reach it. A kernel has no slower path to fall back on.
fn foreign<'a>(links: &Links, peer: &Peer, key: &'a RemoteKey, remote: u64) -> Result<Foreign<'a>> {
    let unreachable = |cause| Error::new(ErrorKind::Unreachable, cause);
    let offset = key.key().offset_of(remote, 0, Access::WRITE)?;
    let shown = key.key().exposure.gpu();
    let shown = shown.ok_or(unreachable("kernels reach only a peer's exported GPU memory"))?;
    let export = if peer.capabilities.reach == Reach::Worker || peer.is_in_this_process() {
        None
    } else if !links.context.config().transports.ipc_of(shown.device.vendor) {
        return Err(unreachable("UCX_TLS leaves out GPU IPC, which kernels need to reach a peer"));
    } else if !peer.capabilities.is_near(true) {
        return Err(unreachable("kernels reach only the GPUs of peers on this machine"));
    } else {
        let cause = "the driver cannot export the peer's memory, which is managed or has no shareable handle type";
        Some((peer.worker, shown.export.as_ref().ok_or(unreachable(cause))?))
    };
    // Beside a network link, the peer's table of keys is in sight only once the two have exchanged something.
    if !key.is_live().unwrap_or(peer.pid().is_err()) {
        return Err(Error::REVOKED);
    }
    Ok(key.naming(Foreign {
        device: shown.device,
        export,
        pid: peer.pid().ok(),
        address: shown.address.wrapping_add(offset as u64),
        len: key.len() - offset,
        ready: 0,
        key: None,
    }))
}
