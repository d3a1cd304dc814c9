//! What a seed decides before its run begins.
//!
//! Each fault is left out of half the runs. Where nothing is closed and nobody dies, every operation must succeed.

use crate::config::Config;
use crate::os::simulated::Faults;

/// A chance is in a thousand steps.
#[derive(Debug)]
pub(super) struct Scenario {
    pub(super) workers: usize,
    pub(super) steps: usize,
    /// The longest payload is 2 to this power.
    length_bits: u32,
    /// The chance that a worker's turn starts an operation, and that the network moves.
    pub(super) zeal: u32,
    pub(super) network: u32,
    pub(super) kernel: Faults,
    pub(super) pauses: u32,
    pub(super) visits: u32,
    pub(super) withdrawals: u32,
    pub(super) revocations: u32,
    pub(super) closes: u32,
    pub(super) forced_closes: u32,
    pub(super) departures: u32,
    pub(super) deaths: u32,
    /// What a worker's `UCX_TLS` may be. Any two share a transport.
    transports: &'static [&'static str],
}

impl Scenario {
    pub(super) fn draw() -> Self {
        let sometimes = |most| if fastrand::bool() { fastrand::u32(1..=most) } else { 0 };
        Self {
            workers: fastrand::usize(2..=4),
            steps: any(&[300, 1500, 6000]),
            length_bits: any(&[7, 10, 14, 14, 16, 16, 18, 20]),
            zeal: any(&[200, 500, 800]),
            network: any(&[20, 200, 900]),
            kernel: Faults {
                shortages: sometimes(200),
                broken_copies: sometimes(100),
                preemptions: sometimes(60),
                socket_buffer: any(&[4 << 10, 64 << 10, 2 << 20]),
            },
            pauses: sometimes(10),
            visits: sometimes(100),
            withdrawals: sometimes(40),
            revocations: sometimes(3),
            closes: sometimes(30),
            forced_closes: sometimes(30),
            departures: sometimes(5),
            deaths: sometimes(5),
            transports: any(&[
                &["sm"][..],
                &["tcp"],
                &["all"],
                &["all", "all", "posix,tcp", "tcp"],
            ]),
        }
    }

    /// Settings for one worker.
    pub(super) fn config(&self) -> Config {
        let mut config = Config::default();
        let settings = [
            ("TLS", any(self.transports)),
            ("RNDV_THRESH", any(&["auto", "auto", "auto", "64", "4k", "inf"])),
            ("RNDV_SCHEME", any(&["auto", "auto", "auto", "get_zcopy", "put_zcopy", "am"])),
        ];
        for (name, value) in settings {
            config.set(name, value).expect("the setting is valid");
        }
        config
    }

    /// Every order of magnitude is as likely as any other.
    pub(super) fn length(&self) -> usize {
        fastrand::usize(..=1 << fastrand::u32(..=self.length_bits))
    }
}

pub(super) fn any<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}
