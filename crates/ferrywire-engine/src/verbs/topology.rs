//! Which of a context's ports are nearest to some memory, as sysfs tells.
//!
//! Speed comes first, so that a management port never wins for being close. Ranks or GPUs that have the same ports nearest
//! begin with different ones.

use std::cmp::Reverse;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::thread::sched_getaffinity;

use super::port::{self, Port};
use crate::config::{Demand, Rdma};
use crate::gpu::Location;
use crate::kinds::Vendor;
use crate::os::{job, lock};
use crate::wire::verbs::{MAX_PORTS, RAILS};

/// A context's ports, fastest first.
#[derive(Default)]
pub(crate) struct Ports {
    all: Vec<Arc<Port>>,
    settings: Rdma,
    for_host: Ranking,
    /// By vendor and ordinal.
    for_gpus: Mutex<Vec<((Vendor, u32), Ranking)>>,
}

/// The indexes of ports, best first.
#[derive(Clone, Copy)]
pub(crate) struct Ranking {
    order: [u8; MAX_PORTS],
    len: usize,
    /// How many are as good as the first.
    pub(crate) nearest: usize,
    /// How many one transfer may use.
    pub(crate) rails: usize,
}

impl Ports {
    pub(crate) fn find(settings: Rdma, allowed: impl Fn(&str) -> bool) -> Arc<Self> {
        let mut all = port::find(settings, allowed);
        let for_host = rank_for_host(&all);
        for (rank, &index) in for_host.iter().enumerate() {
            for gid in &mut all[usize::from(index)].gids {
                (gid.port, gid.rank, gid.is_near) = (index, rank as u8, rank < for_host.nearest);
            }
        }
        let all = all.into_iter().map(Arc::new).collect();
        Arc::new(Self { all, settings, for_host, for_gpus: Mutex::default() })
    }

    /// For a long message in host memory or on `gpu`. There are none for memory that the settings keep from the NICs.
    pub(crate) fn for_message(&self, gpu: Option<&Location>) -> Ranking {
        self.nearest(gpu).limited(self.settings.rendezvous_rails)
    }

    /// The same for a put or a get.
    pub(crate) fn for_access(&self, gpu: Option<&Location>) -> Ranking {
        self.nearest(gpu).limited(self.settings.rma_rails)
    }

    fn nearest(&self, gpu: Option<&Location>) -> Ranking {
        let Some(location) = gpu else { return self.for_host };
        if self.settings.gpu_direct == Demand::No {
            return Ranking::default();
        }
        let (name, mut known) = ((location.driver.vendor(), location.device), lock(&self.for_gpus));
        known.iter().find(|(other, _)| *other == name).map(|&(_, ranking)| ranking).unwrap_or_else(
            || {
                let address = location.driver.bus_address(location.device);
                let ranking =
                    address.and_then(|at| rank_for_gpu(&self.all, &at)).unwrap_or(self.for_host);
                known.push((name, ranking));
                ranking
            },
        )
    }
}

impl Deref for Ports {
    type Target = [Arc<Port>];

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Ranking {
    /// Of ports with these `merits`. Among the best, the one at `turn` comes first.
    pub(crate) fn new<M: Ord>(merits: &[M], turn: impl FnOnce(usize) -> usize) -> Self {
        let (mut order, len) = (std::array::from_fn(|index| index as u8), merits.len());
        order[..len].sort_by_key(|&index| Reverse(&merits[usize::from(index)]));
        let nearest =
            merits.iter().filter(|&merit| *merit == merits[usize::from(order[0])]).count();
        if nearest > 1 {
            let first = turn(order[0].into()) % nearest;
            order[..nearest].rotate_left(first);
        }
        Self { order, len, nearest, rails: RAILS.min(nearest) }
    }

    /// The best ports that are `usable`, as many as one transfer may use.
    pub(crate) fn best(&self, usable: impl Fn(u8) -> bool) -> [Option<u8>; RAILS] {
        let mut best = self.iter().copied().filter(|&port| usable(port)).take(self.rails);
        std::array::from_fn(|_| best.next())
    }

    /// Unasked, no transfer uses a further port beside a nearer one.
    fn limited(self, rails: Option<usize>) -> Self {
        Self { rails: rails.map_or(self.rails, |rails| rails.min(RAILS)), ..self }
    }
}

impl Default for Ranking {
    fn default() -> Self {
        Self::new::<()>(&[], |_| 0)
    }
}

impl Deref for Ranking {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.order[..self.len]
    }
}

