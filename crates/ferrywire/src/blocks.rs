//! Reads and writes of whole tables of blocks, such as the pages of a KV cache.

use ferrywire_engine::{self as engine, Buffer, ErrorKind, Layer};

use crate::endpoint::Endpoint;
use crate::memory::{ReceiveBuffer, SendBuffer};
use crate::remote::RemoteKey;
use crate::request::{Request, refused};
use crate::runtime::Mode;

const UNPAIRED: engine::Error =
    engine::Error::new(ErrorKind::InvalidArgument, "there must be one key for each layer");

/// Which blocks move, in every layer alike. Block `n` begins `n * block_len` bytes into its buffer
/// or region. A block that is named twice as a destination gets either source's bytes, or a mixture.
///
/// ```
#[doc = example_setup!()]
/// let mut region = context.register(Memory::new(MemoryKind::Host, 0, 6)?, Access::Read)?;
/// region.write(0, b"aabbcc")?;
/// let keys = [endpoint.unpack_key(&region.key())?];
///
/// let blocks = Blocks::new(2, &[0, 1], &[2, 0]);
/// let layers = endpoint.read_blocks(&keys, vec![vec![0u8; 4]], blocks).wait()?.buffer;
/// assert_eq!(layers[0], b"ccaa");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Blocks<'a>(engine::Blocks<'a>);

impl<'a> Blocks<'a> {
    /// Pairs each local block with the remote one at the same place in its list.
    pub fn new(block_len: usize, local_ids: &'a [u64], remote_ids: &'a [u64]) -> Self {
        Self(engine::Blocks { block_len, local_ids, remote_ids, notify: None })
    }

    /// Has the peer sent an empty message with `tag` once every block has landed. A transfer that
    /// fails sends none.
    #[must_use]
    pub fn notify(self, tag: u64) -> Self {
        Self(engine::Blocks { notify: Some(tag), ..self.0 })
    }
}

impl<M: Mode> Endpoint<M> {
    /// Fills `blocks` of each layer from the region of its key, as one operation. Between GPUs that
    /// can map each other that is one launch. If an id is out of range, nothing moves.
    pub fn read_blocks<B: ReceiveBuffer>(
        &self,
        keys: &[RemoteKey],
        mut layers: Vec<B>,
        blocks: Blocks,
    ) -> Request<Vec<B>, M> {
        let lent = layers.iter_mut().map(B::lend_mut).collect();
        self.move_blocks(false, keys, (layers, lent), blocks)
    }

    /// The same the other way. It ends when the blocks have landed, and needs no flush.
    pub fn write_blocks<B: SendBuffer>(
        &self,
        keys: &[RemoteKey],
        mut layers: Vec<B>,
        blocks: Blocks,
    ) -> Request<Vec<B>, M> {
        let lent = layers.iter_mut().map(B::lend).collect();
        self.move_blocks(true, keys, (layers, lent), blocks)
    }

    fn move_blocks<B: Send + 'static>(
        &self,
        is_put: bool,
        keys: &[RemoteKey],
        (layers, lent): (Vec<B>, engine::Result<Vec<Buffer>>),
        Blocks(blocks): Blocks,
    ) -> Request<Vec<B>, M> {
        Request::start(&self.driver, layers, |state, token| match lent {
            Ok(lent) if lent.len() == keys.len() => {
                let paired = lent.into_iter().zip(keys);
                let layers = paired.map(|(local, key)| Layer { local, key: key.0.clone() });
                state.engine().move_blocks(is_put, self.id, layers.collect(), blocks, token)
            }
            lent => refused(lent.err().unwrap_or(UNPAIRED)),
        })
    }
}
