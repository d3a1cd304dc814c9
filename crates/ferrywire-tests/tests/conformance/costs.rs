//! Holds what operations cost on the simulated cards against what they cost stock UCX.

use anyhow::{Context, Result, ensure};
use libtest_mimic::Completion;

use crate::case::Case;
use crate::program::{Program, Verdict};
use crate::{Run, Stack, rdma};

/// Both ranks' calls of `ibv_post_send` and the requests in them, crossings of the network in a row, and registrations.
type Costs = [u64; 4];

/// Prints both tables, and fails if an operation takes more posts or crossings than UCX's.
pub fn compare(program: &Program, cases: &[Case]) -> Result<Completion> {
    let case = cases.iter().find(|case| case.name == "cards_costs").context("the case is gone")?;
    let mut tables = Vec::new();
    for (stack, path) in [(Stack::Host, &rdma::QUICK), (Stack::Ucx, &rdma::STOCK)] {
        match program.run(&Run { stack, path, case: case.clone() }, tempfile::tempdir()?.path())? {
            Verdict::Pass(printed) => tables.push(parse(&printed).context("a line is malformed")?),
            Verdict::Skip(reason) => return Ok(Completion::ignored_with(reason)),
        }
    }
    ensure!(!tables[0].is_empty() && tables[0].len() == tables[1].len(), "a table is incomplete");
    let mut dearer = Vec::new();
    for ((name, ours), (_, theirs)) in tables[0].iter().zip(&tables[1]) {
        println!("{name:24} Ferrywire {ours:?}, UCX {theirs:?}");
        let ([posts, _, hops, _], [most_posts, _, most_hops, _]) = (ours, theirs);
        dearer.extend((posts > most_posts || hops > most_hops).then_some(name));
    }
    ensure!(dearer.is_empty(), "these cost more than on UCX: {dearer:?}");
    Ok(Completion::Completed)
}

fn parse(printed: &str) -> Option<Vec<(String, Costs)>> {
    let rows = printed.lines().filter_map(|line| line.strip_prefix("COST ")).map(|row| {
        let (name, counts) = row.split_once(' ')?;
        let counts: Vec<_> =
            counts.split(' ').map(|count| count.parse().ok()).collect::<Option<_>>()?;
        Some((name.to_owned(), counts.try_into().ok()?))
    });
    rows.collect()
}
