//! Who holds a buffer, and for how long.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{mem, ptr};

use ferrywire::{Access, ErrorKind, Foreign, Memory, MemoryKind, Path};

use crate::pair::{EXACT, LARGE, Pair, pairs, pattern};

#[test]
fn a_dropped_send_keeps_its_buffer_until_it_ends() {
    for pair in pairs() {
        let bytes: Arc<[u8]> = pattern(LARGE, 1).into();
        drop(pair.endpoint.send_sync(1, bytes.clone()));
        pair.until(|| pair.receiver.probe(1, EXACT));
        assert_eq!(Arc::strong_count(&bytes), 2);
        assert!(pair.finish(pair.receiver.receive(1, EXACT, vec![0u8; LARGE])) == *bytes);
        pair.until(|| (Arc::strong_count(&bytes) == 1).then_some(()));
        pair.assert_path();
    }
}

#[test]
fn a_wait_that_unwinds_leaves_its_buffer_with_the_worker() {
    let (pair, bytes) = (Pair::new(Path::Shm), Arc::<[u8]>::from(pattern(LARGE, 6)));
    let dying = pair.receiver_context.worker().unwrap();
    let watched = pair.sender.connect_now(&dying.address()).unwrap();
    watched.on_failure(|_| panic!("in a callback"));
    let send = pair.endpoint.send(1, bytes.clone());
    drop(dying);
    assert!(catch_unwind(AssertUnwindSafe(|| send.wait())).is_err());
    assert_eq!(Arc::strong_count(&bytes), 2);
    assert!(pair.finish(pair.receiver.receive(1, EXACT, vec![0u8; LARGE])) == *bytes);
    pair.until(|| (Arc::strong_count(&bytes) == 1).then_some(()));
    pair.assert_path();
}

#[test]
fn a_forgotten_send_still_arrives() {
    for pair in pairs() {
        mem::forget(pair.endpoint.send(1, pattern(LARGE, 2)));
        assert!(
            pair.finish(pair.receiver.receive(1, EXACT, vec![0u8; LARGE])) == pattern(LARGE, 2)
        );
        // The sender counts a message when it hears that it has arrived.
        pair.until(|| pair.endpoint.traffic().pop());
        pair.assert_path();
    }
}

#[test]
fn a_dropped_receive_takes_no_message() {
    for pair in pairs() {
        drop(pair.receiver.receive(1, EXACT, vec![0u8; 4]));
        pair.finish(pair.endpoint.send(1, vec![3u8; 4]));
        assert_eq!(pair.finish(pair.receiver.receive(1, EXACT, vec![0u8; 4])), [3; 4]);
    }
}

#[test]
fn a_worker_frees_what_dropped_requests_left() {
    let (pair, bytes) = (Pair::new(Path::Shm), Arc::<[u8]>::from([1]));
    drop(pair.endpoint.send_sync(1, bytes.clone()));
    drop(pair);
    assert_eq!(Arc::strong_count(&bytes), 1);
}

#[test]
fn slices_of_one_allocation_fly_together() {
    for pair in pairs() {
        let mut front = Memory::new(MemoryKind::Host, 0, 2 * LARGE).unwrap();
        front.write(0, &pattern(LARGE, 4)).unwrap();
        let receive = pair.receiver.receive(1, EXACT, front.split_off(LARGE).unwrap());
        let mut front = pair.finish(pair.endpoint.send(1, front));
        front.join(pair.finish(receive)).unwrap();
        assert!(front.to_vec::<u8>().unwrap() == pattern(LARGE, 4).repeat(2));
        pair.assert_path();
    }
}

#[test]
fn a_slice_cannot_reach_its_neighbours() {
    let mut front = Memory::new(MemoryKind::Host, 0, 24).unwrap();
    let (mut back, middle) = (front.split_off(16).unwrap(), front.split_off(8).unwrap());
    assert_eq!(front.write(1, &[1u64]).unwrap_err().kind(), ErrorKind::OutOfRange);
    assert_eq!(front.read(usize::MAX, &mut [0u8]).unwrap_err().kind(), ErrorKind::OutOfRange);
    assert_eq!(front.split_off(9).unwrap_err().kind(), ErrorKind::OutOfRange);
    back = front.join(back).unwrap_err();
    assert_eq!(back.join(middle).unwrap_err().to_vec::<u64>().unwrap(), [0]);
}

#[test]
fn foreign_memory_is_open_to_peers_and_null_is_refused() {
    for pair in pairs() {
        let mut owner = vec![0u8; 8];
        // SAFETY: the vector's bytes stay in place, and are reached only through `memory`.
        let memory = unsafe { Foreign::new(owner.as_mut_ptr(), 8, owner) };
        let region = pair.receiver_context.register_foreign(memory, Access::Write).unwrap();
        let key = pair.endpoint.unpack_key(&region.key()).unwrap();
        pair.finish(pair.endpoint.put(&key, 0, pattern(8, 5)));
        pair.finish(pair.endpoint.flush());
        assert_eq!(region.revoke().into_owner(), pattern(8, 5));
        pair.assert_path();

        // SAFETY: a null address is documented to be refused.
        let null = unsafe { Foreign::new(ptr::null_mut(), 8, "owner") };
        let failed = pair.endpoint.send(1, null).wait().unwrap_err();
        assert_eq!(
            (failed.error.kind(), *failed.buffer.owner()),
            (ErrorKind::InvalidArgument, "owner")
        );
    }
}
