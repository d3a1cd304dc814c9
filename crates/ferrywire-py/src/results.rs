//! The plain values that calls answer.

use pyo3::prelude::*;

/// A message that has been received: its sender's `tag`, and its length `nbytes`.
#[pyclass(module = "ferrywire", frozen, get_all)]
pub struct Received {
    pub tag: u64,
    pub nbytes: usize,
}

/// The `messages` and `bytes` that have gone by one `path`, from one kind of `memory`.
#[pyclass(module = "ferrywire", frozen, get_all)]
pub struct Traffic {
    path: &'static str,
    memory: &'static str,
    messages: u64,
    bytes: u64,
}

/// The `path` that a message would take, and why each faster one is `ruled_out`.
#[pyclass(module = "ferrywire", frozen)]
pub struct Explanation(pub ferrywire::Explanation);

impl From<ferrywire::Traffic> for Traffic {
    fn from(ferrywire::Traffic { path, memory, messages, bytes, .. }: ferrywire::Traffic) -> Self {
        Self { path: path.name(), memory: memory.name(), messages, bytes }
    }
}

#[pymethods]
impl Received {
    fn __repr__(&self) -> String {
        format!("Received(tag={}, nbytes={})", self.tag, self.nbytes)
    }
}

#[pymethods]
impl Traffic {
    fn __repr__(&self) -> String {
        let Self { path, memory, messages, bytes } = self;
        format!("Traffic(path='{path}', memory='{memory}', messages={messages}, bytes={bytes})")
    }
}

#[pymethods]
impl Explanation {
    #[getter]
    fn path(&self) -> &'static str {
        self.0.path.name()
    }

    #[getter]
    fn ruled_out(&self) -> Vec<(&'static str, &str)> {
        self.0.ruled_out.iter().map(|at| (at.path.name(), &*at.reason)).collect()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
