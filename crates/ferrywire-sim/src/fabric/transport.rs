//! Carries requests from one queue pair to another. Each keeps its own order, and none waits for another.

use std::time::{Duration, Instant};

use ferrywire_sys::verbs::*;

use super::memory::Place;
use super::model::Fabric;
use super::protocol::*;

/// What a datagram's buffer sets aside for a routing header.
const GRH: usize = 40;
const FULL_MEMBER: u16 = 0x8000;
const RNR_DELAY: Duration = Duration::from_millis(1);
const FOR_EVER: u8 = 7;

/// Why an attempt has not succeeded.
enum Setback {
    Silence,
    NotReady,
    /// With the requester's status, and the event that stops the responder.
    Error(u32, Option<u32>),
}

const BAD_LOCAL_KEY: Setback = Setback::Error(IBV_WC_LOC_PROT_ERR, None);
const BAD_REMOTE_KEY: Setback =
    Setback::Error(IBV_WC_REM_ACCESS_ERR, Some(IBV_EVENT_QP_ACCESS_ERR));
const INVALID: Setback = Setback::Error(IBV_WC_REM_INV_REQ_ERR, Some(IBV_EVENT_QP_REQ_ERR));

type Attempt<T = ()> = std::result::Result<T, Setback>;

impl Fabric {
    /// Does what is due, and answers when more will be.
    pub fn advance(&mut self) -> Option<Instant> {
        let now = Instant::now();
        while let Some(&(_, handle)) = self.agenda.first().filter(|&&(due, _)| due <= now) {
            self.agenda.pop_first();
            let pause =
                std::iter::from_fn(|| self.try_oldest(handle)).find(|pause| !pause.is_zero());
            self.agenda.extend(pause.map(|pause| (now + pause, handle)));
        }
        if self.late_writes.front().is_some_and(|late| late.due <= now) {
            self.land(|late| late.due <= now);
        }
        let next = [self.agenda.first().map(|at| at.0), self.late_writes.front().map(|at| at.due)];
        next.into_iter().flatten().min()
    }

    /// Answers how long to wait before the next attempt, if there is to be one.
    fn try_oldest(&mut self, handle: Handle) -> Option<Duration> {
        let (request, hops) = self.queue_pairs.get(&handle)?.requests.front()?.clone();
        let (outcome, pid) = (self.carry(handle, request, hops + 1), self.owner(handle).pid);
        let queue = self.queue_pairs.get_mut(&handle)?;
        let Attributes { timeout, retries, rnr_retries, peer, .. } = queue.attributes;
        let (status, event) = match outcome {
            Ok(()) => (IBV_WC_SUCCESS, None),
            Err(Setback::Error(status, event)) => (status, event),
            Err(_) if queue.shape.is_datagram => (IBV_WC_SUCCESS, None),
            Err(Setback::Silence) if queue.silences > retries => (IBV_WC_RETRY_EXC_ERR, None),
            Err(Setback::Silence) => {
                queue.silences += 1;
                return (timeout != 0).then(|| Duration::from_nanos(4096 << timeout));
            }
            Err(Setback::NotReady) if queue.refusals == rnr_retries => {
                (IBV_WC_RNR_RETRY_EXC_ERR, None)
            }
            Err(Setback::NotReady) => {
                queue.refusals += u8::from(rnr_retries != FOR_EVER);
                *self.counter(pid, "not ready") += 1;
                return Some(RNR_DELAY);
            }
        };
        self.end_request(handle, status);
        if status != IBV_WC_SUCCESS {
            self.stop(handle, None);
            event.into_iter().for_each(|event| self.stop(peer, Some(event)));
        }
        Some(Duration::ZERO)
    }

