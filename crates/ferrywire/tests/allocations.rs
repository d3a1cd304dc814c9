//! A warm small host message allocates nothing. This has its own binary, for the sake of the allocator.
#![allow(unsafe_code)]

#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "api/pair.rs"]
mod pair;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ferrywire::ActiveOptions;
use pair::{EXACT, Pair, pairs};

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

// SAFETY: the system's allocator does the work. The provided methods go through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(address, layout) }
    }
}

/// `exchange` takes the buffers to send from and to receive into, and returns them.
fn assert_no_allocation(
    pair: &Pair,
    exchange: impl Fn(Vec<u64>, Vec<u64>) -> (Vec<u64>, Vec<u64>),
) {
    let (mut from, mut into) = (vec![0], vec![0]);
    let mut allocations = [0; 2];
    for count in &mut allocations {
        let before = ALLOCATIONS.get();
        // Enough for a credit to come back on every link. The first one makes a ring and some queues.
        for number in 1..32_000 {
            from[0] = number;
            (from, into) = exchange(from, into);
            assert_eq!(into, [number]);
        }
        *count = ALLOCATIONS.get() - before;
    }
    assert_eq!(allocations[1], 0, "on {:?}, after {} while warming", pair.link, allocations[0]);
    pair.assert_path();
    assert!(ALLOCATIONS.get() > 0, "the allocator does not count");
}

#[test]
fn an_expected_message() {
    for pair in pairs() {
        assert_no_allocation(&pair, |from, into| {
            let receive = pair.receiver.receive(1, EXACT, into);
            let from = pair.finish(pair.endpoint.send(1, from));
            (from, pair.finish(receive))
        });
    }
}

#[test]
fn an_unexpected_message() {
    for pair in pairs() {
        assert_no_allocation(&pair, |from, into| {
            let from = pair.finish(pair.endpoint.send(1, from));
            pair.until(|| pair.receiver.probe(1, EXACT));
            (from, pair.finish(pair.receiver.receive(1, EXACT, into)))
        });
    }
}

#[test]
fn an_active_message() {
    for pair in pairs() {
        let inbox = pair.receiver.inbox(1).unwrap();
        assert_no_allocation(&pair, |from, into| {
            let from =
                pair.finish(pair.endpoint.send_active(1, b"head", from, ActiveOptions::new()));
            (from, pair.finish(pair.until(|| inbox.take()).receive(into)))
        });
    }
}
