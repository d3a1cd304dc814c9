//! Blocking waits, futures, the event descriptor and threads. A lost wake-up shows as a timeout.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use ferrywire::{Address, Path};
use futures_lite::future;
use rustix::event::{PollFd, PollFlags, poll};

use crate::pair::{EXACT, LARGE, PATIENCE, Pair, assert_carried_by, context, pattern};

/// Long enough for a waiter to have gone to sleep.
const NAP: Duration = Duration::from_millis(3);

/// Runs a test whose waits have no limit of their own.
fn in_time(test: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || (test(), drop(running)));
    assert_eq!(ended.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    thread.join().unwrap();
}

/// Sends `count` messages, tagged from 0, with a pause before each.
fn slow_sender(link: Path, to: Address, count: u64) -> thread::JoinHandle<()> {
    thread::spawn(move || {
        let endpoint = context(link).worker().unwrap().connect(&to).unwrap();
        for tag in 0..count {
            thread::sleep(NAP);
            endpoint.send_sync(tag, message(tag)).wait().unwrap();
        }
        assert_carried_by(&endpoint, link);
    })
}

fn message(tag: u64) -> Vec<u8> {
    pattern(if tag % 4 == 3 { LARGE } else { 8 }, tag as u8)
}

fn buffer(tag: u64) -> Vec<u8> {
    vec![0; message(tag).len()]
}

#[test]
fn sleeping_threads_and_tasks_share_a_worker() {
    for link in [Path::Shm, Path::Tcp] {
        in_time(move || {
            let worker = context(link).shared_worker().unwrap();
            let sender = slow_sender(link, worker.address(), 24);
            thread::scope(|scope| {
                for first in 0..4 {
                    let worker = &worker;
                    scope.spawn(move || {
                        for tag in (first..24).step_by(4) {
                            let receive = worker.receive(tag, EXACT, buffer(tag));
                            let outcome = if tag % 3 == 0 {
                                receive.wait()
                            } else {
                                future::block_on(receive)
                            };
                            assert!(outcome.unwrap().buffer == message(tag));
                        }
                    });
                }
            });
            while worker.wait_for(Some(NAP), || sender.is_finished().then_some(())).is_none() {}
            sender.join().unwrap();
        });
    }
}

#[test]
fn an_idle_task_sleeps_until_its_message_comes() {
    in_time(|| {
        let worker = context(Path::Shm).worker().unwrap();
        let endpoint = worker.connect(&worker.address()).unwrap();
        let mut receive = worker.receive(0, EXACT, buffer(0));

        let woken = Arc::new(Flag::default());
        let waker = woken.clone().into();
        let mut poll =
            || std::pin::Pin::new(&mut receive).poll(&mut std::task::Context::from_waker(&waker));
        assert!(poll().is_pending());
        thread::sleep(10 * NAP);
        assert!(!woken.0.load(Ordering::SeqCst));

        endpoint.send(0, message(0)).wait().unwrap();
        assert!(woken.0.load(Ordering::SeqCst));
        assert_eq!(future::block_on(receive).unwrap().buffer, message(0));
    });
}

#[derive(Default)]
struct Flag(AtomicBool);

impl std::task::Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

#[test]
fn a_signal_wakes_a_thread_and_a_task() {
    in_time(|| {
        let worker = context(Path::Shm).worker().unwrap();
        let (signal, (sender, jobs)) = (worker.signal(), mpsc::sync_channel(1));
        thread::spawn(move || {
            for job in 0..2 {
                thread::sleep(NAP);
                sender.send(job).unwrap();
                signal.raise();
            }
        });
        assert_eq!(worker.wait_for(None, || jobs.try_recv().ok()), Some(0));
        assert_eq!(future::block_on(worker.until(|| jobs.try_recv().ok())), 1);
        assert_eq!(worker.wait_for(Some(NAP), || jobs.try_recv().ok()), None);
    });
}

#[test]
fn the_armed_descriptor_is_quiet_until_a_message_comes() {
    for pair in [Path::Shm, Path::Tcp].map(Pair::new) {
        let readable = |within: Duration| {
            let mut watched = [PollFd::new(&pair.receiver, PollFlags::IN)];
            poll(&mut watched, Some(&within.try_into().unwrap())).unwrap() == 1
        };
        let send = pair.endpoint.send_sync(0, message(0));
        assert_eq!(pair.finish(pair.receiver.receive(0, EXACT, buffer(0))), pair.finish(send));
        pair.until(|| (pair.receiver.arm() && !readable(NAP)).then_some(()));

        let send = pair.endpoint.send(1, message(1));
        assert!(send.done_within(PATIENCE) && readable(PATIENCE));
        assert_eq!(pair.finish(pair.receiver.receive(1, EXACT, buffer(1))), message(1));
        pair.assert_path();
    }
}

#[test]
fn a_failure_callback_may_use_the_worker() {
    in_time(|| {
        let worker = context(Path::Shm).shared_worker().unwrap();
        let peer = context(Path::Shm).worker().unwrap();
        let (doomed, to_self) = (
            worker.connect_now(&peer.address()).unwrap(),
            worker.connect(&worker.address()).unwrap(),
        );
        doomed.on_failure(move |_| drop(to_self.send(0, message(0)).wait().unwrap()));
        drop(peer);
        assert_eq!(worker.receive(0, EXACT, buffer(0)).wait().unwrap().buffer, message(0));
    });
}
