//! Reads a UCP tag as the MPI library that made it: a source, a tag and a communicator.

use std::fs;
use std::ops::Range;

/// Where each lies in the 64 bits.
pub struct Layout {
    source: Range<u32>,
    tag: Range<u32>,
    context: Range<u32>,
    /// Set in the tags of the library's own messages, which are mostly those of collectives.
    internal_tag: u64,
    /// The same for its contexts.
    internal_context: u64,
}

const OPEN_MPI: Layout = Layout {
    source: 20..40,
    tag: 40..64,
    context: 0..20,
    internal_tag: 1 << 23,
    internal_context: 0,
};
const MPICH: Layout =
    Layout { source: 32..48, tag: 0..32, context: 48..64, internal_tag: 0, internal_context: 1 };

impl Layout {
    /// That of the MPI library in a process, which is known by the version of its ABI.
    pub fn of_process(pid: u32) -> Option<&'static Self> {
        let maps = fs::read(format!("/proc/{pid}/maps")).ok()?;
        String::from_utf8_lossy(&maps).lines().find_map(|line| {
            let (_, version) = line.rsplit_once("/libmpi")?.1.split_once(".so.")?;
            match version.split('.').next()? {
                "40" => Some(&OPEN_MPI),
                "12" => Some(&MPICH),
                _ => None,
            }
        })
    }

    pub fn read(&self, bits: u64, mask: u64) -> String {
        let field = |of: u64, at: &Range<u32>| (of >> at.start) & ((1 << at.len()) - 1);
        // A wildcard may still compare the high bits, which mark the library's own messages.
        let shown =
            |at| if field(mask, at) & 1 == 0 { "any".into() } else { field(bits, at).to_string() };
        let (source, context) = (shown(&self.source), field(bits, &self.context));
        if field(bits, &self.tag) & self.internal_tag | context & self.internal_context != 0 {
            format!("MPI collective, source {source}, context {}", context & !self.internal_context)
        } else {
            format!("MPI source {source}, tag {}, context {context}", shown(&self.tag))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_and_collectives_are_told() {
        for (layout, bits, mask, read) in [
            (OPEN_MPI, 0x700_0030_0002, u64::MAX, "MPI source 3, tag 7, context 2"),
            (OPEN_MPI, 0, 0x8000_0000_000f_ffff, "MPI source any, tag any, context 0"),
            (OPEN_MPI, 0xffff_f000_0010_0000, u64::MAX, "MPI collective, source 1, context 0"),
            (MPICH, 7, 0xffff_0000_ffff_ffff, "MPI source any, tag 7, context 0"),
            (MPICH, 0x0001_0001_0000_0001, u64::MAX, "MPI collective, source 1, context 0"),
        ] {
            assert_eq!(layout.read(bits, mask), read);
        }
    }
}
