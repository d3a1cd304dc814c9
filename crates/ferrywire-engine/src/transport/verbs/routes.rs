//! Which of two workers' RDMA addresses to try together. Both sides work out the same answer.

use std::net::Ipv6Addr;

use crate::os::clock::Millis;
use crate::verbs::Route;
use crate::wire::verbs::{Fabric, Gid};

/// How long a route has to answer its first request.
pub(super) const PROBE_LIMIT: Millis = 2000;
/// Each choice that fails costs that time.
const MAX_CHOICES: usize = 4;
const FULL_MEMBER: u32 = 0x8000;

/// Every route that may work, with its [`distance`].
pub(super) fn all<'a>(own: &'a [Gid], theirs: &'a [Gid]) -> impl Iterator<Item = (Route, u8)> + 'a {
    let pairs = own.iter().flat_map(|&own| theirs.iter().map(move |&theirs| Route { own, theirs }));
    pairs.filter_map(|route| Some((route, distance(&route)?)))
}

/// An order of routes on which both sides agree, given that exactly one `leads`.
pub(super) fn tie_break(route: &Route, leads: bool) -> [u8; 4] {
    let (a, b) = if leads { (route.own, route.theirs) } else { (route.theirs, route.own) };
    [a.port, b.port, a.index, b.index]
}

/// The routes to try for frames. The first is between the ports that are nearest to the two workers. Clusters wire like ports
/// together, and some only those, so they come next.
pub(super) fn choices(own: &[Gid], theirs: &[Gid], leads: bool) -> Vec<Route> {
    let mut routes: Vec<_> = all(own, theirs).collect();
    let far = |Route { own, theirs }: &Route| u8::from(!own.is_near) + u8::from(!theirs.is_near);
    routes.sort_by_key(|(route @ Route { own, theirs }, distance)| {
        let ranks = u16::from(own.rank) + u16::from(theirs.rank);
        (*distance, own.port != theirs.port, far(route), ranks, tie_break(route, leads))
    });
    let nearest = (0..routes.len()).min_by_key(|&index| (routes[index].1, far(&routes[index].0)));
    nearest.into_iter().for_each(|index| routes[..=index].rotate_right(1));
    routes.into_iter().map(|(route, _)| route).take(MAX_CHOICES).collect()
}

/// How unlikely two addresses are to reach each other fast, or `None` if they cannot.
fn distance(Route { own, theirs }: &Route) -> Option<u8> {
    let [a, b] = [own, theirs].map(|gid| u128::from(gid.value[0]) << 64 | u128::from(gid.value[1]));
    let shared = (a ^ b).leading_zeros();
    let [a, b] = [a, b].map(Ipv6Addr::from_bits);
    let (v4, local) = (a.to_ipv4_mapped().is_some(), a.is_unicast_link_local());
    let alike = (v4, local) == (b.to_ipv4_mapped().is_some(), b.is_unicast_link_local());
    let is_within = |gid: &Gid| shared >= gid.prefix.into();
    let near = is_within(own) && is_within(theirs);
    match (own.fabric, theirs.fabric) {
        (Fabric::InfiniBand { pkey: ours, .. }, Fabric::InfiniBand { pkey, .. }) => {
            let shares_partition =
                (ours ^ pkey) & !FULL_MEMBER == 0 && (ours | pkey) & FULL_MEMBER != 0;
            (shared >= 64 && shares_partition).then_some(0)
        }
        _ if !alike || [own, theirs].iter().any(|gid| gid.is_confined && !is_within(gid)) => None,
        (Fabric::RoceV2, Fabric::RoceV2) if local => Some(5),
        (Fabric::RoceV2, Fabric::RoceV2) => Some(if near { 1 } else { 3 } + u8::from(!v4)),
        (Fabric::RoceV1, Fabric::RoceV1) if near => Some(6),
        _ => None,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in super::super) fn table(entries: &[(u8, Fabric, &str)]) -> Vec<Gid> {
        let gid = |(&(port, fabric, text), index): (&(u8, Fabric, &str), u8)| {
            let bits = text.parse::<Ipv6Addr>().unwrap().to_bits();
            let (value, prefix) =
                ([(bits >> 64) as u64, bits as u64], if text.contains('.') { 120 } else { 64 });
            Gid {
                port,
                rank: port,
                is_near: true,
                index,
                fabric,
                value,
                prefix,
                is_confined: false,
                mtu: 3,
                reads: 16,
            }
        };
        entries.iter().zip(0..).map(gid).collect()
    }

    /// The table indexes of each choice, after checking that the other side agrees.
    fn chosen(own: &[Gid], theirs: &[Gid]) -> Vec<(u8, u8)> {
        let ours: Vec<_> =
            choices(own, theirs, true).iter().map(|at| (at.own.index, at.theirs.index)).collect();
        assert!(
            choices(theirs, own, false)
                .iter()
                .map(|at| (at.theirs.index, at.own.index))
                .eq(ours.clone())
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
        assert_eq!(chosen(&own, &theirs), [(2, 2), (2, 1), (1, 3)]);
    }

    #[test]
    fn the_nearest_ports_come_first_and_then_like_ones() {
        let fabric = Fabric::InfiniBand { lid: 1, global: false, pkey: 0xffff };
        let host = |near| {
            let gids = table(&[0, 1, 2].map(|port| (port, fabric, "fe80::1"))).into_iter();
            gids.map(|gid| Gid { is_near: gid.port == near, ..gid }).collect::<Vec<_>>()
        };
        assert_eq!(chosen(&host(1), &host(2)), [(1, 2), (1, 1), (2, 2), (0, 0)]);
    }

    #[test]
    fn infiniband_needs_infiniband_on_the_same_subnet_and_partition() {
        let port =
            |pkey, text| table(&[(0, Fabric::InfiniBand { lid: 1, global: false, pkey }, text)]);
        assert_eq!(chosen(&port(0xffff, "fe80::1"), &port(0x7fff, "fe80::2")), [(0, 0)]);
        assert!(chosen(&port(0x7fff, "fe80::1"), &port(0x7fff, "fe80::2")).is_empty());
        assert!(chosen(&port(0xffff, "fe80::1"), &port(0xffff, "fec0::2")).is_empty());
        assert!(
            chosen(&port(0xffff, "fe80::1"), &table(&[(0, Fabric::RoceV2, "fe80::2")])).is_empty()
        );
    }
}
