//! Which of two workers' RDMA addresses to try together. Both sides work out the same answer.

use std::net::Ipv6Addr;

use crate::verbs::Route;
use crate::wire::verbs::{Fabric, Gid, RAILS};

/// Each choice that fails costs a probe's patience.
const MAX_CHOICES: usize = 4;

/// A route for each rail, on ports that no other rail uses. The first also carries the frames.
pub(super) type Choice = [Option<Route>; RAILS];

/// The choices to try, best first. Exactly one side `leads`.
pub(super) fn choices(own: &[Gid], theirs: &[Gid], leads: bool) -> Vec<Choice> {
    let all = own.iter().flat_map(|&own| theirs.iter().map(move |&theirs| Route { own, theirs }));
    let mut routes: Vec<_> = all.filter(|route| distance(route).is_some()).collect();
    routes.sort_by_key(|route| {
        let (a, b) = if leads { (route.own, route.theirs) } else { (route.theirs, route.own) };
        // Clusters wire like ports together, so those come before the crossed pairs.
        (distance(route), a.port.abs_diff(b.port), a.port, b.port, a.index, b.index)
    });
    let choice = |first: usize| {
        let mut choice = [None; RAILS];
        for rail in 0..RAILS {
            let is_free = |route: &Route| {
                let apart = |used: &Route| {
                    used.own.port != route.own.port && used.theirs.port != route.theirs.port
                };
                choice.iter().flatten().all(apart)
            };
            choice[rail] = routes[first..].iter().copied().find(is_free);
        }
        choice
    };
    (0..routes.len().min(MAX_CHOICES)).map(choice).collect()
}

/// How unlikely two addresses are to reach each other fast, or `None` if they cannot.
fn distance(Route { own, theirs }: &Route) -> Option<u32> {
    let [a, b] = [own, theirs].map(|gid| u128::from(gid.value[0]) << 64 | u128::from(gid.value[1]));
    let shared = (a ^ b).leading_zeros();
    let [a, b] = [a, b].map(Ipv6Addr::from_bits);
    let (v4, local) = (a.to_ipv4_mapped().is_some(), a.is_unicast_link_local());
    let alike = (v4, local) == (b.to_ipv4_mapped().is_some(), b.is_unicast_link_local());
    // A GID does not tell its subnet's size, so the usual one is assumed.
    let near = shared >= if v4 { 120 } else { 64 };
    match (own.fabric, theirs.fabric) {
        (Fabric::InfiniBand { .. }, Fabric::InfiniBand { .. }) => (shared >= 64).then_some(0),
        (Fabric::RoceV2, Fabric::RoceV2) if alike && local => Some(5),
        (Fabric::RoceV2, Fabric::RoceV2) if alike => {
            Some(if near { 1 } else { 3 } + u32::from(!v4))
        }
        (Fabric::RoceV1, Fabric::RoceV1) if alike && near => Some(6),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(entries: &[(u32, Fabric, &str)]) -> Vec<Gid> {
        let gid = |(&(port, fabric, text), index): (&(u32, Fabric, &str), u32)| {
            let bits = text.parse::<Ipv6Addr>().unwrap().to_bits();
            Gid {
                port,
                index,
                fabric,
                value: [(bits >> 64) as u64, bits as u64],
                mtu: 3,
                reads: 16,
            }
        };
        entries.iter().zip(0..).map(gid).collect()
    }

    /// The table indexes of each choice's rails, after checking that the other side agrees.
    fn chosen(own: &[Gid], theirs: &[Gid]) -> Vec<Vec<(u32, u32)>> {
        let indexes = |all: Vec<Choice>, pair: fn(&Route) -> (u32, u32)| -> Vec<Vec<_>> {
            all.iter().map(|choice| choice.iter().flatten().map(pair).collect()).collect()
        };
        let ours = indexes(choices(own, theirs, true), |at| (at.own.index, at.theirs.index));
        assert_eq!(
            ours,
            indexes(choices(theirs, own, false), |at| (at.theirs.index, at.own.index))
        );
        ours
    }

    #[test]
    fn tables_that_differ_meet_on_a_shared_subnet() {
        use Fabric::{RoceV1 as V1, RoceV2 as V2};
        let own = table(&[(0, V1, "fe80::1"), (0, V2, "fe80::1"), (0, V2, "::ffff:198.51.100.1")]);
        let theirs = table(&[
            (0, V2, "2001:db8::2"),
            (0, V2, "::ffff:192.0.2.2"),
            (0, V2, "::ffff:198.51.100.2"),
            (0, V2, "fe80::2"),
        ]);
        assert_eq!(chosen(&own, &theirs), [[(2, 2)], [(2, 1)], [(1, 3)]]);
    }

    #[test]
    fn rails_follow_the_subnets_even_when_ports_are_crossed() {
        let host =
            |first, second| table(&[(0, Fabric::RoceV2, first), (1, Fabric::RoceV2, second)]);
        let own = host("::ffff:192.0.2.1", "::ffff:198.51.100.1");
        let theirs = host("::ffff:198.51.100.2", "::ffff:192.0.2.2");
        assert_eq!(chosen(&own, &theirs)[0], [(0, 1), (1, 0)]);
    }

    #[test]
    fn infiniband_needs_infiniband_on_the_same_subnet() {
        let port = |lid, text| table(&[(0, Fabric::InfiniBand { lid, global: false }, text)]);
        assert_eq!(chosen(&port(1, "fe80::1"), &port(2, "fe80::2")), [[(0, 0)]]);
        assert!(chosen(&port(1, "fe80::1"), &port(2, "fec0::2")).is_empty());
        assert!(chosen(&port(1, "fe80::1"), &table(&[(0, Fabric::RoceV2, "fe80::2")])).is_empty());
    }
}
