//! One peer's share of the endpoint.

use super::jobs::{FabricJob, Jobs};
use super::pairing::{self, OUT_OF_STEP, Rounds, THEIRS, Verdict};
use super::station::{Address, Purpose, Station};
use super::window::{Receiving, Sending};
use crate::error::{Error, ErrorKind, Result};
use crate::fabric::{Operation, Request};
use crate::ids::{Id, PeerId};
use crate::os::clock::Millis;
use crate::os::process;
use crate::span::Span;
use crate::transport::contract::{Fill, Outbound, Transport};
use crate::transport::segment::{Outbox, SEGMENT};
use crate::transport::tcp::Greeter;
use crate::wire::fabric::{Channel, Header, Note, Remote};
use crate::wire::words::Writer;

pub(crate) struct FabricLink {
    id: PeerId,
    greeter: Greeter,
    stage: Stage,
    own: Channel,
    /// See [`Station::guard`].
    guard: Option<Span>,
    far: Option<Far>,
    outbox: Outbox,
    sending: Sending,
    receiving: Receiving,
}

enum Stage {
    /// Awaits the peer's hello. An error is why this side could say none.
    Greeting(Result<()>),
    Probing(Rounds),
    Open,
    Shut,
}

/// The peer's end.
struct Far {
    address: Address,
    channel: Channel,
    guard: Option<Remote>,
}

impl FabricLink {
    /// Begins to pair. Without a station, that only tells the peer so.
    pub(crate) fn new(
        id: PeerId,
        greeter: Greeter,
        station: Result<&Station>,
    ) -> Result<Box<Self>> {
        let own = Channel { peer: id.word(), secret: process::random()? };
        let (guard, shown) = station.ok().and_then(|station| station.guard(id)).unzip();
        guard.inspect(|word| word.write(&own.peer.to_le_bytes()));
        let note = station.map_or(Note::Unable, |Station { endpoint, .. }| Note::Hello {
            protocol: endpoint.provider.protocol(),
            name: endpoint.name,
            channel: own,
            guard: shown,
        });
        pairing::say(&greeter, note)?;
        let (stage, (outbox, sending, receiving)) =
            (Stage::Greeting(station.map(drop)), Default::default());
        Ok(Box::new(Self { id, greeter, stage, own, guard, far: None, outbox, sending, receiving }))
    }

    pub(crate) fn is_pairing(&self) -> bool {
        matches!(self.stage, Stage::Greeting(_) | Stage::Probing(_))
    }

    /// Takes the pairing as far as it goes.
    pub(crate) fn pair(
        &mut self,
        station: Option<&mut Station>,
        now: Millis,
    ) -> Result<Option<Verdict>> {
        if let Stage::Greeting(opened) = self.stage {
            let probed = match (pairing::hear(&mut self.greeter)?, opened.map(|()| station)) {
                (None, _) => return Ok(None),
                (Some(Note::Probed { .. }), _) => return Err(OUT_OF_STEP),
                (_, Err(error)) => Err(error),
                (Some(Note::Hello { protocol, name, channel, guard }), Ok(Some(station))) => {
                    let cause = "the peer uses another libfabric provider";
                    let address = match protocol == station.endpoint.provider.protocol() {
                        true => station.address(name),
                        false => Err(Error::new(ErrorKind::Unreachable, cause)),
                    };
                    address.and_then(|address| {
                        self.far = Some(Far { address, channel, guard });
                        self.send(station, false)
                    })
                }
                _ => Err(THEIRS),
            };
            self.stage = Stage::Probing(Rounds::new(probed.err().map(Err), now));
        }
        let Stage::Probing(rounds) = &mut self.stage else { return Ok(None) };
        let verdict = rounds.advance(&mut self.greeter, now)?;
        if verdict == Some(Verdict::Linked) {
            self.stage = Stage::Open;
        }
        Ok(verdict)
    }

    /// For a pairing that has failed.
    pub(crate) fn into_greeter(self) -> Greeter {
        self.greeter
    }

    /// Gives the provider as many segments as the window allows.
    pub(crate) fn post(&mut self, station: &mut Station) -> Result<()> {
        while self.outbox.waiting() != 0 && self.sending.has_room() {
            self.send(station, true)?;
        }
        if self.owes_count() { self.send(station, false) } else { Ok(()) }
    }

