//! Registered buffers for datagrams. The pool grows as they are needed, so peers that stall never starve the others.

use crate::error::Result;
use crate::fabric::{Endpoint, Pin};
use crate::os::mapping::Mapping;
use crate::span::Span;
use crate::transport::segment::SEGMENT;
use crate::verbs::Rights;
use crate::wire::fabric::Header;

pub(super) const DATAGRAM: usize = Header::LEN + SEGMENT;
const STRIDE: usize = DATAGRAM.next_multiple_of(64);
const BUFFERS_PER_SLAB: usize = 64;

pub(crate) struct Buffer {
    pub(crate) span: Span,
    pub(super) descriptor: usize,
}

#[derive(Default)]
pub(super) struct Pool {
    free: Vec<Buffer>,
    slabs: Vec<(Pin, Mapping)>,
}

impl Pool {
    pub(super) fn take(&mut self, endpoint: &Endpoint) -> Result<Buffer> {
        loop {
            match self.free.pop() {
                Some(buffer) => return Ok(buffer),
                None => self.grow(endpoint)?,
            }
        }
    }

    pub(super) fn give_back(&mut self, buffer: Buffer) {
        self.free.push(buffer);
    }

    #[cold]
    fn grow(&mut self, endpoint: &Endpoint) -> Result<()> {
        let slab = Mapping::private(BUFFERS_PER_SLAB * STRIDE)?;
        let pin = endpoint.pin(slab.span(), None, Rights::SINK)?;
        let buffer = |at| Buffer {
            span: slab.span().part(at * STRIDE, DATAGRAM),
            descriptor: pin.descriptor,
        };
        self.free.extend((0..BUFFERS_PER_SLAB).map(buffer));
        self.slabs.push((pin, slab));
        Ok(())
    }
}
