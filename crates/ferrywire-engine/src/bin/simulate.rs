//! `simulate FIRST [LAST] [--trace]` runs the engine's simulation with each seed from the first to the last.
//! `simulate PATTERN RANKS` measures what the links of a large job cost.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, panic, process};

use ferrywire_engine::simulation::{Summary, scale, simulate};

static SEED: AtomicU64 = AtomicU64::new(0);

/// Puts the engine's own log among the steps.
struct Log;

impl log::Log for Log {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        println!("{:>9}  {}", record.level(), record.args());
    }

    fn flush(&self) {}
}

/// A worker that was dropped by unwinding would wait for its peers, so the first failure ends the process.
fn fail(message: &str) -> ! {
    eprintln!("{message}");
    process::exit(1);
}

fn main() {
    let (flags, words): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|word| word == "--trace");
    if let [pattern, ranks] = &words[..]
        && let (Ok(pattern), Ok(ranks @ 1..)) = (pattern.parse(), ranks.parse())
    {
        panic::set_hook(Box::new(|failure| fail(&failure.to_string())));
        return println!("{pattern}, each of {ranks} ranks: {}", scale(pattern, ranks));
    }
    let seeds: Result<Vec<u64>, _> = words.iter().map(|word| word.parse()).collect();
    let (Ok(&[first @ last] | &[first, last]), traces) = (seeds.as_deref(), !flags.is_empty())
    else {
        eprintln!(
            "usage: simulate FIRST_SEED [LAST_SEED] [--trace]\n       simulate halo|all-to-all RANKS"
        );
        process::exit(2);
    };
    if traces && log::set_logger(&Log).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |failure| {
        report(failure);
        fail(&format!("to replay it: cargo xtask simulate {} --trace", SEED.load(Relaxed)));
    }));
    let mut total = Summary::default();
    for seed in first..=last {
        SEED.store(seed, Relaxed);
        let summary = simulate(seed, traces);
        if seed % 16 == 0 {
            assert_eq!(simulate(seed, false), summary, "the seed does not repeat its run");
        }
        total.add(&summary);
    }
    println!("seeds {first} to {last}: {total}");
}