/// A port is near if the process may run on a processor of its NUMA node.
fn rank_for_host(ports: &[Port]) -> Ranking {
    let allowed = sched_getaffinity(None).ok();
    let may_use = |cpu: usize| {
        allowed.is_none_or(|set| cpu < rustix::thread::CpuSet::MAX_CPU && set.is_set(cpu))
    };
    let local =
        |port: &Port| cpu_list(&attribute(&port.nic.folder.join("device"), "local_cpulist"));
    let usable: Vec<Vec<_>> =
        ports.iter().map(|port| local(port).into_iter().map(may_use).collect()).collect();
    let merits: Vec<_> =
        ports.iter().zip(&usable).map(|(port, cpus)| (port.speed, cpus.contains(&true))).collect();
    let by_job = || job::local_rank().unwrap_or_else(std::process::id) as usize;
    let count = allowed.map_or(0, |set| set.count() as usize);
    Ranking::new(&merits, |best| place_in_node(&usable[best], count).unwrap_or_else(by_job))
}

/// For a rank that is bound to `count` processors, if those are a part of one node's: how many such ranks fit before it. That holds
/// however the launcher deals ranks out to the nodes.
fn place_in_node(usable: &[bool], count: usize) -> Option<usize> {
    let is_bound = count < usable.len() && usable.iter().filter(|&&it| it).count() == count;
    let first = usable.iter().position(|&it| it).filter(|_| is_bound)?;
    Some(first / usable[first..].iter().take_while(|&&it| it).count())
}

/// A port is the nearer, the more bridges it shares with the GPU.
fn rank_for_gpu(ports: &[Arc<Port>], address: &str) -> Option<Ranking> {
    let devices = ports.first()?.nic.folder.ancestors().nth(3)?.join("bus/pci/devices");
    let cards: Vec<_> = ports
        .iter()
        .map(|port| fs::canonicalize(port.nic.folder.join("device")).unwrap_or_default())
        .collect();
    let merits = |gpu: &Path| -> Vec<_> {
        let merit = |(port, card): (&Arc<Port>, &PathBuf)| {
            let bridges = card.iter().zip(gpu).take_while(|(a, b)| a == b).count();
            (port.speed, bridges, attribute(card, "numa_node") == attribute(gpu, "numa_node"))
        };
        ports.iter().zip(&cards).map(merit).collect()
    };
    let gpu = fs::canonicalize(devices.join(address.to_ascii_lowercase())).ok()?;
    // The ordinal would not do, since most ranks see only their own GPU.
    let place_in_machine = |_| {
        let others = fs::read_dir(&devices).into_iter().flatten().flatten();
        let earlier = others.filter(|other| Some(&*other.file_name()) < gpu.file_name());
        let class = attribute(&gpu, "class");
        earlier.filter(|other| attribute(&other.path(), "class") == class).count()
    };
    Some(Ranking::new(&merits(&gpu), place_in_machine))
}

fn attribute(device: &Path, name: &str) -> String {
    fs::read_to_string(device.join(name)).unwrap_or_default()
}

/// Reads a list such as `0-3,8`.
fn cpu_list(text: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_best_ports_take_turns() {
        let ranking = Ranking::new(&[1, 3, 2, 3, 3], |_| 4);
        assert_eq!((&*ranking, ranking.nearest, ranking.rails), (&[3, 4, 1, 2, 0][..], 3, 2));
        let lone = Ranking::new(&[1, 2], |_| 1);
        assert_eq!([None, Some(1), Some(8)].map(|rails| lone.limited(rails).rails), [1, 1, 2]);
    }

    #[test]
    fn bound_ranks_are_counted_within_their_node() {
        let place = |bound| {
            let usable: Vec<_> =
                cpu_list("16-31,48-63\n").iter().map(|cpu| cpu_list(bound).contains(cpu)).collect();
            place_in_node(&usable, cpu_list(bound).len())
        };
        assert_eq!(
            ["16", "17,49", "24-27,56-59", "0-63", "0", "0-1,16-17"].map(place),
            [Some(0), Some(1), Some(2), None, None, None]
        );
    }
}
