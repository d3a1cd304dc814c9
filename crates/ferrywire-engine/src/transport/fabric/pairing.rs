//! Finds out, through a TCP connection whose other end has proved who it is, whether the fabric works between the two.
//!
//! The sides swap their addresses, and each sends a probe. Then, in rounds, each says how its own probe stands. So both
//! reach the same verdict on the same note, after which the socket is free to carry frames. A provider may need both
//! sides to progress, and rounds keep a peer that is paused from using up the time.

use crate::error::{Error, ErrorKind, Result};
use crate::os::clock::Millis;
use crate::transport::tcp::Greeter;
use crate::wire::fabric::{Note, Probe};
use crate::wire::greeting::Greeting;

const ROUND: Millis = 1000;
const ROUNDS: u8 = 5;
pub(super) const OUT_OF_STEP: Error = Error::protocol("the peer broke the order of fabric pairing");
pub(super) const THEIRS: Error =
    Error::new(ErrorKind::Unreachable, "libfabric failed on the peer's side");
const SILENT: Error =
    Error::new(ErrorKind::Unreachable, "a probe did not get through the fabric within 5 s");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Linked,
    Failed(Error),
}

/// The rounds, which begin once the addresses have been swapped.
pub(super) struct Rounds {
    /// How this side's probe has ended.
    pub(super) probe: Option<Result<()>>,
    left: u8,
    deadline: Millis,
    said: Option<Probe>,
    heard: Option<Probe>,
}

impl Rounds {
    pub(super) fn new(probe: Option<Result<()>>, now: Millis) -> Self {
        Self { probe, left: ROUNDS, deadline: now + ROUND, said: None, heard: None }
    }

    /// Whether the peer could reach a verdict without hearing more.
    pub(super) fn has_spoken(&self) -> bool {
        self.said.is_some()
    }

    pub(super) fn advance(
        &mut self,
        greeter: &mut Greeter,
        now: Millis,
    ) -> Result<Option<Verdict>> {
        loop {
            if self.said.is_none() && (self.probe.is_some() || now >= self.deadline) {
                let outcome = match self.probe {
                    Some(Ok(())) => Probe::Arrived,
                    Some(Err(_)) => Probe::Failed,
                    None => Probe::Pending,
                };
                say(greeter, Note::Probed { outcome })?;
                self.said = Some(outcome);
            }
            // Frames may follow the peer's last note, but only once it has heard ours.
            if self.heard.is_none() || self.said.is_none() {
                match (hear(greeter)?, self.heard) {
                    (Some(Note::Probed { outcome }), None) => self.heard = Some(outcome),
                    (Some(_), _) => return Err(OUT_OF_STEP),
                    (None, _) => {}
                }
            }
            let cause = match (self.said, self.heard) {
                (None, _) | (_, None) => return Ok(None),
                (Some(Probe::Arrived), Some(Probe::Arrived)) => return Ok(Some(Verdict::Linked)),
                (Some(Probe::Failed), _) => self.probe.and_then(Result::err).unwrap_or(SILENT),
                (_, Some(Probe::Failed)) => THEIRS,
                _ if self.left == 1 => SILENT,
                _ => {
                    *self = Self { left: self.left - 1, ..Self::new(self.probe, now) };
                    continue;
                }
            };
            return Ok(Some(Verdict::Failed(cause)));
        }
    }
}

pub(super) fn say(greeter: &Greeter, note: Note) -> Result<()> {
    greeter.write(&Greeting::Fabric { note })?.then_some(()).ok_or(OUT_OF_STEP)
}

pub(super) fn hear(greeter: &mut Greeter) -> Result<Option<Note>> {
    match greeter.read()? {
        Some(Greeting::Fabric { note }) => Ok(Some(note)),
        Some(_) => Err(OUT_OF_STEP),
        None => Ok(None),
    }
}
