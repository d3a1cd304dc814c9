//! Makes and destroys objects, and hands out their completions and events.

use std::collections::VecDeque;
use std::os::unix::net::UnixStream;

use super::model::{Completions, Fabric, Object, Owner, Pid, Region};
use super::protocol::*;

impl Fabric {
    /// The parents must be objects of the same context.
    pub fn add(&mut self, owner: Owner, parents: Vec<Handle>) -> Result<Handle> {
        parents.iter().try_for_each(|&parent| self.check_owner(owner, parent))?;
        self.last_handle += 1;
        self.objects.insert(self.last_handle, Object { owner, parents, unacknowledged: 0 });
        Ok(self.last_handle)
    }

    pub fn check_owner(&mut self, owner: Owner, object: Handle) -> Result {
        match self.objects.get(&object) {
            Some(found) if found.owner == owner => Ok(()),
            _ => {
                Err(self
                    .misuse(format_args!("object {object} is destroyed, or of another context")))
            }
        }
    }

    pub fn open(&mut self, pid: Pid, card: usize) -> Result<Handle> {
        self.add(Owner { pid, card, context: self.last_handle + 1 }, Vec::new())
    }

    pub fn listen(
        &mut self,
        context: Handle,
        is_channel: bool,
        socket: UnixStream,
    ) -> Result<Handle> {
        let source = if is_channel { self.add(self.owner(context), Vec::new())? } else { context };
        self.listeners.insert(source, (socket, VecDeque::new()));
        Ok(source)
    }

    /// There is none if its object has been destroyed meanwhile.
    pub fn next_event(&mut self, source: Handle) -> Option<Event> {
        let event = self.listeners.get_mut(&source)?.1.pop_front()?;
        if event.object != 0 {
            self.objects.get_mut(&event.object)?.unacknowledged += 1;
        }
        Some(event)
    }

    pub fn acknowledge(&mut self, object: Handle, events: u32) -> Result {
        match self.objects.get_mut(&object).filter(|at| at.unacknowledged >= events) {
            Some(found) => found.unacknowledged -= events,
            None => return Err(self.misuse(format_args!("an event was acknowledged twice"))),
        }
        Ok(())
    }

    pub fn register(
        &mut self,
        owner: Owner,
        domain: Handle,
        registration: Registration,
    ) -> Result<Handle> {
        self.check_registration(owner, &registration)?;
        let key = self.add(owner, vec![domain])?;
        let is_relaxed =
            registration.access & ferrywire_sys::verbs::IBV_ACCESS_RELAXED_ORDERING != 0;
        *self.counter(owner.pid, "registrations") += 1;
        *self.counter(owner.pid, "relaxed registrations") += u64::from(is_relaxed);
        self.regions.insert(key, Region { domain, registration, is_stale: false });
        Ok(key)
    }

    pub fn add_completions(&mut self, owner: Owner, queue: Completions) -> Result<Handle> {
        (1..=MAX_COMPLETIONS).contains(&queue.size).then_some(()).ok_or(libc::EINVAL)?;
        let handle = self.add(owner, queue.channel.into_iter().collect())?;
        self.completions.insert(handle, queue);
        Ok(handle)
    }

    pub fn add_shared_receives(
        &mut self,
        owner: Owner,
        domain: Handle,
        size: u32,
    ) -> Result<Handle> {
        (1..=MAX_REQUESTS).contains(&size).then_some(()).ok_or(libc::EINVAL)?;
        let handle = self.add(owner, vec![domain])?;
        self.receives.insert(handle, (VecDeque::new(), size));
        Ok(handle)
    }

    pub fn poll(&mut self, object: Handle, most: usize) -> Result<Vec<Completion>> {
        let process = self.processes.entry(self.owner(object).pid).or_default();
        let entries = &mut self.completions.get_mut(&object).ok_or(libc::EINVAL)?.entries;
        let taken = entries.drain(..most.min(entries.len())).map(|(completion, hops, frees)| {
            process.hops = process.hops.max(hops);
            self.queue_pairs.entry(completion.queue).and_modify(|queue| queue.occupied -= frees);
            completion
        });
        let taken = taken.collect();
        self.show_completions(object);
        Ok(taken)
    }

    /// `EINPROGRESS` asks the caller to wait until its events have been acknowledged.
    pub fn destroy(&mut self, object: Handle) -> Result {
        if self.objects.values().any(|other| other.parents.contains(&object)) {
            self.misuse(format_args!("object {object} was destroyed while another used it"));
            return Err(libc::EBUSY);
        }
        (self.objects[&object].unacknowledged == 0)
            .then(|| self.remove(object))
            .ok_or(libc::EINPROGRESS)
    }

    /// Ends a context. What it has posted and the card has not sent is lost.
    pub fn close(&mut self, context: Handle) {
        let own = self.objects.iter().rev().filter(|(_, object)| object.owner.context == context);
        own.map(|(&handle, _)| handle)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.remove(it));
    }

    /// A queue pair takes its completions with it, and so any shared buffers that they name.
    fn remove(&mut self, object: Handle) {
        let owner = self.owner(object);
        if let Some(queue) = self.queue_pairs.remove(&object) {
            for handle in [queue.shape.send_completions, queue.shape.receive_completions] {
                self.completions
                    .entry(handle)
                    .and_modify(|at| at.entries.retain(|(entry, ..)| entry.queue != object));
            }
            self.land(|late| late.owner == owner);
        }
        if self.regions.remove(&object).is_some() {
            self.land(|late| late.owner == owner);
        }
        self.listeners.remove(&object);
        self.completions.remove(&object);
        self.receives.remove(&object);
        self.objects.remove(&object);
    }
}
