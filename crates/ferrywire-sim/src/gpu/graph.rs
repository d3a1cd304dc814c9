//! Graphs, executable or not. Each is the work that one stream has captured, in order.

use std::sync::Arc;

use super::stream::Work;
use super::{Error, Gpu, Handle, Result};

/// Something that is dropped with the last graph or launch that holds it.
pub type UserObject = Arc<dyn Send + Sync>;

impl Gpu {
    pub fn instantiate(&mut self, graph: Handle) -> Result<Handle> {
        let (copy, handle) = (self.graph(graph)?.clone(), self.new_handle());
        self.graphs.insert(handle, copy);
        Ok(handle)
    }

    pub fn launch_graph(&mut self, graph: Handle, stream: Handle) -> Result {
        let ((stream, _), mut all) = (self.stream(stream)?, self.graph(graph)?.clone());
        all.sort_by_key(|work| matches!(work, Work::Keep { .. }));
        all.into_iter().for_each(|work| self.enqueue(stream, work));
        Ok(())
    }

    pub fn destroy_graph(&mut self, graph: Handle) -> Result {
        self.graphs.remove(&graph).map(drop).ok_or(Error::InvalidValue)
    }

    pub fn create_user_object(&mut self, object: UserObject) -> Handle {
        let handle = self.new_handle();
        self.user_objects.insert(handle, object);
        handle
    }

    /// Gives the graph the creator's reference.
    pub fn move_user_object(&mut self, object: Handle, graph: Handle) -> Result {
        let _object = self.user_objects.remove(&object).ok_or(Error::InvalidValue)?;
        self.graph(graph).map(|graph| graph.push(Work::Keep { _object }))
    }

    fn graph(&mut self, graph: Handle) -> Result<&mut Vec<Work>> {
        self.graphs.get_mut(&graph).ok_or(Error::InvalidValue)
    }
}
