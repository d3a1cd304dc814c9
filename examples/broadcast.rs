//! A trainer listens on a port, and sends its weights to the replicas that connect, all at once.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::thread;

use ferrywire::{Config, Context, Result};

const REPLICAS: usize = 3;
const TENSORS: u64 = 4;
const VALUES: usize = 1 << 18;

fn replica(trainer: SocketAddr) -> Result<()> {
    let worker = Context::new(Config::from_env()?)?.worker()?;
    let _trainer = worker.connect_socket(trainer, 0)?;
    let receive = |tag| worker.receive(tag, u64::MAX, vec![0f32; VALUES]);
    for request in (0..TENSORS).map(receive).collect::<Vec<_>>() {
        let tensor = request.wait()?;
        assert!(tensor.buffer.iter().all(|&value| value == tensor.tag as f32 + 0.5));
    }
    Ok(())
}

fn main() -> Result<()> {
    let worker = Context::new(Config::from_env()?)?.worker()?;
    let listener = worker.listen((Ipv4Addr::LOCALHOST, 0).into())?;
    let port = listener.local_address();
    let replicas = [(); REPLICAS].map(|()| thread::spawn(move || replica(port)));

    // An `Arc` can be in flight to any number of peers.
    let tensor = |tag| Arc::<[f32]>::from(vec![tag as f32 + 0.5; VALUES]);
    let weights: Vec<_> = (0..TENSORS).map(tensor).collect();
    let (mut endpoints, mut sends) = (Vec::new(), Vec::new());
    for _ in 0..REPLICAS {
        let client = worker.wait_for(None, || listener.take()).expect("there is no timeout");
        let endpoint = worker.accept(client)?;
        sends.extend((0..).zip(&weights).map(|(tag, tensor)| endpoint.send(tag, tensor.clone())));
        endpoints.push(endpoint);
    }
    sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
    replicas.into_iter().try_for_each(|at| at.join().expect("a replica has panicked"))?;
    println!("{REPLICAS} replicas have the weights");
    Ok(())
}