    /// Whether packets that `from` sends to `address` are taken by queue pair `to`.
    fn reaches(&self, from: Handle, address: Address, to: Handle) -> bool {
        let Some(theirs) = self.queue_pairs.get(&to).map(|queue| queue.attributes) else {
            return false;
        };
        let ours = self.queue_pairs[&from].attributes;
        let [near, far] = [from, to].map(|handle| &self.cards[self.owner(handle).card]);
        let [a, b] =
            [(near, ours), (far, theirs)].map(|(card, at)| card.pkeys[usize::from(at.pkey_index)]);
        let is_addressed = match far.lid {
            0 => far.gids.contains(&(address.gid, near.gids[usize::from(address.gid_index)].1)),
            lid => address.lid == lid,
        };
        let is_wired =
            near.is_up && far.is_up && (!self.rules.isolates_rails || near.name == far.name);
        let shares_partition = (a ^ b) & !FULL_MEMBER == 0 && (a | b) & FULL_MEMBER != 0;
        is_addressed
            && is_wired
            && shares_partition
            && matches!(theirs.state, IBV_QPS_RTR | IBV_QPS_RTS)
    }

    /// The queue pair at the other end of a connection, if packets pass both ways.
    fn responder(&self, handle: Handle) -> Option<Handle> {
        let ours = self.queue_pairs[&handle].attributes;
        let theirs = self.queue_pairs.get(&ours.peer)?.attributes;
        let is_joined = (theirs.peer, theirs.receive_psn) == (handle, ours.send_psn)
            && self.reaches(handle, ours.address, ours.peer)
            && self.reaches(ours.peer, theirs.address, handle);
        is_joined.then_some(ours.peer)
    }

    fn carry(&mut self, handle: Handle, request: Request, hops: u64) -> Attempt {
        let (owner, domain) = (self.owner(handle), self.queue_pairs[&handle].shape.domain);
        let Request { operation, pieces, inline, .. } = request;
        let len = inline
            .as_ref()
            .map_or_else(|| pieces.iter().map(|piece| piece.len).sum(), |bytes| bytes.len() as u32);
        if len > MAX_MESSAGE {
            return Err(Setback::Error(IBV_WC_LOC_LEN_ERR, None));
        }
        let to = match operation {
            Operation::Datagram { to, queue } => self.reaches(handle, to, queue).then_some(queue),
            _ => self.responder(handle),
        };
        let to = to.ok_or(Setback::Silence)?;
        let source = |fabric: &mut Self| {
            inline.clone().or_else(|| fabric.gather(domain, &pieces)).ok_or(BAD_LOCAL_KEY)
        };
        let fetched = match operation {
            Operation::Send { immediate } => {
                let bytes = source(self)?;
                self.deliver((handle, to), bytes, immediate, hops).map(|()| None)?
            }
            Operation::Datagram { .. } => {
                let bytes = [vec![0; GRH], source(self)?].concat();
                self.deliver((handle, to), bytes, None, hops).map(|()| None)?
            }
            Operation::Write { .. } if len == 0 => {
                self.allow(to, IBV_ACCESS_REMOTE_WRITE).map(|()| None)?
            }
            Operation::Write { address, key } => {
                let bytes = source(self)?;
                let place =
                    self.remote(to, Piece { address, len, key }, IBV_ACCESS_REMOTE_WRITE)?;
                self.write(place, bytes, false).map(|()| None).ok_or(BAD_REMOTE_KEY)?
            }
            // It need not touch the bus, and so lands nothing.
            Operation::Read { .. } if len == 0 => {
                self.allow(to, IBV_ACCESS_REMOTE_READ).map(|()| None)?
            }
            Operation::Read { address, key } => {
                let place = self.remote(to, Piece { address, len, key }, IBV_ACCESS_REMOTE_READ)?;
                Some(self.read(&place).ok_or(BAD_REMOTE_KEY)?)
            }
            Operation::Add { address, key, operand } => {
                Some(self.update(to, Piece { address, len, key }, |old| old.wrapping_add(operand))?)
            }
            Operation::Swap { address, key, compare, new } => {
                Some(self.update(to, Piece { address, len, key }, |old| {
                    if old == compare { new } else { old }
                })?)
            }
        };
        fetched
            .map_or(Some(()), |bytes| self.scatter(domain, &pieces, &bytes))
            .ok_or(BAD_LOCAL_KEY)?;
        let name = format!("bytes of {}", self.cards[owner.card].name);
        *self.counter(owner.pid, &name) += u64::from(len);
        Ok(())
    }

