//! Which CPUs the ranks' threads run on.

use std::fs;

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Refuses numbers that no machine has. The kernel judges the rest when a thread is pinned.
pub fn checked(cpus: &[usize]) -> Result<Vec<usize>> {
    for cpu in cpus {
        ensure!(*cpu < CpuSet::MAX_CPU, "-c: there is no CPU {cpu}");
    }
    Ok(cpus.to_vec())
}

/// Deals out the chosen CPUs and then the other allowed ones, a core's second threads last.
pub fn for_two_ranks(chosen: &[usize]) -> Result<[Vec<usize>; 2]> {
    let allowed = sched_getaffinity(None).context("cannot read this process's CPUs")?;
    let mut order = chosen.to_vec();
    if chosen.len() < 2 {
        let others =
            (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu) && !chosen.contains(cpu));
        order.extend(others);
        order[chosen.len()..].sort_by_cached_key(|&cpu| !is_first_of_core(cpu));
    }
    let from = |first: usize| order.iter().copied().skip(first).step_by(2).collect();
    Ok([from(0), from(1)])
}

/// Pins the calling thread, the `index`th of its rank. With no CPUs it stays free.
pub fn pin(cpus: &[usize], index: usize) -> Result<()> {
    let Some(&cpu) = cpus.iter().cycle().nth(index) else { return Ok(()) };
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).with_context(|| format!("cannot run on CPU {cpu}"))
}

fn is_first_of_core(cpu: usize) -> bool {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    let Ok(siblings) = fs::read_to_string(path) else { return true };
    siblings.trim().split([',', '-']).next() == Some(&cpu.to_string())
}
