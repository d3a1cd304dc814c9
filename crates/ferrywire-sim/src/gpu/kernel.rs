//! Modules, and the one kernel that they may hold. It is known by its name: no device code is run.
//!
//! A module's handle also stands for its kernel.

use super::copy::{Side, Source, Transfer};
use super::stream::Work;
use super::{Error, Gpu, Handle, Piece, Result};

const KERNEL: &str = "ferrywire_copy_pieces";

/// How many pieces the kernel's parameter holds.
pub const MAX_PIECES: usize = 128;

impl Gpu {
    /// Waits for the context's work, as a real driver does.
    pub fn load_module(&mut self, image: &str) -> Result<Handle> {
        self.wait_for_context()?;
        if !image.contains(KERNEL) {
            return Err(Error::InvalidImage);
        }
        let (module, context) = (self.new_handle(), self.current()?);
        self.modules.insert(module, context);
        Ok(module)
    }

    pub fn unload_module(&mut self, module: Handle) -> Result {
        self.check_module(module)?;
        self.wait_for_context()?;
        self.modules.remove(&module);
        Ok(())
    }

    pub fn function(&mut self, module: Handle, name: &str) -> Result<Handle> {
        self.check_module(module)?;
        if name == KERNEL { Ok(module) } else { Err(Error::NotFound) }
    }

    /// A bad address is not noticed here: it faults the context when the kernel runs.
    pub fn launch(&mut self, function: Handle, pieces: &[Piece], stream: Handle) -> Result {
        let (stream, context) = self.stream_for_work(stream)?;
        if self.check_module(function)? != context {
            return Err(Error::InvalidHandle);
        }
        // Blocks run in no particular order.
        for &Piece { dst, src, len } in pieces.iter().rev() {
            let (dst, src) = (Side::Kernel(dst), Source::Memory(Side::Kernel(src)));
            self.enqueue(stream, Work::Transfer(Transfer { dst, src, len }));
        }
        Ok(())
    }

    /// Returns the current context, if the module was loaded in it.
    fn check_module(&mut self, module: Handle) -> Result<Handle> {
        let current = self.current()?;
        if self.modules.get(&module) == Some(&current) {
            Ok(current)
        } else {
            Err(Error::InvalidHandle)
        }
    }
}
