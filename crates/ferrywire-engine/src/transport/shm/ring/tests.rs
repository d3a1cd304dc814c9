//! The ring's logic in one thread, and its orderings in two under loom.

use super::*;

fn memory() -> Box<[AtomicU64; SIZE / 8]> {
    (0..SIZE / 8).map(|_| AtomicU64::new(0)).collect::<Vec<_>>().try_into().unwrap()
}

/// Sends `payload` if there is room, and says whether the doorbell is due.
fn send<W: Words>(producer: &mut Producer, words: &W, payload: &[u64]) -> Option<bool> {
    send_within(producer, words, payload, W::CAPACITY)
}

fn send_within(
    producer: &mut Producer,
    words: &impl Words,
    payload: &[u64],
    lap: usize,
) -> Option<bool> {
    let len = payload.len() * 8;
    let offset = producer.reserve(words, len).or_else(|| {
        producer.refresh(words);
        producer.find_room(words, len, lap)
    })?;
    (offset / 8..).zip(payload).for_each(|(index, &value)| words[index].store(value, Relaxed));
    Some(producer.commit(words, 1, payload.len() * 8))
}

fn receive(consumer: &mut Consumer, words: &impl Words) -> Option<Vec<u64>> {
    let record = consumer.next(words).unwrap()?;
    Some(
        (record.offset / 8..)
            .take(record.len / 8)
            .map(|index| words[index].load(Relaxed))
            .collect(),
    )
}

#[test]
fn payload_that_looks_like_the_next_laps_headers_is_not_taken_for_them() {
    let (words, mut producer, mut consumer) = (memory(), Producer::default(), Consumer::default());
    for round in 0..3000 {
        let start = producer.position + 8 + CAPACITY as u64;
        let forged = |word: u64| stamp((start + 8 * word) / 32 * 32) | 1 << LEN_BITS;
        let payload: Vec<u64> =
            (0..round * 37 % [1500, 5][round as usize % 2]).map(forged).collect();
        send(&mut producer, &*words, &payload).unwrap();
        assert_eq!(receive(&mut consumer, &*words), Some(payload));
        assert_eq!(receive(&mut consumer, &*words), None);
        consumer.release(&*words);
    }
}

#[test]
fn tiny_records_stay_inside_the_lap_and_off_unread_ones() {
    let (words, mut producer, mut consumer) = (memory(), Producer::default(), Consumer::default());
    let (mut sent, mut received, mut tiny) = (0, 0, 0);
    let payload = |nth: u64| vec![nth; 1 + nth as usize * 7 % (TINY / 8)];
    while producer.position < 3 * CAPACITY as u64 {
        let values = payload(sent);
        if let Some(offset) = producer.reserve_tiny(&*words) {
            (offset / 8..).zip(&values).for_each(|(at, &value)| words[at].store(value, Relaxed));
            producer.publish(&*words, 1, values.len() * 8);
            (sent, tiny) = (sent + 1, tiny + 1);
        } else if send(&mut producer, &*words, &values).is_some() {
            sent += 1;
        } else {
            assert_eq!(receive(&mut consumer, &*words), Some(payload(received)));
            consumer.owes_room().then(|| consumer.release(&*words));
            received += 1;
        }
    }
    assert!(received > sent / 2 && tiny > sent * 9 / 10, "{sent} {received} {tiny}");
}

#[test]
fn a_consumer_that_takes_lines_spares_those_that_it_has_not_read() {
    let (words, mut producer, mut consumer) = (memory(), Producer::default(), Consumer::default());
    let (mut sent, mut received) = (0, 0);
    let payload = |nth: u64| vec![nth + 1; 1 + nth as usize * 7 % [3, 40][nth as usize % 2]];
    producer.ask_to_lose_lines(&*words, true);
    while received < 10_000 {
        while send(&mut producer, &*words, &payload(sent)).is_some() {
            sent += 1;
        }
        assert_eq!(receive(&mut consumer, &*words), Some(payload(received)));
        received += 1;
        if consumer.owes_room() && consumer.position >= consumer.held + 2 * LINE as u64 {
            consumer.release(&*words);
            let last_line = consumer.position / LINE as u64 * LINE as u64 - LINE as u64;
            assert_eq!(words[words.offset_of(last_line) / 8].load(Relaxed), 0);
        }
    }
}

#[test]
fn an_idle_consumer_is_early_only_with_lines_that_it_is_to_take() {
    for takes_lines in [false, true] {
        let (words, mut producer, mut consumer) =
            (memory(), Producer::default(), Consumer::default());
        producer.ask_to_lose_lines(&*words, takes_lines);
        consumer.release(&*words);
        for (len, is_worth_it) in [(1, false), (512, takes_lines)] {
            send(&mut producer, &*words, &vec![7; len]).unwrap();
            assert_eq!(receive(&mut consumer, &*words), Some(vec![7; len]));
            assert_eq!(consumer.owes_lines(), is_worth_it);
        }
        consumer.release(&*words);
        assert!(!consumer.owes_lines());
    }
}

