//! A round of kernel, exchange on channels and kernel, replayed in a CUDA graph.
//!
//! Each kernel adds one to every word, and the two sides swap their words in between. So the last round's result depends
//! on every round before it.

use anyhow::Result;
use ferrywire::{Channel, Memory, Mode, Path};
use ferrywire_sys::step_kernel::Step;

use super::Exercise;
use super::buffers::{allocate, compare, pattern};
use super::graphs::{Graph, Stream};
use super::link::{Side, finish, until};
use crate::perf::meter::Meter;

/// Enough that a launch's own cost does not show.
const ROUNDS_IN_A_GRAPH: u64 = 32;
/// Few enough that no launch waits for room in the driver's queue, since this thread may play the other side too.
const LAUNCHES_AHEAD: u64 = 2;

pub struct Channels<'a, M: Mode> {
    side: Side<'a, M>,
    stream: Stream,
    /// Of many rounds, and of one.
    graphs: [Graph; 2],
    ends: [Channel<Memory, M>; 2],
    state: Memory,
    /// Since the state was cleared.
    rounds: u64,
}

impl<'a, M: Mode> Channels<'a, M> {
    pub async fn new(side: Side<'a, M>) -> Result<Self> {
        let (test, words) = (side.test, side.test.size().div_ceil(4));
        let buffer = |place| {
            let mut memory = allocate(place, side.device(), 4 * words)?;
            memory.split_off(test.size()).map(|_| memory).map_err(anyhow::Error::from)
        };
        let (out, into) = (buffer(test.memory[0])?, buffer(test.memory[1])?);
        let (state, mut stream) = (buffer(test.memory[0])?, Stream::new(side.device())?);
        let steps = [(&out, &state), (&state, &into)].map(|(to, from)| Step {
            to: to.as_ptr() as usize,
            from: from.as_ptr() as usize,
            words,
        });
        let [sent, received] = side.directions();
        let mut ends = [
            side.out.send_channel(sent, out, None).map_err(|failed| failed.error)?,
            side.back.receive_channel(received, into, None).map_err(|failed| failed.error)?,
        ];
        for end in &mut ends {
            finish(end.matched()).await?;
        }
        let mut capture =
            |rounds| stream.capture(rounds, steps, |at| at.start(&[&ends[0], &ends[1]]));
        let graphs = [capture(ROUNDS_IN_A_GRAPH)?, capture(1)?];
        Ok(Self { side, stream, graphs, ends, state, rounds: 0 })
    }
}

impl<M: Mode> Exercise for Channels<'_, M> {
    async fn round(&mut self, count: u64, _: &mut Meter) -> Result<()> {
        let (many, single) = (count / ROUNDS_IN_A_GRAPH, count % ROUNDS_IN_A_GRAPH);
        for launch in 1..=many + single {
            self.stream.launch(self.graphs[usize::from(launch > many)])?;
            if launch % LAUNCHES_AHEAD == 0 || launch == many + single {
                until(|| self.stream.outcome()).await?;
            }
        }
        self.rounds += count;
        Ok(self.ends.iter().try_for_each(|end| end.status())?)
    }

    fn clear(&mut self) -> Result<()> {
        self.rounds = 0;
        Ok(self.state.write(0, &pattern(self.state.len(), self.side.leads))?)
    }

    fn check(&self) -> Result<()> {
        let mut expected = pattern(self.state.len(), self.side.leads ^ (self.rounds % 2 == 1));
        for bytes in expected.chunks_mut(4) {
            let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            bytes.copy_from_slice(&(word + 2 * self.rounds).to_le_bytes()[..bytes.len()]);
        }
        compare(&self.state.to_vec::<u8>()?, &expected)
    }

    fn path(&self) -> Option<Path> {
        self.ends[0].path()
    }
}
