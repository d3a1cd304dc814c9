//! Addresses, keys, greetings, frame headers and settings. What is accepted must survive being written and read again.

use super::Input;
use crate::config::{Config, parse_size};
use crate::kinds::Access;
use crate::wire::greeting::Greeting;
use crate::wire::key::{self, Key};
use crate::wire::words::{Reader, Writer};
use crate::wire::{ADDRESS_SEAL, Address, Frame};

/// Gives the input to one parser: as it is, and behind a valid checksum or magic.
pub fn parsers(input: &[u8]) {
    let mut input = Input(input);
    match input.below(4) {
        0 => binary(input.0),
        1 => binary(&[&input.words(&[0])[..], input.0].concat()),
        2 => {
            let mut config = Config::default();
            let (name, _) = &config.entries()[input.below(config.entries().len())];
            let text = String::from_utf8_lossy(input.0);
            let before = config.entries();
            if config.set(name, &text).is_err() {
                assert_eq!(config.entries(), before);
            }
            config.net_devices.allows("eth10");
            parse_size(&text);
        }
        _ => {
            let text = String::from_utf8_lossy(input.0);
            let pairs = || text.split('\0').filter_map(|line| line.split_once('='));
            pairs().for_each(|(name, value)| _ = Config::default().set(name, value));
            let variables = pairs().map(|(name, value)| (name.to_owned(), value.to_owned()));
            let _ = Config::default().apply(Some("MPI"), variables);
            let _ = Config::read(None, Some(("fuzz.conf".as_ref(), input.0)));
        }
    }
}

fn binary(bytes: &[u8]) {
    for sealed in [bytes, &ADDRESS_SEAL.wrap(bytes)] {
        if let Ok(address) = Address::decode(sealed) {
            assert_eq!(Address::decode(&address.encode()), Ok(address));
        }
    }
    for sealed in [bytes, &key::SEAL.wrap(bytes)] {
        if let Ok(key) = Key::unpack(sealed) {
            assert_eq!(Key::unpack(&key.pack()), Ok(key));
            let end = key.start.address + key.len as u64;
            assert!(key.offset_of(end, 1, Access::READ).is_err());
        }
    }
    for whole in [bytes, &[&Greeting::Rejected.encode()[..8], bytes].concat()] {
        if let Ok(greeting) = Greeting::decode(whole) {
            assert_eq!(Greeting::decode(&greeting.encode()), Ok(greeting));
        }
    }
    if let Ok(frame) = Reader(bytes).take::<Frame>() {
        assert!(Reader(Writer::of(&frame).bytes()).take::<Frame>().is_ok());
    }
}
