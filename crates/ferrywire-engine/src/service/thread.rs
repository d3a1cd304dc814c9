//! The thread's life, and its loop.
//!
//! Every lock here is taken with forks held off, as every visit is made, so a child inherits neither half way.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use slotmap::{SlotMap, new_key_type};

use super::inspection;
use super::ward::Ward;
use crate::error::Result;
use crate::gpu;
use crate::ids::Id;
use crate::os::alarm::Alarm;
use crate::os::biased::{self, Owner};
use crate::os::port::Port;
use crate::os::{fork, host, lock, thread};
use crate::wire::Request;
use crate::worker::{Engine, Summons};

new_key_type! {
    pub(super) struct WardId;
}

/// Set in the label of a worker's listening sockets. It lies in the part of an id that no index reaches.
const DIALLED: u64 = 1 << 31;

/// The label of the service port. No ward has it, since an id is never 0.
const CALLED: u64 = 0;
/// An application that polls is seen to progress within this time, even if this thread has just taken its core.
const BETWEEN_POLLS: Duration = Duration::from_micros(20);

/// Set when the process begins to exit, after which the buffers of forgotten requests may be gone.
static EXITING: AtomicBool = AtomicBool::new(false);

/// Keeps the thread running.
pub(super) struct Service {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    /// See [`fork::generation`].
    generation: u32,
}

struct Shared {
    alarm: Arc<Alarm>,
    wards: Mutex<SlotMap<WardId, Ward>>,
    stopped: AtomicBool,
    port: Option<Arc<Port>>,
}

impl Service {
    /// This process's service, which is started if there is none.
    pub(super) fn shared(port: Option<Arc<Port>>) -> Result<Arc<Self>> {
        static CURRENT: Mutex<(u32, Weak<Service>)> = Mutex::new((0, Weak::new()));
        static EXIT_HOOK: Once = Once::new();
        let _no_fork = fork::hold_off();
        let (mut current, generation) = (lock(&CURRENT), fork::generation());
        if let Some(service) = (current.0 == generation).then(|| current.1.upgrade()).flatten() {
            return Ok(service);
        }
        EXIT_HOOK.call_once(|| host::at_exit(stop_visiting));
        let (alarm, wards, stopped) = (Arc::new(Alarm::new()?), Mutex::default(), false.into());
        port.iter().try_for_each(|port| alarm.watch(port.as_fd(), CALLED))?;
        let shared = Arc::new(Shared { alarm, wards, stopped, port });
        let own = shared.clone();
        let thread = thread::spawn("ferrywire", move || own.run()).inspect_err(warn_absent).ok();
        let service = Arc::new(Self { shared, thread, generation });
        *current = (generation, Arc::downgrade(&service));
        Ok(service)
    }

    /// A worker that is not to be served is only shown to those who inspect the process.
    pub(super) fn admit(&self, owner: &Owner<Engine>, is_served: bool) -> Result<WardId> {
        let (_no_fork, alarm) = (fork::hold_off(), &self.shared.alarm);
        let mut engine = owner.lock();
        if is_served {
            engine.summons = Arc::new(Summons::by(alarm.clone()));
        }
        lock(&self.shared.wards).try_insert_with_key(|id| {
            (engine.proto.io.wireup.acceptor_descriptors().filter(|_| is_served))
                .try_for_each(|acceptor| alarm.watch(acceptor, id.word() | DIALLED))?;
            Ok(Ward::new(owner.borrower(), &engine, id.word(), is_served))
        })
    }

    /// There is no visit to the worker from now on. Its descriptors leave the alarm as they close.
    pub(super) fn dismiss(&self, id: WardId) {
        let _no_fork = fork::hold_off();
        if let Some(ward) = lock(&self.shared.wards).remove(id) {
            self.shared.alarm.forget(ward.events.as_fd());
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if self.generation != fork::generation() {
            // The thread is the parent's.
            return std::mem::forget(thread);
        }
        self.shared.stopped.store(true, Relaxed);
        self.shared.alarm.ring();
        // Joined, since the library may be unloaded next. It cannot have panicked.
        let _ = thread.join();
    }
}

impl Shared {
    fn run(&self) {
        if let Err(error) = biased::allow_visits() {
            return warn_absent(&error);
        }
        thread::unbind();
        let (mut due, mut gives_way) = (None::<Instant>, false);
        loop {
            if gives_way {
                // On a core that is taken, this leaves the thread one chunk in each of the kernel's time slices.
                std::thread::yield_now();
            }
            // Not a vector, so that the thread leaves the heap alone until it visits.
            let (mut labels, mut count) = ([0; 64], 0);
            let timeout = due.map(|time| time.saturating_duration_since(Instant::now()));
            self.alarm.sleep(timeout, |label| (labels[count], count) = (label, count + 1));
            let _no_fork = fork::hold_off();
            if self.stopped.load(Relaxed) || EXITING.load(Relaxed) {
                return;
            }
            let mut wards = lock(&self.wards);
            if labels[..count].contains(&CALLED) {
                self.answer_calls(&mut wards);
            }
            for label in &labels[..count] {
                match wards.get_mut(WardId::from_word(label & !DIALLED)) {
                    Some(ward) if label & DIALLED != 0 => ward.on_dial(),
                    Some(ward) => ward.on_event(),
                    None => {}
                }
            }
            let served = wards.values_mut().filter(|ward| ward.is_served);
            due = served.filter_map(|ward| ward.tend(&self.alarm)).min();
            gives_way = wards.values().any(|ward| ward.gives_way);
        }
    }

    fn answer_calls(&self, wards: &mut SlotMap<WardId, Ward>) {
        let (mut any, Some(port)) = (false, &self.port) else { return };
        gpu::serve_port(port, |request, call| match request {
            Request::Attend { worker } => {
                for ward in wards.values_mut().filter(|ward| ward.worker == worker) {
                    ward.on_call(&self.alarm);
                    any = true;
                }
            }
            Request::Inspect => {
                inspection::answer(call, wards.values().map(|ward| (ward.worker, &ward.engine)))
            }
            Request::Share { .. } => {}
        });
        if any {
            std::thread::sleep(BETWEEN_POLLS);
        }
    }
}

extern "C" fn stop_visiting() {
    EXITING.store(true, Relaxed);
    biased::end_visits();
    // Waits for a visit that is under way.
    drop(fork::hold_off());
}

fn warn_absent(error: &crate::Error) {
    log::warn!("there is no service thread, so workers move only while they progress: {error}");
}