    fn send(&mut self, station: &mut Station, with_segment: bool) -> Result<()> {
        let Some(far) = &self.far else { return Err(OUT_OF_STEP) };
        let buffer = station.buffer()?;
        let space = buffer.span.part(Header::LEN, SEGMENT);
        let len = if with_segment { self.outbox.pack(space).len() } else { 0 };
        let number = with_segment.then(|| self.sending.add(self.outbox.packed));
        let (read, is_last) = (self.receiving.tell(), matches!(self.stage, Stage::Shut));
        let header =
            Header { to: far.channel, number: number.unwrap_or(self.sending.next), read, is_last };
        buffer.span.write(Writer::of(&header).bytes());
        let (local, descriptor) = (buffer.span.part(0, Header::LEN + len), buffer.descriptor);
        let request = Request { operation: Operation::Send(*far.address), local, descriptor };
        station.start(
            request,
            self.id,
            Purpose::Datagram(number),
            Some(buffer),
            Some(&far.address),
        );
        Ok(())
    }

    /// Tells the peer of a shutdown right behind the last frames, so that it does not go on to reuse the link. The end of
    /// the socket would come a round trip later.
    pub(crate) fn say_last(&mut self, station: &mut Station) {
        if matches!(self.stage, Stage::Shut) {
            let _ = self.send(station, false);
        }
    }

    /// Whether the peer has shut the link down, and its last segment is being read.
    pub(crate) fn has_ended(&self) -> bool {
        self.receiving.has_ended() && !self.is_pairing()
    }

    pub(crate) fn owes_count(&self) -> bool {
        self.receiving.is_owed() && self.can_write()
    }

    /// A datagram has got through, or never will.
    pub(crate) fn on_sent(&mut self, number: Option<u32>, result: Result<()>) -> Result<()> {
        if let Stage::Probing(rounds) = &mut self.stage {
            rounds.probe = Some(result);
            return Ok(());
        }
        result?;
        number.inspect(|&number| self.sending.on_arrived(number));
        self.hang_up();
        Ok(())
    }

    /// True if the datagram's segment is to be read now. One that lacks the link's secret is ignored.
    pub(crate) fn on_datagram(&mut self, header: Header, segment: &[u8]) -> Result<bool> {
        if header.to != self.own {
            return Ok(false);
        }
        self.sending.on_read(header.read);
        self.receiving.total = self.receiving.total.or(header.is_last.then_some(header.number));
        self.hang_up();
        Ok(!segment.is_empty()
            && self.receiving.admit(header.number, segment, !self.is_pairing())?)
    }

    pub(crate) fn has_early(&self) -> bool {
        self.receiving.has_next() && !self.is_pairing()
    }

    pub(crate) fn next_early(&mut self) -> Option<Vec<u8>> {
        self.has_early().then(|| self.receiving.next_early())?
    }

    /// Whether each side can read the other's buffers.
    pub(crate) fn has_rma(&self) -> bool {
        self.can_write() && self.guard.and(self.far.as_ref().and_then(|far| far.guard)).is_some()
    }

    /// See [`Self::has_rma`].
    pub(crate) fn start(&self, jobs: &mut Jobs, station: &mut Station, job: FabricJob) {
        let Some(Far { address, channel, guard: Some(guard) }) = &self.far else { return };
        jobs.start(station, (self.id, address.clone()), (*guard, channel.peer), job);
    }

    /// The peer stops reading when the socket ends, so that waits until its endpoint has everything.
    fn hang_up(&self) {
        if matches!(self.stage, Stage::Shut) && self.sending.delivered == self.outbox.packed {
            self.greeter.socket.shut_down();
        }
    }

    /// Fails if the peer has gone.
    pub(crate) fn check_socket(&self) -> Result<()> {
        match self.greeter.socket.receive(&mut [0])? {
            0 => Ok(()),
            _ => Err(Error::protocol("the peer wrote to the socket of a fabric link")),
        }
    }
}

impl Transport for FabricLink {
    fn can_write(&self) -> bool {
        matches!(self.stage, Stage::Open)
    }

    fn write(&mut self, frame: &Outbound<'_>) -> bool {
        self.can_write() && self.outbox.push(frame)
    }

    fn write_in_place(&mut self, frame: &Outbound<'_>, most: usize, fill: Fill<'_>) -> bool {
        self.can_write() && self.outbox.push_in_place(frame, most, fill)
    }

    fn marks(&self) -> (u64, u64) {
        (self.outbox.packed, self.outbox.queued)
    }

    fn has_delivered(&mut self, mark: u64) -> bool {
        self.sending.delivered >= mark
    }

    fn shut_down(&mut self) -> bool {
        self.guard.take().inspect(|word| word.write(&[0; 8]));
        // Before the application hears that it has its buffers back, and changes them.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        // The peer may have reached its verdict and flushed already. Wireup then shuts down whichever link comes of it.
        if self.is_pairing() {
            return matches!(&self.stage, Stage::Probing(rounds) if rounds.has_spoken());
        }
        self.outbox.clear(self.outbox.packed);
        self.stage = Stage::Shut;
        self.hang_up();
        true
    }

    fn linger(&mut self) -> Result<()> {
        if self.is_pairing() { Ok(()) } else { self.check_socket() }
    }
}
