//! Contexts, and each thread's stack of them.
//!
//! A handle names a slot. Slots are reused as eagerly as a real driver reuses heap addresses, so only
//! the id tells one life of a context from the next. Slot `n < DEVICES` is device `n`'s primary.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::{DEVICES, Device, Error, Gpu, Handle, Result};

const FIRST_HANDLE: Handle = 0x1000;

pub struct Contexts {
    slots: Vec<Context>,
    /// Kept here, not in thread-local storage, so that exit handlers can still call the driver.
    stacks: BTreeMap<u64, Vec<Handle>>,
    last_id: u64,
    last_thread: u64,
}

#[derive(Default)]
pub struct Context {
    pub device: Device,
    pub id: u64,
    pub default_stream: Handle,
    /// A fault is sticky: everything in the context fails until it is reset.
    pub faulted: bool,
    /// Whether every copy and fill that is not asynchronous by name has finished when it returns.
    pub synchronous: bool,
    alive: bool,
    retains: u32,
}

impl Contexts {
    pub(super) fn new() -> Self {
        let slots = (0..DEVICES).map(|device| Context { device, ..Context::default() }).collect();
        Self { slots, stacks: BTreeMap::new(), last_id: 0, last_thread: 0 }
    }

    fn stack(&mut self) -> &mut Vec<Handle> {
        thread_local!(static THREAD: Cell<u64> = const { Cell::new(0) });
        if THREAD.get() == 0 {
            self.last_thread += 1;
            THREAD.set(self.last_thread);
        }
        self.stacks.entry(THREAD.get()).or_default()
    }

    fn slot(&self, context: Handle) -> Result<usize> {
        let slot = context.wrapping_sub(FIRST_HANDLE) as usize;
        if slot < self.slots.len() { Ok(slot) } else { Err(Error::InvalidContext) }
    }
}

fn handle(slot: usize) -> Handle {
    FIRST_HANDLE + slot as Handle
}

impl Gpu {
    /// A context that is alive, though it may have faulted.
    pub fn context(&mut self, context: Handle) -> Result<&mut Context> {
        let slot = self.contexts.slot(context)?;
        Some(&mut self.contexts.slots[slot]).filter(|c| c.alive).ok_or(Error::ContextDestroyed)
    }

    /// Passes `context` through if it can take work.
    pub fn usable(&mut self, context: Handle) -> Result<Handle> {
        if self.context(context)?.faulted { Err(Error::IllegalAddress) } else { Ok(context) }
    }

    /// The top of this thread's stack, dead or alive, or zero.
    pub fn top(&mut self) -> Handle {
        self.contexts.stack().last().copied().unwrap_or(0)
    }

    /// This thread's context, if it can take work.
    pub fn current(&mut self) -> Result<Handle> {
        let top = self.top();
        self.usable(top)
    }

    pub fn current_device(&mut self) -> Result<Device> {
        let top = self.top();
        Ok(self.context(top)?.device)
    }

    pub fn push(&mut self, context: Handle) -> Result {
        self.follow(context)?;
        self.contexts.stack().push(context);
        Ok(())
    }

    /// For a call that a real driver serves from the memory behind the handle.
    pub fn follow(&mut self, context: Handle) -> Result {
        let slot = self.contexts.slot(context)?;
        if slot >= DEVICES && !self.contexts.slots[slot].alive {
            self.misuse(format_args!(
                "was given a destroyed context: a real driver uses freed memory"
            ));
        }
        Ok(())
    }

    pub fn pop(&mut self) -> Result<Handle> {
        self.contexts.stack().pop().ok_or(Error::InvalidContext)
    }

    /// Replaces the top of the stack. Zero only pops it.
    pub fn set_current(&mut self, context: Handle) -> Result {
        if context != 0 {
            self.contexts.slot(context)?;
        }
        self.contexts.stack().pop();
        if context == 0 { Ok(()) } else { self.push(context) }
    }

    /// Makes a context and pushes it.
    pub fn create_context(&mut self, device: Device) -> Result<Handle> {
        let slots = &mut self.contexts.slots;
        let slot = (DEVICES..slots.len()).find(|&slot| !slots[slot].alive).unwrap_or_else(|| {
            slots.push(Context::default());
            slots.len() - 1
        });
        slots[slot].device = device;
        self.start(slot);
        self.push(handle(slot)).map(|()| handle(slot))
    }

    pub fn destroy_context(&mut self, context: Handle) -> Result {
        self.context(context)?;
        let slot = self.contexts.slot(context)?;
        if slot < DEVICES {
            return Err(Error::InvalidContext);
        }
        self.end(slot);
        self.contexts.stack().pop_if(|top| *top == context);
        Ok(())
    }

    /// Turning it on synchronises the current context.
    pub fn set_context_synchronous(&mut self, on: bool) -> Result {
        let current = self.current()?;
        if on && !self.context(current)?.synchronous {
            self.synchronize_context()?;
        }
        self.context(current)?.synchronous = on;
        Ok(())
    }

    pub fn primary_is_active(&self, device: Device) -> bool {
        self.contexts.slots[device].alive
    }

    pub fn retain_primary(&mut self, device: Device) -> Handle {
        if !self.primary_is_active(device) {
            self.start(device);
        }
        self.contexts.slots[device].retains += 1;
        handle(device)
    }

    pub fn release_primary(&mut self, device: Device) -> Result {
        let retains = &mut self.contexts.slots[device].retains;
        *retains = retains.checked_sub(1).ok_or(Error::InvalidContext)?;
        if *retains == 0 {
            self.end(device);
        }
        Ok(())
    }

    /// Ends the primary context's life, but leaves its reference count.
    pub fn reset_primary(&mut self, device: Device) {
        self.end(device);
    }

    fn start(&mut self, slot: usize) {
        let default_stream = self.add_stream(handle(slot), false);
        self.contexts.last_id += 1;
        let context = &mut self.contexts.slots[slot];
        let id = self.contexts.last_id;
        *context = Context {
            id,
            default_stream,
            faulted: false,
            synchronous: false,
            alive: true,
            ..*context
        };
    }

    /// Pool and virtual memory belong to the device, and so outlive the context.
    fn end(&mut self, slot: usize) {
        let context = handle(slot);
        self.drain(|owner| owner == context);
        self.streams.retain(|_, stream| stream.context != context);
        self.captures.retain(|stream, _| self.streams.contains_key(stream));
        self.events.retain(|_, event| event.context != context);
        self.modules.retain(|_, owner| *owner != context);
        self.regions.retain(|_, region| region.context != Some(context));
        self.contexts.slots[slot].alive = false;
    }
}
