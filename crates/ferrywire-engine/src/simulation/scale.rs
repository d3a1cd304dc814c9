//! A job of thousands of ranks, each on a host of its own, and what their links cost.
//!
//! All ranks begin at the same moment, so every pair dials both ways at once.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use super::memory::{Lent, pattern};
use crate::config::Config;
use crate::context::Context;
use crate::ids::{EndpointId, Token};
use crate::os::simulated::{self as kernel, Faults, clock, process, tcp_socket};
use crate::proto::{Event, SendMode, Started};
use crate::worker::Engine;

const MESSAGE: usize = 8;
/// A round is a turn for every rank, and a millisecond in which the network carries what they wrote.
const MOST_ROUNDS: usize = 5000;

/// Who talks to whom.
#[derive(Clone, Copy, Debug, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Pattern {
    /// Each rank and the 26 around it, in a grid of three dimensions that wraps.
    Halo,
    /// Each rank and every other.
    AllToAll,
}

/// What a rank needs, on average.
pub struct Costs {
    peers: usize,
    /// Once the links are up, and the most while they are being made.
    sockets: (usize, usize),
    /// Resident bytes with no link and with all, those of the simulated sockets included.
    memory: (usize, usize),
    /// The writes to sockets that the first exchange takes beyond a later one.
    set_up_messages: usize,
}

struct Rank {
    name: usize,
    engine: Engine,
    peers: Vec<(usize, EndpointId)>,
    /// For each peer, what is sent and what is received.
    buffers: Vec<[Lent; 2]>,
    pending: usize,
}

impl Pattern {
    fn peers(self, rank: usize, ranks: usize) -> Vec<usize> {
        let side = (ranks as f64).cbrt().round() as usize;
        let mut peers: Vec<_> = match self {
            Self::AllToAll => (0..ranks).collect(),
            Self::Halo => {
                let middle = 1 + side + side * side;
                let place = |n: usize| n % 3 + n / 3 % 3 * side + n / 9 * side * side;
                (0..27).map(|n| (rank + place(n) + middle * (ranks - 1)) % ranks).collect()
            }
        };
        peers.sort_unstable();
        peers.dedup();
        peers.retain(|&peer| peer != rank);
        peers
    }
}

/// Has `count` ranks swap a message with each of their peers, twice. Panics if one is lost or wrong, or a pair keeps two connections.
pub fn scale(pattern: Pattern, count: usize) -> Costs {
    fastrand::seed(1);
    kernel::boot(Faults { socket_buffer: 64 << 10, ..Faults::default() }, Rc::new(|| {}));
    let mut config = Config::default();
    config.set("TLS", "tcp").expect("the setting is valid");
    let (context, empty) = (Context::bare(config, None), resident());
    let mut ranks: Vec<_> = (0..count).map(|_| Rank::new(&context)).collect();
    let idle = resident();
    let addresses: Vec<_> = ranks.iter().map(|rank| rank.engine.address().clone()).collect();
    for rank in &mut ranks {
        let mut connect =
            |peer| rank.engine.connect(&addresses[peer], false).expect("TCP is allowed");
        rank.peers =
            pattern.peers(rank.name, count).into_iter().map(|peer| (peer, connect(peer))).collect();
    }
    let (most_sockets, first) = (exchange(&mut ranks), tcp_socket::writes());
    exchange(&mut ranks);
    let (peers, sockets) =
        (ranks.iter().map(|rank| rank.peers.len()).sum::<usize>(), kernel::open_sockets());
    assert_eq!(sockets, peers + count, "a rank has one socket for each peer, and its acceptor");
    let costs = Costs {
        peers: peers / count,
        sockets: (sockets / count, most_sockets / count),
        memory: ((idle - empty) / count, (resident() - empty) / count),
        set_up_messages: (first - (tcp_socket::writes() - first)) / count,
    };
    // Each would wait for its peers.
    std::mem::forget(ranks);
    costs
}

/// Answers the most sockets that were open at once.
fn exchange(ranks: &mut [Rank]) -> usize {
    ranks.iter_mut().for_each(Rank::start);
    let mut most_sockets = 0;
    for _ in 0..MOST_ROUNDS {
        ranks.iter_mut().for_each(Rank::take_turn);
        most_sockets = most_sockets.max(kernel::open_sockets());
        clock::advance(Duration::from_millis(1));
        if !tcp_socket::carry(true) && ranks.iter().all(|rank| rank.pending == 0) {
            ranks.iter_mut().for_each(Rank::check);
            return most_sockets;
        }
    }
    panic!("the exchange does not end");
}

impl Rank {
    fn new(context: &std::sync::Arc<Context>) -> Self {
        let name = process::spawn(false) as usize;
        let engine =
            Engine::new(context.clone()).unwrap_or_else(|error| panic!("rank {name}: {error}"));
        Self { name, engine, peers: Vec::new(), buffers: Vec::new(), pending: 0 }
    }

    fn start(&mut self) {
        process::switch_to(self.name as i32);
        for &(peer, endpoint) in &self.peers {
            let [mut out, mut into] =
                [Lent::holding(pattern(self.name, peer, MESSAGE)), Lent::blank(MESSAGE)];
            let receive = self.engine.receive_tag(peer as u64, u64::MAX, into.buffer(), Token(0));
            let send = self.engine.send_tag(
                endpoint,
                self.name as u64,
                out.buffer(),
                SendMode::Standard,
                Token(0),
            );
            self.buffers.push([out, into]);
            for started in [receive, send] {
                match started {
                    Started::Done(completion) => assert_eq!(completion.result, Ok(())),
                    Started::Pending(_) => self.pending += 1,
                }
            }
        }
    }

    fn take_turn(&mut self) {
        process::switch_to(self.name as i32);
        while self.engine.progress() {}
        while let Some(event) = self.engine.next_event() {
            match event {
                Event::Done(_, completion) => assert_eq!(completion.result, Ok(())),
                _ => panic!("rank {} has lost a peer", self.name),
            }
            self.pending -= 1;
        }
    }

    fn check(&mut self) {
        for (&(peer, _), [_, mut into]) in self.peers.iter().zip(std::mem::take(&mut self.buffers))
        {
            assert_eq!(
                into.take_back(),
                pattern(peer, self.name, MESSAGE),
                "from rank {peer} to {}",
                self.name
            );
        }
    }
}

/// The bytes that this process has in memory.
fn resident() -> usize {
    let sizes = std::fs::read_to_string("/proc/self/statm").expect("Linux has this file");
    let pages = sizes.split(' ').nth(1).and_then(|pages| pages.parse::<usize>().ok());
    pages.expect("its second field is a number") * rustix::param::page_size()
}

impl fmt::Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peers, sockets: (sockets, most), memory: (idle, linked), set_up_messages } =
            self;
        let (idle, linked) = (idle >> 10, linked >> 10);
        write!(f, "{peers} peers, {sockets} sockets ({most} while dialling), ")?;
        write!(f, "{linked} KiB ({idle} with no link), {set_up_messages} set-up messages")
    }
}
