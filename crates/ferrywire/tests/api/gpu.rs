//! GPU memory, on the simulated driver's two devices.

use std::process::Command;
use std::{env, thread};

use ferrywire::{Access, ActiveOptions, Atomic, ErrorKind, Memory, MemoryKind, Pieces};

use crate::pair::{EXACT, LARGE, pairs, pattern, simulated_driver};
use crate::remote::open;

/// Runs the calling test again in a process that loads the simulated driver.
pub fn simulated(test: fn()) {
    const STRICT: &str = "FERRYWIRE_SIM_STRICT";
    let Some(folder) = simulated_driver() else { return };
    if env::var_os(STRICT).is_some() && env::var("LD_LIBRARY_PATH").is_ok_and(|path| path == folder)
    {
        assert_eq!(ferrywire::gpus().unwrap().len(), 2);
        return test();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--test-threads=2"]);
    command.env(STRICT, "1").env("LD_LIBRARY_PATH", folder).env_remove("CUDA_VISIBLE_DEVICES");
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

pub fn filled(kind: MemoryKind, device: u32, bytes: &[u8]) -> Memory {
    let mut memory = Memory::new(kind, device, bytes.len()).unwrap();
    memory.write(0, bytes).unwrap();
    memory
}

#[test]
fn any_kind_reaches_any_kind_on_the_other_device() {
    simulated(|| {
        for pair in pairs() {
            for (from, to) in MemoryKind::ALL
                .iter()
                .copied()
                .flat_map(|from| MemoryKind::ALL.iter().map(move |&to| (from, to)))
            {
                for len in [288, 600_001] {
                    let source = filled(from, 0, &pattern(len + 3, 1)).split_off(3).unwrap();
                    let receive = pair.receiver.receive(1, EXACT, Memory::new(to, 1, len).unwrap());
                    pair.finish(pair.endpoint.send(1, source));
                    let arrived = pair.finish(receive).to_vec::<u8>().unwrap();
                    assert!(
                        arrived == pattern(len + 3, 1)[3..],
                        "{len} bytes from {from:?} to {to:?}"
                    );
                }
            }
            pair.assert_path();
            let traffic = pair.endpoint.traffic();
            let counted = |kind| traffic.iter().any(|row| row.memory == kind);
            assert!(MemoryKind::ALL.iter().copied().all(counted), "{traffic:?}");
        }
    });
}

#[test]
fn requests_on_both_devices_fly_together() {
    simulated(|| {
        for pair in pairs() {
            let sends = [0, 1].map(|n| {
                pair.endpoint
                    .send(n.into(), filled(MemoryKind::Device, n, &pattern(LARGE, n as u8)))
            });
            let pieces = |n| {
                Pieces(vec![
                    Memory::new(MemoryKind::Pool, n, 7).unwrap(),
                    Memory::new(MemoryKind::Device, n, LARGE - 7).unwrap(),
                ])
            };
            let receives = [0, 1].map(|n| pair.receiver.receive(n.into(), EXACT, pieces(1 - n)));
            for (seed, receive) in (0..).zip(receives) {
                let arrived = pair
                    .finish(receive)
                    .0
                    .into_iter()
                    .flat_map(|piece| piece.to_vec::<u8>().unwrap());
                assert!(arrived.eq(pattern(LARGE, seed)));
            }
            sends.into_iter().for_each(|send| drop(pair.finish(send)));
            pair.assert_path();
        }
    });
}

#[test]
fn active_messages_land_in_device_memory() {
    simulated(|| {
        for pair in pairs() {
            let inbox = pair.receiver.inbox(1).unwrap();
            for options in [ActiveOptions::new().eager(), ActiveOptions::new().rendezvous()] {
                let send = pair.endpoint.send_active(
                    1,
                    &[],
                    filled(MemoryKind::Device, 0, &pattern(500, 2)),
                    options,
                );
                let receive = pair
                    .until(|| inbox.take())
                    .receive(Memory::new(MemoryKind::Device, 1, 500).unwrap());
                assert_eq!(pair.finish(receive).to_vec::<u8>().unwrap(), pattern(500, 2));
                pair.finish(send);
            }
            pair.assert_path();
        }
    });
}

#[test]
fn every_kind_is_open_to_puts_gets_and_atomics() {
    simulated(|| {
        for pair in pairs() {
            for &kind in MemoryKind::ALL {
                let (region, key) =
                    open(&pair, Memory::new(kind, 1, 8 + 70_000).unwrap(), Access::ReadWrite);
                pair.finish(pair.endpoint.put(
                    &key,
                    8,
                    filled(MemoryKind::Device, 0, &pattern(70_000, 3)),
                ));
                pair.finish(pair.endpoint.atomic(&key, 0, Atomic::Add(5u64)));
                pair.finish(pair.endpoint.flush());

                let got =
                    pair.finish(pair.endpoint.get(&key, 8, Memory::new(kind, 0, 70_000).unwrap()));
                assert!(got.to_vec::<u8>().unwrap() == pattern(70_000, 3), "{kind:?}");
                let old = pair.endpoint.fetch_atomic(
                    &key,
                    0,
                    Atomic::Swap(9u64),
                    Memory::new(kind, 0, 8).unwrap(),
                );
                assert_eq!(pair.finish(old).to_vec::<u64>().unwrap(), [5]);
                assert_eq!(region.revoke().to_vec::<u64>().unwrap()[0], 9);
            }
            pair.assert_path();
        }
    });
}

#[test]
fn a_missing_device_is_an_error() {
    let error = Memory::new(MemoryKind::Device, 999, 8).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoDevice, "{error}");
}
