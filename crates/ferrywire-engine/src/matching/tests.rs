//! Matching beside a model that scans two plain lists.

use proptest::prelude::*;

use super::{Position, Posted, Unexpected};

#[derive(Clone, Debug)]
enum Step {
    Arrive(u64),
    Receive(u64, u64),
    Probe(u64, u64),
    /// Names one of the receives ever posted, which may have matched since.
    Cancel(prop::sample::Index),
}

/// Runs in which one sort of step prevails, so that both queues grow long, drain, and leave stale indexes behind.
fn steps() -> impl Strategy<Value = Vec<Step>> {
    let run = (1u32..20, 1u32..20).prop_flat_map(|(arrivals, receives)| {
        let mask = || prop_oneof![6 => Just(u64::MAX), 1 => Just(0), 3 => 0u64..64];
        let step = prop_oneof![
            arrivals => (0u64..64).prop_map(Step::Arrive),
            receives => (0u64..64, mask()).prop_map(|(tag, mask)| Step::Receive(tag, mask)),
            2 => (0u64..64, mask()).prop_map(|(tag, mask)| Step::Probe(tag, mask)),
            1 => any::<prop::sample::Index>().prop_map(Step::Cancel),
        ];
        prop::collection::vec(step, 0..400)
    });
    prop::collection::vec(run, 1..6).prop_map(|runs| runs.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn agrees_with_a_naive_model(steps in steps()) {
        let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
        let mut model_posted: Vec<(u64, u64, usize)> = Vec::new();
        let mut model_unexpected: Vec<(u64, usize, Position)> = Vec::new();
        let mut ever_posted = Vec::new();
        for (id, step) in steps.into_iter().enumerate() {
            match step {
                Step::Arrive(tag) => {
                    let at = model_posted.iter().position(|&(wanted, mask, _)| (wanted ^ tag) & mask == 0);
                    let first = posted.take_first(tag, |&id| (id % 3 == 0).then_some(id));
                    let oldest = first.or_else(|| posted.take_if(tag, |&id| (id % 2 == 0).then_some(id)));
                    prop_assert_eq!(oldest.or_else(|| posted.find(tag).and_then(|at| posted.remove(at))), at.map(|at| model_posted.remove(at).2));
                    if at.is_none() {
                        model_unexpected.push((tag, id, unexpected.push(tag, id)));
                    }
                }
                Step::Receive(tag, mask) | Step::Probe(tag, mask) => {
                    let at = model_unexpected.iter().position(|&(theirs, ..)| (theirs ^ tag) & mask == 0);
                    let found = unexpected.find(tag, mask);
                    prop_assert_eq!(found, at.map(|at| model_unexpected[at].1));
                    match (step, at) {
                        (Step::Probe(..), _) => {}
                        (_, Some(at)) => unexpected.remove(model_unexpected.remove(at).2),
                        (_, None) => {
                            ever_posted.push((posted.post(tag, mask, id), id));
                            model_posted.push((tag, mask, id));
                        }
                    }
                }
                Step::Cancel(which) if !ever_posted.is_empty() => {
                    let &(position, id) = which.get(&ever_posted);
                    let at = model_posted.iter().position(|&(_, _, other)| other == id);
                    prop_assert_eq!(posted.remove(position), at.map(|at| model_posted.remove(at).2));
                }
                Step::Cancel(_) => {}
            }
        }
    }
}
