//! A table of equal blocks, such as the pages of a KV cache, that move between local memory and a peer's.

use super::buffer::{Buffer, Run};
use super::remote_key::RemoteKey;
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::BlockList;
use crate::kinds::{Access, Direction};

const PAST_LOCAL: Error =
    Error::new(ErrorKind::OutOfRange, "a local block id lies outside its buffer");
const PAST_REMOTE: Error =
    Error::new(ErrorKind::OutOfRange, "a remote block id lies outside the peer's region");

/// Which blocks move, in every layer alike. Block `n` begins `n * block_len` bytes into its memory.
#[derive(Clone, Copy, Debug)]
pub struct Blocks<'a> {
    /// The bytes of each.
    pub block_len: usize,
    /// The blocks of this side.
    pub local_ids: &'a [u64],
    /// The peer's block for each of those.
    pub remote_ids: &'a [u64],
    /// The tag of an empty message that tells the peer when all have landed.
    pub notify: Option<u64>,
}

/// A local buffer, and the peer's memory that it trades blocks with.
pub struct Layer {
    /// In one piece.
    pub local: Buffer,
    /// Names all of the peer's blocks.
    pub key: RemoteKey,
}

impl Blocks<'_> {
    /// Fails unless every block lies in every layer, and the keys allow what is `wanted`. Answers where the blocks that all
    /// layers have end, here and at the peer.
    pub(crate) fn check(&self, layers: &[Layer], wanted: Access) -> Result<[usize; 2]> {
        if self.local_ids.len() != self.remote_ids.len() {
            return Err(Error::argument("there must be as many local block ids as remote ones"));
        }
        if self.block_len == 0 {
            return Err(Error::argument("a block cannot be empty"));
        }
        let count =
            |len: fn(&Layer) -> usize| layers.iter().map(len).min().unwrap_or(0) / self.block_len;
        let counts = [count(|layer| layer.local.len()), count(|layer| layer.key.len())];
        let [local_end, remote_end] = counts.map(|count| count * self.block_len);
        for Layer { local, key } in layers {
            local.contiguous().ok_or(Error::argument("a layer's buffer must be in one piece"))?;
            key.key().offset_of(key.address(), remote_end, wanted)?;
            local.check(0, local_end)?;
        }
        if !layers.is_empty() {
            are_below(self.local_ids, counts[0]).then_some(()).ok_or(PAST_LOCAL)?;
            are_below(self.remote_ids, counts[1]).then_some(()).ok_or(PAST_REMOTE)?;
        }
        Ok([local_end, remote_end])
    }

    /// The table as a GPU takes it, unless its ids are too large for that.
    pub(crate) fn list(&self, direction: Direction, mut ends: [usize; 2]) -> Option<BlockList> {
        let mut sides = [self.local_ids, self.remote_ids];
        if direction == Direction::Write {
            sides.reverse();
            ends.reverse();
        }
        let fits = ends.iter().all(|end| u32::try_from(end / self.block_len).is_ok());
        let ids = sides[0].iter().zip(sides[1]).map(|(&to, &from)| [to as u32, from as u32]);
        fits.then(|| BlockList { ids: ids.collect(), block_len: self.block_len, ends })
    }

    /// Adds the runs of a table that has been checked against some layer.
    pub(crate) fn find_runs(&self, runs: &mut Vec<Run>) {
        let len = self.block_len;
        for (&local, &remote) in self.local_ids.iter().zip(self.remote_ids) {
            let (local, remote) = (local as usize * len, remote as usize * len);
            match runs.last_mut() {
                Some(run) if run.local + run.len == local && run.remote + run.len == remote => {
                    run.len += len
                }
                _ => runs.push(Run { local, remote, len }),
            }
        }
    }
}

/// By the signs of `id` and of `count - 1 - id`, which any vector unit can gather. The GPU waits for this.
fn are_below(ids: &[u64], count: usize) -> bool {
    let last = (count as u64).wrapping_sub(1);
    ids.iter().fold(0, |signs, &id| signs | id | last.wrapping_sub(id)) as i64 >= 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_in_range_up_to_the_last_block() {
        assert!(are_below(&[], 0) && are_below(&[0, 6, 3], 7));
        for (id, count) in [(0, 0), (7, 7), (1 << 63, 7), (u64::MAX, 7), (u64::MAX, 0)] {
            assert!(!are_below(&[id], count), "{id} of {count}");
        }
    }

    #[test]
    fn blocks_join_only_where_both_sides_are_neighbours() {
        let (local_ids, remote_ids) = (&[4, 5, 6, 7, 0], &[1, 2, 9, 10, 11]);
        let mut runs = Vec::new();
        Blocks { block_len: 10, local_ids, remote_ids, notify: None }.find_runs(&mut runs);
        let runs: Vec<_> = runs.iter().map(|run| (run.local, run.remote, run.len)).collect();
        assert_eq!(runs, [(40, 10, 20), (60, 90, 20), (0, 110, 10)]);
    }
}
