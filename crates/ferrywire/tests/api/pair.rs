//! Two workers, driven by one thread, that are limited to one link.

use std::time::{Duration, Instant};
use std::{env, thread};

use ferrywire::{Config, Context, Endpoint, Mode, Outcome, Path, Request, Worker};

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const EXACT: u64 = u64::MAX;
/// Empty, inline, in the ring, and by rendezvous.
pub const SIZES: [usize; 4] = [0, 8, 3000, LARGE];
pub const LARGE: usize = (2 << 20) + 5;

pub struct Pair {
    pub link: Path,
    pub sender: Worker,
    pub receiver: Worker,
    pub receiver_context: Context,
    /// From the sender to the receiver.
    pub endpoint: Endpoint,
}

pub fn context(link: Path) -> Context {
    let transports = if link == Path::Tcp { "tcp" } else { "all" };
    let config = Config::default().with("NET_DEVICES", "lo").unwrap();
    Context::new(config.with("TLS", transports).unwrap()).unwrap()
}

pub fn pairs() -> impl Iterator<Item = Pair> {
    [Path::Loopback, Path::Shm, Path::Tcp].into_iter().map(Pair::new)
}

pub fn pattern(len: usize, seed: u8) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8 ^ seed).collect()
}

/// Asserts that the endpoint has carried something, and only by paths that belong to `link`.
pub fn assert_carried_by<M: Mode>(endpoint: &Endpoint<M>, link: Path) {
    let traffic = endpoint.traffic();
    let belongs = |path| match path {
        Path::Loopback | Path::Shm | Path::Tcp => path == link,
        Path::Cma => link == Path::Shm,
        _ => link != Path::Tcp,
    };
    assert!(
        !traffic.is_empty() && traffic.iter().all(|row| belongs(row.path)),
        "{link:?}: {traffic:?}"
    );
}

/// The folder of the simulated driver, or `None` after saying why the test is skipped.
pub fn simulated_driver() -> Option<String> {
    let folder = env::var("FERRYWIRE_SIM_DIR").ok();
    if folder.is_none() {
        eprintln!(
            "skipped: FERRYWIRE_SIM_DIR is unset; `cargo xtask test` builds the simulated driver"
        );
    }
    folder
}

impl Pair {
    pub fn new(link: Path) -> Self {
        let receiver_context = context(link);
        let receiver = receiver_context.worker().unwrap();
        let sender =
            if link == Path::Loopback { receiver.clone() } else { context(link).worker().unwrap() };
        let endpoint = sender.connect(&receiver.address()).unwrap();
        println!("link: {link:?}");
        Self { link, sender, receiver, receiver_context, endpoint }
    }

    #[track_caller]
    pub fn until<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(value) = ready() {
                return value;
            }
            assert!(start.elapsed() < PATIENCE, "timed out on {:?}", self.link);
            if !(self.sender.progress() | self.receiver.progress()) {
                thread::yield_now();
            }
        }
    }

    #[track_caller]
    pub fn outcome<B: Send>(&self, request: Request<B>) -> Outcome<B> {
        self.until(|| request.is_done().then_some(()));
        request.wait()
    }

    #[track_caller]
    pub fn finish<B: Send>(&self, request: Request<B>) -> B {
        self.outcome(request).unwrap().buffer
    }

    #[track_caller]
    pub fn assert_path(&self) {
        assert_carried_by(&self.endpoint, self.link);
    }
}
