//! Tagged messages.

use ferrywire::{Error, ErrorKind, Pack, Packed, Pieces, Unpack};

use crate::pair::{EXACT, LARGE, SIZES, pairs, pattern};

#[test]
fn every_size_arrives_expected_or_not() {
    for pair in pairs() {
        for (len, expected) in SIZES.into_iter().flat_map(|len| [(len, true), (len, false)]) {
            let early = expected.then(|| pair.receiver.receive(7, EXACT, vec![0u8; len + 3]));
            let send = pair.endpoint.send(7, pattern(len, 1));
            let receive = early.unwrap_or_else(|| {
                assert_eq!(pair.until(|| pair.receiver.probe(7, EXACT)).len, len);
                pair.receiver.receive(7, EXACT, vec![0u8; len + 3])
            });
            let received = pair.outcome(receive).unwrap();
            assert_eq!((received.tag, received.len), (7, len));
            assert!(received.buffer == [pattern(len, 1), vec![0; 3]].concat());
            assert!(pair.finish(send) == pattern(len, 1));
        }
        pair.assert_path();
        let bytes: u64 = pair.endpoint.traffic().iter().map(|row| row.bytes).sum();
        assert_eq!(bytes, 2 * SIZES.iter().sum::<usize>() as u64);
    }
}

#[test]
fn masks_match_in_order() {
    for pair in pairs() {
        let sends = [0x21, 0x11, 0x12].map(|tag| pair.endpoint.send(tag, vec![tag]));
        for (tag, mask, found) in [(0x10, 0xf0, 0x11), (0, 0, 0x21), (0x12, EXACT, 0x12)] {
            let received = pair.outcome(pair.receiver.receive(tag, mask, vec![0u64])).unwrap();
            assert_eq!((received.tag, received.buffer[0]), (found, found));
        }
        sends.into_iter().for_each(|send| drop(pair.finish(send)));
        pair.assert_path();
    }
}

#[test]
fn a_synchronous_send_ends_after_its_match() {
    for pair in pairs() {
        let send = pair.endpoint.send_sync(1, pattern(8, 2));
        pair.until(|| pair.receiver.probe(1, EXACT));
        pair.sender.progress();
        assert!(!send.is_done());
        assert_eq!(pair.finish(pair.receiver.receive(1, EXACT, vec![0u8; 8])), pair.finish(send));
        pair.assert_path();
    }
}

#[test]
fn a_claimed_message_is_hidden_and_a_dropped_one_frees_its_sender() {
    for pair in pairs() {
        let sends = [3, 4].map(|seed| pair.endpoint.send(1, pattern(LARGE, seed)));
        let [first, second] = [(); 2].map(|()| pair.until(|| pair.receiver.claim(1, EXACT)));
        assert_eq!(pair.receiver.probe(1, EXACT), None);
        drop(first);
        let buffer = vec![0u8; second.envelope().len];
        assert!(pair.finish(second.receive(buffer)) == pattern(LARGE, 4));
        sends.into_iter().for_each(|send| drop(pair.finish(send)));
        pair.assert_path();
    }
}

#[test]
fn truncation_fills_the_buffer_and_hands_it_back() {
    for pair in pairs() {
        for len in [100, LARGE] {
            let send = pair.endpoint.send(9, pattern(len, 5));
            let failed = pair.outcome(pair.receiver.receive(9, EXACT, vec![0u8; 60])).unwrap_err();
            assert_eq!(
                (failed.error.kind(), failed.tag, failed.len),
                (ErrorKind::Truncated, 9, len)
            );
            assert_eq!(failed.buffer, pattern(60, 5));
            pair.finish(send);
        }
        pair.assert_path();
    }
}

#[test]
fn cancelled_operations_deliver_nothing() {
    for pair in pairs() {
        let mut receive = pair.receiver.receive(1, EXACT, vec![9u8; 4]);
        receive.cancel();
        let failed = receive.wait().unwrap_err();
        assert_eq!((failed.error.kind(), failed.buffer), (ErrorKind::Canceled, vec![9; 4]));

        let mut send = pair.endpoint.send_sync(1, pattern(LARGE, 6));
        pair.until(|| pair.receiver.probe(1, EXACT));
        send.cancel();
        assert_eq!(pair.outcome(send).unwrap_err().error.kind(), ErrorKind::Canceled);

        pair.finish(pair.endpoint.send(1, vec![7u8; 4]));
        assert_eq!(pair.finish(pair.receiver.receive(1, EXACT, vec![0u8; 4])), [7; 4]);
        pair.assert_path();
    }
}

#[test]
fn pieces_may_be_cut_differently_on_each_side() {
    for pair in pairs() {
        for len in [100, LARGE] {
            let bytes = pattern(len, 7);
            let pieces = Pieces(vec![bytes[..9].to_vec(), Vec::new(), bytes[9..].to_vec()]);
            let send = pair.endpoint.send(1, pieces);
            let receive =
                pair.receiver.receive(1, EXACT, Pieces(vec![vec![0u8; len - 1], vec![0]]));
            assert!(pair.finish(receive).0.concat() == bytes);
            pair.finish(send);
        }
        pair.assert_path();
    }
}

#[derive(Debug)]
struct Text(String);

impl Pack for Text {
    fn pack(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.0.bytes());
    }
}

impl Unpack for Text {
    fn max_len(&self) -> usize {
        32
    }

    fn unpack(&mut self, bytes: &[u8]) -> ferrywire::Result<()> {
        self.0 = str::from_utf8(bytes).map_err(|why| Error::new(ErrorKind::Protocol, why))?.into();
        Ok(())
    }
}

#[test]
fn packed_values_travel_and_may_refuse_a_message() {
    for pair in pairs() {
        pair.finish(pair.endpoint.send(1, Packed::new(Text("ferry".into()))));
        let text = pair.finish(pair.receiver.receive(1, EXACT, Packed::new(Text(String::new()))));
        assert_eq!(text.value.0, "ferry");

        pair.finish(pair.endpoint.send(1, vec![0xffu8]));
        let failed = pair.outcome(pair.receiver.receive(1, EXACT, text)).unwrap_err();
        assert_eq!((failed.error.kind(), &*failed.buffer.value.0), (ErrorKind::Protocol, "ferry"));
        pair.assert_path();
    }
}
