//! A peer's region, and the transfers of blocks to and from it.

use std::sync::Arc;

use ferrywire::{Blocks, RemoteKey};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::Array;
use crate::link::Link;
use crate::request::{Request, Transfer};
use crate::{ids, region};

/// A peer's `Region`, from `Peer.open`.
#[pyclass(module = "ferrywire", frozen)]
pub struct RemoteRegion {
    /// One for each layer.
    pub keys: Vec<RemoteKey>,
    pub link: Arc<Link>,
}

struct Table<'a, 'py> {
    remote_ids: &'a Bound<'py, PyAny>,
    local_ids: &'a Bound<'py, PyAny>,
    block_bytes: usize,
    notify: Option<u64>,
}

#[pymethods]
impl RemoteRegion {
    /// The length of each layer in bytes.
    #[getter]
    fn layer_bytes(&self) -> Vec<usize> {
        self.keys.iter().map(RemoteKey::region_len).collect()
    }

    /// Fills the blocks `local_ids` of each layer of `local` from the peer's `remote_ids`.
    #[pyo3(signature = (local, *, remote_ids, local_ids, block_bytes, notify = None))]
    fn read_blocks<'py>(
        &self,
        local: &Bound<'py, PyAny>,
        remote_ids: &Bound<'py, PyAny>,
        local_ids: &Bound<'py, PyAny>,
        block_bytes: usize,
        notify: Option<u64>,
    ) -> PyResult<Request> {
        self.start(false, local, Table { remote_ids, local_ids, block_bytes, notify })
    }

    /// The same the other way. The request ends when the blocks have landed.
    #[pyo3(signature = (local, *, remote_ids, local_ids, block_bytes, notify = None))]
    fn write_blocks<'py>(
        &self,
        local: &Bound<'py, PyAny>,
        remote_ids: &Bound<'py, PyAny>,
        local_ids: &Bound<'py, PyAny>,
        block_bytes: usize,
        notify: Option<u64>,
    ) -> PyResult<Request> {
        self.start(true, local, Table { remote_ids, local_ids, block_bytes, notify })
    }
}

impl RemoteRegion {
    fn start(&self, writes: bool, local: &Bound<PyAny>, table: Table) -> PyResult<Request> {
        let (layers, Self { keys, link }) = (region::layers(&self.link.worker, local)?, self);
        let (local_ids, remote_ids) = self.check(&layers, &table)?;
        let lend = |array: Array| if writes { Ok(array.lend()) } else { array.lend_mut() };
        let lent = layers.into_iter().map(lend).collect::<PyResult<Vec<_>>>()?;
        let blocks = Blocks::new(table.block_bytes, &local_ids, &remote_ids);
        let blocks = table.notify.into_iter().fold(blocks, Blocks::notify);
        // Between host buffers the copy itself may be made here.
        let request = local.py().detach(|| {
            link.with(lent, |endpoint, lent| match writes {
                true => endpoint.write_blocks(keys, lent, blocks),
                false => endpoint.read_blocks(keys, lent, blocks),
            })
        })?;
        Ok(Request::new(&link.worker, Transfer::new(request, None)))
    }

    /// The local and the remote ids. The engine checks them too, but cannot say which one is wrong.
    fn check(&self, layers: &[Array], table: &Table) -> PyResult<(Vec<u64>, Vec<u64>)> {
        let refuse = |why: String| Err(PyValueError::new_err(why));
        if layers.len() != self.keys.len() {
            let (here, there) = (layers.len(), self.keys.len());
            return refuse(format!(
                "there are {here} local layers, and the peer's region has {there}"
            ));
        }
        if table.block_bytes == 0 {
            return refuse("block_bytes is 0".into());
        }
        let blocks = |shortest: Option<usize>| shortest.unwrap_or(0) / table.block_bytes;
        let here = (blocks(layers.iter().map(|array| array.len).min()), "the local array");
        let there =
            (blocks(self.keys.iter().map(RemoteKey::region_len).min()), "the peer's region");
        let local = ids::read(table.local_ids, "local_ids", here)?;
        let remote = ids::read(table.remote_ids, "remote_ids", there)?;
        if local.len() != remote.len() {
            return refuse(format!(
                "there are {} local_ids, and {} remote_ids",
                local.len(),
                remote.len()
            ));
        }
        Ok((local, remote))
    }
}
