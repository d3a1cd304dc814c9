//! What the targets in `fuzz/` run. Each function takes any bytes, and panics only if the engine is at fault.
//!
//! They live here to reach the wire format, and so that `cargo test` runs them on random inputs too.

mod connections;
mod forgery;
mod frames;
mod parsers;

pub use connections::connections;
pub use frames::frames;
pub use parsers::parsers;

use crate::config::Config;
use crate::wire::Secret;
use crate::{Context, Engine};

/// A source of choices, which are all zero once it has run out.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn bytes(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len.min(self.0.len())).unwrap_or_default()
    }

    fn below(&mut self, limit: usize) -> usize {
        self.bytes(1).first().map_or(0, |&byte| usize::from(byte) % limit)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A word that is likely to mean something: a small number, an id in use, a length at a limit, or a `known` one.
    fn word(&mut self, known: &[u64]) -> u64 {
        match self.below(256) as u64 {
            small @ 0..96 => small % 24,
            id @ 96..176 => ((id / 4 % 4 * 2 + 1) << 32) | (id % 4 + 1),
            176..192 => self.pick(known),
            192..232 => self.pick(&SIZES) as u64,
            232..240 => self.pick(&[1 << 30, u32::MAX.into(), i64::MAX as u64, u64::MAX]),
            _ => self.bytes(8).iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        }
    }

    fn words(&mut self, known: &[u64]) -> Vec<u8> {
        (0..self.below(28)).flat_map(|_| self.word(known).to_le_bytes()).collect()
    }
}

/// One from each protocol's range.
const SIZES: [usize; 7] = [0, 1, 8, 100, 9_000, 40_000, 300_000];

fn worker(settings: &[(&str, &str)], shared_secret: Option<Secret>) -> Engine {
    let mut config = Config::default();
    settings.iter().for_each(|(name, value)| config.set(name, value).expect("a valid setting"));

    Engine::new(Context::bare(config, shared_secret)).expect("a worker")
}

/// A turn that does not wait for the clock before it looks at sockets and timers.
fn turn(engine: &mut Engine) {
    engine.proto.io.links.pace.hasten();
    engine.progress();
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        cases: 100,
        failure_persistence: None,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn random_inputs_do_no_harm(input in proptest::collection::vec(0..=u8::MAX, 0..300)) {
        parsers(&input);
        connections(&input);
        frames(&input);
    }
}
