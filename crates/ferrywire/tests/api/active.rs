//! Active messages.

use ferrywire::{ActiveOptions, ErrorKind};

use crate::pair::{LARGE, SIZES, pairs, pattern};

#[test]
fn payloads_arrive_by_either_protocol() {
    let auto = ActiveOptions::new();
    for pair in pairs() {
        let inbox = pair.receiver.inbox(5).unwrap();
        for (options, eager) in
            [(auto, None), (auto.eager(), Some(true)), (auto.rendezvous(), Some(false))]
        {
            for len in SIZES {
                let send = pair.endpoint.send_active(5, b"head", pattern(len, 1), options);
                let message = pair.until(|| inbox.take());
                assert_eq!((message.header(), message.payload_len()), (&b"head"[..], len));
                assert!(len == 0 || eager.is_none_or(|eager| eager == message.payload().is_some()));
                assert!(message.payload().is_none_or(|payload| payload == pattern(len, 1)));
                assert!(pair.finish(message.receive(vec![0u8; len])) == pair.finish(send));
            }
        }
        pair.assert_path();
    }
}

#[test]
fn a_reply_endpoint_reaches_the_sender_and_closes_nothing() {
    for pair in pairs() {
        let (questions, answers) = (pair.receiver.inbox(1).unwrap(), pair.sender.inbox(2).unwrap());
        for round in 0..2u8 {
            pair.finish(pair.endpoint.send_active(
                1,
                &[],
                vec![round],
                ActiveOptions::new().reply(),
            ));
            let question = pair.until(|| questions.take());
            let reply = question.reply_endpoint().unwrap();
            pair.finish(reply.send_active(
                2,
                question.payload().unwrap(),
                vec![0u8],
                ActiveOptions::new(),
            ));
            pair.finish(reply.close());
            let answer = pair.until(|| answers.take());
            assert_eq!(answer.header(), [round]);
            assert!(answer.reply_endpoint().is_none());
        }
        pair.assert_path();
    }
}

#[test]
fn an_unwanted_payload_frees_its_sender() {
    for pair in pairs() {
        let send = |id| {
            pair.endpoint.send_active(id, &[], pattern(LARGE, 2), ActiveOptions::new().rendezvous())
        };
        pair.finish(send(8));

        let inbox = pair.receiver.inbox(8).unwrap();
        let (dropped, unread) = (send(8), send(8));
        drop(pair.until(|| inbox.take()));
        pair.finish(dropped);
        drop(inbox);
        assert!(pair.finish(unread) == pattern(LARGE, 2));
    }
}

#[test]
fn a_second_inbox_and_a_long_header_are_refused() {
    for pair in pairs() {
        let _inbox = pair.receiver.inbox(1).unwrap();
        assert_eq!(pair.receiver.inbox(1).unwrap_err().kind(), ErrorKind::InvalidArgument);
        let send = pair.endpoint.send_active(1, &[0; 8101], vec![3u8], ActiveOptions::new());
        let failed = pair.outcome(send).unwrap_err();
        assert_eq!((failed.error.kind(), failed.buffer), (ErrorKind::InvalidArgument, vec![3]));
    }
}
