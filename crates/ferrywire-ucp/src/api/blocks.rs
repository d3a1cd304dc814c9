//! `ferrywire_read_blocks` and `ferrywire_write_blocks`. `include/ferrywire.h` documents them.

use ferrywire_engine::{Blocks, Layer, RemoteKey};

use crate::datatype::{Data, said_to_be_host};
use crate::pointer::{Handle, Param, array, null};
use crate::request::Kind;
use crate::status::{Outcome, Reply};
use crate::worker::Endpoint;

/// `ferrywire_layer_t`.
#[repr(C)]
struct LayerArgument {
    buffer: Data,
    length: usize,
    key: Handle<RemoteKey>,
}

/// `ferrywire_blocks_t`. By the header's contract each array has as many items as its count says.
#[repr(C)]
struct BlocksArgument<'a> {
    layers: *const LayerArgument,
    layer_count: usize,
    local_ids: *const u64,
    remote_ids: *const u64,
    block_count: usize,
    block_size: usize,
    notify: Option<&'a u64>,
}

impl BlocksArgument<'_> {
    fn get(&self, param: Param) -> Outcome<(Vec<Layer>, Blocks<'_>)> {
        // SAFETY: the type's invariant.
        let (layers, local_ids, remote_ids) = unsafe {
            (
                array(self.layers, self.layer_count, "array of layers")?,
                array(self.local_ids, self.block_count, "array of local ids")?,
                array(self.remote_ids, self.block_count, "array of remote ids")?,
            )
        };
        let layers = layers.iter().map(|layer| {
            let local = layer.buffer.bytes(layer.length, said_to_be_host(param))?;
            Ok(Layer { local, key: layer.key.get()?.clone() })
        });
        let (block_len, notify) = (self.block_size, self.notify.copied());
        Ok((layers.collect::<Outcome<_>>()?, Blocks { block_len, local_ids, remote_ids, notify }))
    }
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_read_blocks(
    endpoint: Handle<Endpoint>,
    blocks: Option<&BlocksArgument>,
    param: Param,
) -> Reply {
    move_blocks(false, endpoint, blocks, param)
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_write_blocks(
    endpoint: Handle<Endpoint>,
    blocks: Option<&BlocksArgument>,
    param: Param,
) -> Reply {
    move_blocks(true, endpoint, blocks, param)
}

fn move_blocks(
    is_put: bool,
    endpoint: Handle<Endpoint>,
    blocks: Option<&BlocksArgument>,
    param: Param,
) -> Reply {
    Reply::of(|| {
        let (worker, id) = endpoint.route()?;
        let _guard = worker.lock();
        worker.may_wait(param)?;
        Ok(match blocks.ok_or_else(|| null("table of blocks")).and_then(|at| at.get(param)) {
            Ok((layers, blocks)) => worker.control(param, |engine, token| {
                engine.move_blocks(is_put, id, layers, blocks, token)
            }),
            Err(status) => worker.answer(Kind::Send, param, status),
        })
    })
}
