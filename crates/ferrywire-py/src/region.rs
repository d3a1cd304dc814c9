//! Memory that is open to peers.

use ferrywire::{Access, Context, SharedWorker};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyTuple};

use crate::array::{Array, Lent};
use crate::errors::raised;
use crate::stream;

/// Arrays that peers can read and write with `key`, until it is closed or collected.
#[pyclass(module = "ferrywire", frozen)]
pub struct Region {
    /// One for each layer, and none once it is closed.
    layers: Mutex<Vec<(ferrywire::Region<Lent>, Array)>>,
    /// The bytes that a peer gives to `Peer.open`.
    #[pyo3(get)]
    key: Py<PyBytes>,
    /// It serves the peers.
    _worker: SharedWorker,
}

/// The layers of a region, of a list of arrays, or of one array.
pub fn layers(worker: &SharedWorker, object: &Bound<PyAny>) -> PyResult<Vec<Array>> {
    let (layers, if_none): (Vec<_>, _) = if let Ok(region) = object.cast::<Region>() {
        let layers = region.get().layers.lock();
        (layers.iter().map(|(_, array)| array.clone()).collect(), "the region has been closed")
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        let arrays = object.try_iter()?.map(|array| stream::finished(worker, &array?));
        (arrays.collect::<PyResult<_>>()?, "the list of arrays is empty")
    } else {
        return Ok(vec![stream::finished(worker, object)?]);
    };
    if layers.is_empty() { Err(PyValueError::new_err(if_none)) } else { Ok(layers) }
}

impl Region {
    pub fn new(
        context: &Context,
        worker: &SharedWorker,
        object: &Bound<PyAny>,
        readonly: bool,
    ) -> PyResult<Self> {
        let register = |array: Array| {
            let access =
                if array.is_writable && !readonly { Access::ReadWrite } else { Access::Read };
            Ok((context.register_foreign(array.clone().lend(), access).map_err(raised)?, array))
        };
        let arrays = layers(worker, object)?.into_iter();
        let layers: Vec<_> =
            object.py().detach(|| arrays.map(register).collect::<PyResult<_>>())?;
        let key: Vec<_> = layers.iter().flat_map(|(region, _)| region.key()).collect();
        let key = PyBytes::new(object.py(), &key).unbind();
        Ok(Self { layers: Mutex::new(layers), key, _worker: worker.clone() })
    }
}

#[pymethods]
impl Region {
    /// Revokes the key, and lets go of the arrays. It waits for writes that are landing.
    fn close(&self, py: Python) {
        let layers = std::mem::take(&mut *self.layers.lock());
        let revoke = |(region, array): (ferrywire::Region<Lent>, _)| (region.revoke(), array);
        py.detach(|| layers.into_iter().map(revoke).collect::<Vec<_>>());
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python, _exception: &Bound<PyTuple>) {
        self.close(py);
    }
}
