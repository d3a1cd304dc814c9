//! Passes the handles of shareable virtual and pool memory from its owner to a peer.
//!
//! A range may have thousands of blocks, and a descriptor crosses only a local socket. So an export names the owner's service
//! port, where the peer asks for them a few at a time when it first needs the memory. The owner keeps no record of that.

use std::time::Duration;

use super::context::GpuContext;
use super::driver::Shared;
use super::extent::Extent;
use super::installed::describe;
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::MemoryKind;
use crate::os::port::{Call, Port, Serve};
use crate::wire::greeting::{Purpose, prove, same};
use crate::wire::words::{Reader, Writer};
use crate::wire::{Export, ExportHandle, Handed, Request};

/// Descriptors on their way count against the user's limit, and each takes the service thread 100 us.
const BLOCKS_PER_CALL: usize = 16;
/// For the owner's next answer, and for a caller's request.
const PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE_WITH_CALLERS: Duration = Duration::from_millis(50);
const REFUSED: Error =
    Error::new(ErrorKind::Gpu, "the peer could not export its virtual or pool memory");

/// At least one handle of an export, from the block at `offset` on. It waits for the owner's service thread.
pub(super) fn fetch(export: &Export, offset: usize) -> Result<Vec<(Handed, Shared)>> {
    let ExportHandle::Port { port, .. } = export.handle else { return Err(REFUSED) };
    let call = Call::make(port, Writer::of(&Request::Share { export: *export, offset }).bytes())?;
    // A peer whose request for attention is lost here asks again.
    let (own, serve): (_, Serve) = (Port::current(), |port| serve(port, |_, _| {}));
    let (mut bytes, mut all) = ([0; Writer::CAPACITY], Vec::new());
    while all.len() < BLOCKS_PER_CALL
        && let Some((len, file)) =
            call.receive(&mut bytes, PATIENCE, own.as_deref().map(|own| (own, serve)))?
    {
        let handed @ (Handed::Block { fabric, .. } | Handed::Pool { fabric, .. }) =
            Reader(&bytes[..len]).take()?;
        all.push((
            handed,
            fabric.map(Shared::Fabric).or(file.map(Shared::Descriptor)).ok_or(REFUSED)?,
        ));
    }
    if all.is_empty() { Err(REFUSED) } else { Ok(all) }
}

/// Answers the calls that wait at a port, and gives `other` those that are not about GPU memory.
pub(crate) fn serve(port: &Port, mut other: impl FnMut(Request, &Call)) {
    while let Some(call) = port.accept() {
        let mut bytes = [0; Writer::CAPACITY];
        let Ok(Some((len, _))) = call.receive(&mut bytes, PATIENCE_WITH_CALLERS, None) else {
            continue;
        };
        match Reader(&bytes[..len]).take() {
            Ok(Request::Share { export, offset }) => {
                let _ = share(port, &call, &export, offset).inspect_err(|error| {
                    log::info!("GPU memory was not handed to a peer: {error}")
                });
            }
            Ok(request) => other(request, &call),
            Err(_) => {}
        }
    }
}

fn share(port: &Port, call: &Call, export: &Export, offset: usize) -> Result<()> {
    let ExportHandle::Port { size, proof, .. } = export.handle else { return Err(Error::REVOKED) };
    let is_proved = same(proof, prove(port.secret, Purpose::Export, export.id, export.base));
    let first =
        is_proved.then(|| describe(export.base as usize)).flatten().ok_or(Error::REVOKED)?;
    // The id shows that these are still the very blocks that were exported.
    let extent = Extent::of(&first, first.base, size)
        .ok()
        .filter(|at| at.id == export.id)
        .ok_or(Error::REVOKED)?;
    let (_current, sharing) =
        (GpuContext::owning(&first)?.enter()?, first.driver.sharing().ok_or(REFUSED)?);
    let send = |shared, handed: &dyn Fn(_) -> Handed| match shared {
        Shared::Descriptor(file) => call.send(Writer::of(&handed(None)).bytes(), Some(&file)),
        Shared::Fabric(handle) => call.send(Writer::of(&handed(Some(handle))).bytes(), None),
    };
    if first.kind == MemoryKind::Pool {
        let (pool, allocation) = sharing.export_pooled(&first)?;
        return send(pool, &|fabric| Handed::Pool { allocation, fabric });
    }
    extent.blocks_from(offset).take(BLOCKS_PER_CALL).try_for_each(|block| {
        send(sharing.export_block(&block)?, &|fabric| Handed::Block { size: block.size, fabric })
    })
}
