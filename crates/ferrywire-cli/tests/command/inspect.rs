//! `ferrywire inspect`, on workers of this very process. `tests/clients` has deadlocked MPI jobs.

use std::process::{self, Command};
use std::thread;
use std::time::{Duration, Instant};

use ferrywire::{Config, Context, Worker};
use serde_json::{Value, json};

use crate::support::{fail, ferrywire, succeed};

const LONG: usize = 1 << 20;

fn progress(workers: [&Worker; 2]) {
    for worker in workers {
        worker.progress();
    }
}

/// What the command prints, while this thread spins on the workers as a rank that waits does.
fn inspect(flags: &str, workers: [&Worker; 2]) -> String {
    let mut command = ferrywire(&format!("inspect {} {flags}", process::id()));
    let asking = thread::spawn(move || succeed(&mut command));
    while !asking.is_finished() {
        progress(workers);
    }
    asking.join().unwrap()
}

#[test]
fn a_spinning_process_says_what_it_waits_for() {
    let context = Context::new(Config::default().with("NET_DEVICES", "lo").unwrap()).unwrap();
    let (sender, receiver) = (context.worker().unwrap(), context.worker().unwrap());
    let endpoint = sender.connect(&receiver.address()).unwrap();
    let _posted = [(); 1200].map(|()| receiver.receive(0x70, 0xf0, vec![0u8; 16]));
    let (_short, long) = (endpoint.send(1, vec![1u8; 8]), endpoint.send(2, vec![2u8; LONG]));
    let _stream = endpoint.receive_stream(vec![0u8; 4]);
    let deadline = Instant::now() + Duration::from_secs(60);
    while receiver.probe(2, u64::MAX).is_none() {
        assert!(Instant::now() < deadline);
        progress([&sender, &receiver]);
    }

    let all: Value = inspect("--json", [&sender, &receiver]).parse().unwrap();
    let [from, to] = [0, 1].map(|index| &all["processes"][0]["workers"][index]);
    let (peer, own) = (&to["id"], &from["id"]);
    assert_eq!(to["posted"]["count"], 1200, "{all:#}");
    let posted = json!({"tag": "0x70", "mask": "0xf0", "bytes": 16, "memory": "host"});
    assert_eq!(to["posted"]["items"], json!(vec![posted; 1000]));
    let unexpected = json!([
        {"peer": own, "tag": "0x1", "bytes": 8, "state": "arrived"},
        {"peer": own, "tag": "0x2", "bytes": LONG, "state": "offered"},
    ]);
    assert_eq!(to["unexpected"], json!({"count": 2, "items": unexpected}));
    let pending = &from["pending"]["items"];
    let send = json!({"operation": "tag_send", "peer": peer, "tag": "0x2", "bytes": LONG, "count": 1,
        "waits_for": "the peer to receive it"});
    assert_eq!((&pending[0], &pending[1]["operation"]), (&send, &json!("stream_receive")));
    let traffic = json!([{"path": "shm", "memory": "host", "messages": 1, "bytes": 8}]);
    let link = &from["peers"][0];
    assert_eq!([&link["id"], &link["state"], &link["traffic"]], [peer, &json!("up"), &traffic]);

    let [peer, own] = [peer, own].map(|id| id.as_str().unwrap());
    let text = inspect("", [&sender, &receiver]);
    for part in [
        "16 B of host memory waits for tag 0x70 under mask 0xf0 (1000 times)\n      and 200 more\n",
        &format!("1.0 MiB from worker {own}, tag 0x2: offered\n"),
        &format!(
            "tag_send of 1.0 MiB with worker {peer}, tag 0x2: waits for the peer to receive it\n"
        ),
    ] {
        assert!(text.contains(part), "{part} in {text}");
    }
    let metrics = inspect("--prometheus", [&sender, &receiver]);
    for part in [
        "# TYPE ferrywire_sent_bytes_total counter\n",
        &format!("worker=\"{own}\",peer=\"{peer}\",path=\"shm\",memory=\"host\"}} 8\n"),
        &format!("ferrywire_posted_receives{{pid=\"{}\",worker=\"{peer}\"}} 1200\n", process::id()),
    ] {
        assert!(metrics.contains(part), "{part} in {metrics}");
    }

    // Looking has changed nothing.
    let received = receiver.receive(2, u64::MAX, vec![0u8; LONG]);
    while !(received.is_done() && long.is_done()) {
        assert!(Instant::now() < deadline + Duration::from_secs(300));
        progress([&sender, &receiver]);
    }
    assert!(received.wait().unwrap().buffer == vec![2u8; LONG]);
}

#[test]
fn a_process_that_cannot_answer_is_named_with_the_cause() {
    let mut other = Command::new("sleep").arg("100").spawn().unwrap();
    let said = fail(&mut ferrywire(&format!("inspect {} 4000000000", other.id())));
    other.kill().and_then(|()| other.wait()).unwrap();
    assert!(
        said.contains(&format!("process {}: it has no Ferrywire context", other.id())),
        "{said}"
    );
    assert!(said.contains("process 4000000000: there is no such process"), "{said}");
}
