//! One worker sends another a vector. They are threads here, and could be on two machines.

use std::thread;

use ferrywire::{Address, Config, Context, Result};

fn sender(address: &[u8]) -> Result<()> {
    let worker = Context::new(Config::from_env()?)?.worker()?;
    let endpoint = worker.connect(&Address::from_bytes(address)?)?;
    endpoint.send(1, vec![0.0, 1.0, 2.0, 3.0, 4.0f64]).wait()?;
    Ok(())
}

fn main() -> Result<()> {
    let worker = Context::new(Config::from_env()?)?.worker()?;
    let address = worker.address().to_bytes();
    let other = thread::spawn(move || sender(&address));

    let received = worker.receive(1, u64::MAX, vec![0f64; 5]).wait()?.buffer;
    let values: Vec<_> = received.iter().map(|value| format!("{value:.1}")).collect();
    println!("received {}", values.join(" "));
    other.join().expect("the sender has panicked")
}