/// The lap grows, shrinks and ends early as a link's does. A send is refused only while there is something to read.
#[test]
fn records_stay_within_a_changing_lap_and_never_get_stuck() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (words, mut producer, mut consumer) =
            (memory(), Producer::default(), Consumer::default());
        producer.ask_to_lose_lines(&*words, seed % 2 == 0);
        let (mut unread, mut lap) = (std::collections::VecDeque::new(), 0);
        for step in 1..4000 {
            let bits = random.u32(..=[3, 7, 10, 12][seed as usize % 4]);
            let payload = vec![step; random.usize(..=1 << bits)];
            match random.u32(..100) {
                0 if producer.pause(&*words) => lap = 0,
                1 if seed % 3 == 0 => lap = CAPACITY.min(2 * lap),
                2 => _ = consumer.release(&*words),
                ..50 => {
                    assert_eq!(receive(&mut consumer, &*words), unread.pop_front());
                    consumer.owes_room().then(|| consumer.release(&*words));
                }
                _ => {
                    lap = lap.max(shortest_lap(&*words, payload.len() * 8));
                    let cached = [lap, lap.min(LINE << random.u32(4..12))][seed as usize / 20];
                    let mut send = |lap| send_within(&mut producer, &*words, &payload, lap);
                    if send(cached).or_else(|| send(lap)).is_some() {
                        assert!(producer.position as usize % CAPACITY < lap);
                        unread.push_back(payload);
                    } else {
                        assert!(!unread.is_empty(), "seed {seed} is stuck at step {step}");
                    }
                }
            }
        }
    }
}

#[test]
fn a_lap_that_grows_after_it_has_ended_holds_as_much_as_ever() {
    let (words, mut producer, mut consumer) = (memory(), Producer::default(), Consumer::default());
    while producer.laps() == 0 {
        while receive(&mut consumer, &*words).is_some() {}
        consumer.release(&*words);
        send_within(&mut producer, &*words, &[0; 127], 12 << 10).unwrap();
    }
    let sent = (1..).take_while(|&nth| send(&mut producer, &*words, &[nth; 127]).is_some()).count();
    assert!(sent >= CAPACITY / 1024 - 4, "{sent}");
    (0..=sent as u64)
        .for_each(|nth| assert_eq!(receive(&mut consumer, &*words), Some(vec![nth; 127])));
}

#[test]
fn a_length_past_the_end_is_an_error() {
    let words = memory();
    words[HEADER / 8].store(stamp(0) | 1 << LEN_BITS | CAPACITY as u64, Relaxed);
    assert!(Consumer::default().next(&*words).is_err());
}

mod loom_models {
    use std::sync::Arc;

    use loom::thread;

    use super::*;

    struct Model(Vec<loom::sync::atomic::AtomicU64>);

    impl Words for Model {
        const HEADER: usize = 3 * LINE;
        const CAPACITY: usize = 4 * LINE;
    }

    impl Index<usize> for Model {
        type Output = loom::sync::atomic::AtomicU64;

        fn index(&self, index: usize) -> &Self::Output {
            &self.0[index]
        }
    }

    fn memory() -> Model {
        Model((0..(Model::HEADER + Model::CAPACITY) / 8).map(|_| Default::default()).collect())
    }

    fn check(model: impl Fn() + Send + Sync + 'static) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(3);
        builder.check(model);
    }

    #[test]
    fn records_arrive_whole_and_in_order_across_a_lap() {
        check(|| {
            let words = Arc::new(memory());
            let shared = words.clone();
            Consumer::default().keep_polling(&*words);
            let sender = thread::spawn(move || {
                let mut producer = Producer::default();
                for value in 1..=5 {
                    while send(&mut producer, &*shared, &[value; 4]).is_none() {
                        thread::yield_now();
                    }
                }
            });
            let (mut consumer, mut expected) = (Consumer::default(), 1);
            while expected <= 5 {
                match receive(&mut consumer, &*words) {
                    Some(payload) => {
                        assert_eq!(payload, [expected; 4]);
                        expected += 1;
                        consumer.release(&*words);
                    }
                    None => thread::yield_now(),
                }
            }
            sender.join().unwrap();
        });
    }

    #[test]
    fn a_consumer_that_looks_away_sees_the_record_or_is_rung() {
        check(|| {
            let words = Arc::new(memory());
            let shared = words.clone();
            let sender =
                thread::spawn(move || send(&mut Producer::default(), &*shared, &[1]).unwrap());
            let consumer = Consumer::default();
            assert!(consumer.look_away(&*words));
            let seen = consumer.is_ready(&*words);
            assert!(sender.join().unwrap() || seen);
        });
    }

    #[test]
    fn a_producer_that_asks_for_room_finds_it_or_is_rung() {
        check(|| {
            let (words, mut producer) = (Arc::new(memory()), Producer::default());
            while send(&mut producer, &*words, &[1]).is_some() {}
            let shared = words.clone();
            let receiver = thread::spawn(move || {
                let mut consumer = Consumer::default();
                while receive(&mut consumer, &*shared).is_some() {}
                consumer.release(&*shared)
            });
            producer.ask_for_room(&*words);
            producer.refresh(&*words);
            let found = producer.find_room(&*words, 8, Model::CAPACITY).is_some();
            assert!(receiver.join().unwrap() || found);
        });
    }
}