    fn allow(&self, responder: Handle, access: u32) -> Attempt {
        let at = self.queue_pairs[&responder].attributes;
        let has_means = access == IBV_ACCESS_REMOTE_WRITE || at.reads_served != 0;
        (at.access & access != 0 && has_means).then_some(()).ok_or(INVALID)
    }

    fn remote(&mut self, responder: Handle, piece: Piece, access: u32) -> Attempt<Place> {
        self.allow(responder, access)?;
        let place = self
            .place(self.queue_pairs[&responder].shape.domain, piece, access)
            .ok_or(BAD_REMOTE_KEY)?;
        let owner = self.owner(responder);
        let name = format!("bytes of {}", self.cards[owner.card].name);
        *self.counter(owner.pid, &name) += u64::from(piece.len);
        Ok(place)
    }

    /// Answers the word's old value.
    fn update(
        &mut self,
        responder: Handle,
        word: Piece,
        new: impl Fn(u64) -> u64,
    ) -> Attempt<Vec<u8>> {
        (word.len == 8 && word.address.is_multiple_of(8)).then_some(()).ok_or(INVALID)?;
        let place = self.remote(responder, word, IBV_ACCESS_REMOTE_ATOMIC)?;
        let old =
            self.read(&place).and_then(|bytes| bytes.try_into().ok()).ok_or(BAD_REMOTE_KEY)?;
        self.write(place, new(u64::from_ne_bytes(old)).to_ne_bytes().into(), true)
            .ok_or(BAD_REMOTE_KEY)?;
        Ok(old.into())
    }

    fn deliver(
        &mut self,
        (from, to): (Handle, Handle),
        bytes: Vec<u8>,
        immediate: Option<u32>,
        hops: u64,
    ) -> Attempt {
        let (shape, owner) = (self.queue_pairs[&to].shape, self.owner(to));
        let queue = self.receives.get_mut(&shape.shared_receives.unwrap_or(to));
        let Buffer { id, pieces } =
            queue.and_then(|(buffers, _)| buffers.pop_front()).ok_or(Setback::NotReady)?;
        self.land(|late| late.owner == owner && late.memory == Memory::Host);
        let status = self
            .scatter(shape.domain, &pieces, &bytes)
            .map_or(IBV_WC_LOC_LEN_ERR, |()| IBV_WC_SUCCESS);
        let completion = Completion {
            id,
            status,
            opcode: IBV_WC_RECV,
            len: bytes.len() as u32,
            immediate,
            queue: to,
            from,
        };
        self.complete(shape.receive_completions, completion, hops, 0);
        (status == IBV_WC_SUCCESS).then_some(()).ok_or(INVALID)
    }

    fn gather(&mut self, domain: Handle, pieces: &[Piece]) -> Option<Vec<u8>> {
        let parts = pieces.iter().map(|&piece| self.read(&self.place(domain, piece, 0)?));
        parts.collect::<Option<Vec<_>>>().map(|parts| parts.concat())
    }

    fn scatter(&mut self, domain: Handle, pieces: &[Piece], mut bytes: &[u8]) -> Option<()> {
        for &piece in pieces {
            let part = bytes.split_off(..bytes.len().min(piece.len as usize))?;
            let place = self.place(
                domain,
                Piece { len: part.len() as u32, ..piece },
                IBV_ACCESS_LOCAL_WRITE,
            )?;
            self.write(place, part.into(), true)?;
        }
        bytes.is_empty().then_some(())
    }
}
