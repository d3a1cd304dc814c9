//! Puts, gets and atomics.

use ferrywire::{Access, Atomic, ErrorKind, Memory, MemoryKind, Path, Region, RemoteKey, Request};

use crate::pair::{LARGE, Pair, pairs, pattern};

pub fn open(pair: &Pair, memory: Memory, access: Access) -> (Region, RemoteKey) {
    let region = pair.receiver_context.register(memory, access).unwrap();
    let key = pair.endpoint.unpack_key(&region.key()).unwrap();
    (region, key)
}

fn host(len: usize) -> Memory {
    Memory::new(MemoryKind::Host, 0, len).unwrap()
}

/// The failure of an operation, or else of the flush after it.
fn refusal<B: Send>(pair: &Pair, request: Request<B>) -> ErrorKind {
    let own = pair.outcome(request).err().map(|failed| failed.error);
    let flushed = pair.outcome(pair.endpoint.flush()).err().map(|failed| failed.error);
    own.or(flushed).expect("the access should be refused").kind()
}

#[test]
fn puts_and_gets_reach_an_allocation_or_a_slice_of_one() {
    for pair in pairs() {
        let mut front = host(LARGE + 8);
        let slice = front.split_off(5).unwrap();
        for memory in [host(LARGE + 3), slice] {
            let (region, key) = open(&pair, memory, Access::ReadWrite);
            assert_eq!(key.region_len(), LARGE + 3);
            for len in [1, 3000, LARGE] {
                pair.finish(pair.endpoint.put(&key, 3, pattern(len, len as u8)));
                pair.finish(pair.sender.flush());
                let mut landed = vec![0u8; len];
                region.read(3, &mut landed).unwrap();
                assert!(landed == pattern(len, len as u8));
                assert!(pair.finish(pair.endpoint.get(&key, 3, vec![0u8; len])) == landed);
            }
            assert_eq!(region.revoke().to_vec::<u8>().unwrap()[..3], [0; 3]);
        }
        assert_eq!(front.to_vec::<u8>().unwrap(), [0; 5]);
        pair.assert_path();
        let mapped = pair.endpoint.traffic().iter().any(|row| row.path == Path::Mapped);
        assert!(mapped || pair.link != Path::Shm, "{:?}", pair.endpoint.traffic());
    }
}

#[test]
fn atomics_return_the_old_word() {
    for pair in pairs() {
        let (region, key) = open(&pair, host(16), Access::ReadWrite);
        let steps = [
            (Atomic::Add(0b1100u32), 0),
            (Atomic::Or(0b0011), 0b1100),
            (Atomic::And(0b0110), 0b1111),
            (Atomic::Xor(0b0011), 0b0110),
            (Atomic::CompareSwap { current: 4, new: 1 }, 5),
            (Atomic::CompareSwap { current: 5, new: 2 }, 5),
            (Atomic::Swap(u32::MAX), 2),
            (Atomic::Add(8), u32::MAX),
        ];
        for (atomic, old) in steps {
            assert_eq!(pair.finish(pair.endpoint.fetch_atomic(&key, 0, atomic, vec![0u32])), [old]);
        }
        pair.finish(pair.endpoint.put(&key, 8, vec![1u64 << 40]));
        pair.sender.fence();
        pair.finish(pair.endpoint.atomic(&key, 8, Atomic::Add(1u64)));
        pair.finish(pair.endpoint.flush());

        let (mut narrow, mut wide) = ([0u32; 2], [0u64]);
        region.read(0, &mut narrow).and_then(|()| region.read(8, &mut wide)).unwrap();
        assert_eq!((narrow, wide), ([7, 0], [(1 << 40) + 1]));
        pair.assert_path();
    }
}

#[test]
fn a_forbidden_access_changes_nothing() {
    for pair in pairs() {
        let (region, key) = open(&pair, host(16), Access::ReadWrite);
        let put = |key, offset| refusal(&pair, pair.endpoint.put(key, offset, vec![1u8; 8]));
        assert_eq!(put(&key, 9), ErrorKind::OutOfRange);
        assert_eq!(put(&key, usize::MAX), ErrorKind::OutOfRange);
        let add = Atomic::Add(1u64);
        assert_eq!(refusal(&pair, pair.endpoint.atomic(&key, 3, add)), ErrorKind::InvalidArgument);
        let short = pair.endpoint.fetch_atomic(&key, 0, add, vec![0u32]);
        assert_eq!(refusal(&pair, short), ErrorKind::InvalidArgument);

        let memory = region.revoke();
        assert_eq!(put(&key, 0), ErrorKind::InvalidKey);
        let (region, read_only) = open(&pair, memory, Access::Read);
        assert_eq!(put(&read_only, 0), ErrorKind::InvalidKey);
        assert_eq!(put(&key, 0), ErrorKind::InvalidKey);
        assert_eq!(region.revoke().to_vec::<u8>().unwrap(), [0; 16]);
        assert_eq!(
            pair.endpoint.unpack_key(b"not a key").unwrap_err().kind(),
            ErrorKind::InvalidKey
        );
    }
}
