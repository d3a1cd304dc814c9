//! What stands behind a `ucp_context_h`. It never changes, so any thread may use it.

use std::ffi::{CStr, CString, c_uint};
use std::sync::Arc;

use ferrywire_engine::{self as engine, Path, config::Config};

use crate::pointer::Named;
use crate::request::ClientArea;
use crate::status::Outcome;

/// Workers hold a clone, so they may outlive `ucp_cleanup`.
#[derive(Clone)]
pub struct Context {
    pub engine: Arc<engine::Context>,
    pub client_area: ClientArea,
    pub thread_mode: c_uint,
    pub name: Option<String>,
    /// The devices that `ucp_ep_query` names for TCP and RDMA. Each is known only if there is just one.
    tcp_device: CString,
    rdma_device: CString,
    fabric_device: CString,
}

impl Named for Context {
    const NAME: &str = "context";
}

impl Named for Config {
    const NAME: &str = "configuration";
}

impl Context {
    pub fn new(
        config: Config,
        client_area: ClientArea,
        thread_mode: c_uint,
        name: Option<String>,
    ) -> Outcome<Self> {
        let engine = engine::Context::new(config)?;
        let [tcp_device, rdma_device, fabric_device] =
            ["tcp", "rc_verbs", "ofi"].map(|transport| {
                let mut resources = engine.resources();
                resources.retain(|resource| resource.transport == transport);
                let device = if let [only] = &resources[..] { &only.device } else { "any" };
                CString::new(device).unwrap_or_default()
            });
        Ok(Self { engine, client_area, thread_mode, name, tcp_device, rdma_device, fabric_device })
    }

    /// UCX's names for the transport and the device of a link.
    pub fn transport(&self, link: Path) -> (&CStr, &CStr) {
        match link {
            Path::Loopback => (c"self", c"memory"),
            Path::Tcp => (c"tcp", &self.tcp_device),
            Path::Verbs => (c"rc_verbs", &self.rdma_device),
            Path::Fabric => (c"ofi", &self.fabric_device),
            _ => (c"posix", c"memory"),
        }
    }
}
