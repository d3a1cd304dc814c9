//! A decoder pulls one request's pages out of a prefill server's KV cache, in every layer at once.
//! The server takes no part, and hears when it may reuse the pages.

use std::sync::mpsc::{self, Sender};
use std::thread;

use ferrywire::{Access, Address, Blocks, Config, Context, Memory, MemoryKind, Result};

const LAYERS: usize = 8;
const PAGES: usize = 64;
const PAGE: usize = 4096;
const REQUEST: u64 = 17;
const USED: [u64; 3] = [40, 3, 21];

fn new_layer() -> Result<Memory> {
    // On a GPU: `MemoryKind::Device`.
    Memory::new(MemoryKind::Host, 0, PAGES * PAGE)
}

fn contents(layer: usize, page: u64) -> [u8; PAGE] {
    [layer as u8 + page as u8; PAGE]
}

fn prefill(decoder: &Sender<(Address, Vec<u8>)>) -> Result<()> {
    let context = Context::new(Config::from_env()?)?;
    let (worker, mut regions) = (context.worker()?, Vec::new());
    for layer in 0..LAYERS {
        let mut memory = new_layer()?;
        for page in USED {
            memory.write(page as usize * PAGE, &contents(layer, page))?;
        }
        regions.push(context.register(memory, Access::Read)?);
    }
    let keys = regions.iter().flat_map(|region| region.key()).collect();
    decoder.send((worker.address(), keys)).expect("the decoder waits");
    worker.receive(REQUEST, u64::MAX, Vec::<u8>::new()).wait()?;
    Ok(())
}

fn main() -> Result<()> {
    let (to_decoder, from_server) = mpsc::channel();
    let server = thread::spawn(move || prefill(&to_decoder));
    let (address, keys) = from_server.recv().expect("the server has failed");

    let worker = Context::new(Config::from_env()?)?.worker()?;
    let endpoint = worker.connect(&address)?;
    let (keys, free) = (endpoint.unpack_keys(&keys)?, [0, 1, 2]);
    let cache = (0..LAYERS).map(|_| new_layer()).collect::<Result<Vec<_>>>()?;
    let blocks = Blocks::new(PAGE, &free, &USED).notify(REQUEST);
    let cache = endpoint.read_blocks(&keys, cache, blocks).wait()?.buffer;

    for (layer, memory) in cache.iter().enumerate() {
        let wanted = USED.map(|page| contents(layer, page));
        assert!(memory.to_vec::<u8>()?.starts_with(wanted.as_flattened()));
    }
    let busiest = endpoint.traffic().into_iter().max_by_key(|row| row.bytes).expect("it has read");
    println!("pulled {} pages of {LAYERS} layers by {}", USED.len(), busiest.path.name());
    server.join().expect("the server has panicked")
}
