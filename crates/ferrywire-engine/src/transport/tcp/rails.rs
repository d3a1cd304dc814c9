//! Between which addresses a link's further flows run. A rail is an interface of the peer's, with the one of ours that reaches it.
//!
//! `home` is always an address of the first flow.

use std::net::{IpAddr, SocketAddr};

use crate::os::host::Interface;
use crate::policy::tuning::{FLOWS, MAX_FLOWS, SLOW_INTERFACE};

/// The interfaces that are about as fast as the first flow's, or faster. A management network or a tunnel is not.
fn worth_using(own: &[Interface], home: IpAddr) -> Vec<&Interface> {
    let first = own.iter().find(|at| at.ip == home).or(own.first());
    let least = first.map_or(0, |at| at.speed.div_ceil(SLOW_INTERFACE));
    own.iter().filter(|at| !at.ip.is_loopback() && at.speed >= least).collect()
}

/// One of the sockets that a worker listens at for each such interface, the first flow's first.
pub(crate) fn offer(own: &[Interface], sockets: &[SocketAddr], home: IpAddr) -> Vec<SocketAddr> {
    let mut interfaces = worth_using(own, home);
    interfaces.sort_by_key(|at| (at.ip != home, at.ip.is_ipv6() != home.is_ipv6()));
    let socket_at = |ip| sockets.iter().copied().find(|socket| socket.ip() == ip);
    let mut offered = Vec::from_iter(socket_at(home));
    for (index, at) in interfaces.iter().enumerate().filter(|(_, at)| at.ip != home) {
        if interfaces[..index].iter().all(|earlier| earlier.name != at.name) {
            offered.extend(socket_at(at.ip));
        }
    }
    offered
}

/// A flow to dial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) from: IpAddr,
    pub(crate) to: SocketAddr,
    /// Whether an earlier flow has the same rail.
    pub(crate) repeats: bool,
}

/// The flows to add, over at most `most` rails. `source` is the address from which the kernel would reach another.
pub(crate) fn plan(
    own: &[Interface],
    offered: &[SocketAddr],
    (home, peer): (IpAddr, IpAddr),
    most: usize,
    source: impl Fn(IpAddr) -> Option<IpAddr>,
) -> Vec<Route> {
    let interfaces = worth_using(own, home);
    let mut rails: Vec<Route> = Vec::new();
    let mut others = Vec::new();
    for &to in offered.iter().filter(|to| to.ip() != peer) {
        // Hosts often give a bridge the same address.
        let Some(routed) = source(to.ip()).filter(|&from| from != to.ip()) else { continue };
        others.push((to, routed, interfaces.iter().any(|at| at.is_beside(to.ip()))));
    }
    others.sort_by_key(|&(.., is_beside)| !is_beside);
    for (to, routed, _) in others {
        let uses = |ip| usize::from(ip == home) + rails.iter().filter(|at| at.from == ip).count();
        let reaching = interfaces.iter().filter(|at| at.ip == routed || at.is_beside(to.ip()));
        let from = reaching.map(|at| at.ip).min_by_key(|&ip| (uses(ip), ip != routed));
        rails.extend(from.map(|from| Route { from, to, repeats: false }));
    }
    rails.truncate(most.min(MAX_FLOWS).saturating_sub(1));
    let first = offered.iter().find(|to| to.ip() == peer);
    let first = first.map(|&to| Route { from: home, to, repeats: true });
    let round = first.into_iter().chain(rails.iter().map(|&rail| Route { repeats: true, ..rail }));
    let rounds = std::iter::repeat_n(round, (FLOWS / (rails.len() + 1)).saturating_sub(1));
    rails.iter().copied().chain(rounds.flatten()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(interfaces: &[(&str, &str, u32)]) -> Vec<Interface> {
        let interface = |&(name, ip, speed): &(&str, &str, u32)| Interface {
            name: name.into(),
            ip: ip.parse().unwrap(),
            prefix: if ip.contains(':') { 64 } else { 24 },
            speed,
        };
        interfaces.iter().map(interface).collect()
    }

    /// The flows that are added from `own` to `theirs`, whose first interfaces have the first flow and the default route.
    fn flows(own: &[Interface], theirs: &[Interface], most: usize) -> Vec<String> {
        let sockets: Vec<_> = theirs.iter().map(|at| SocketAddr::new(at.ip, 1)).collect();
        let offered = offer(theirs, &sockets, theirs[0].ip);
        let source = |to| Some(own.iter().find(|at| at.is_beside(to)).unwrap_or(&own[0]).ip);
        let routes = plan(own, &offered, (own[0].ip, theirs[0].ip), most, source);
        routes.iter().map(|route| format!("{} {}", route.from, route.to.ip())).collect()
    }

    #[test]
    fn equal_interfaces_get_equal_shares_and_others_none() {
        let node = |n| {
            host(&[
                ("eth1", &format!("10.0.1.{n}"), 100_000),
                ("eth1", &format!("fd01::{n}"), 100_000),
                ("eth2", &format!("fd02::{n}"), 100_000),
                ("eth2", &format!("10.0.2.{n}"), 100_000),
                ("management", &format!("10.0.9.{n}"), 1000),
                ("tunnel", &format!("10.8.0.{n}"), 0),
                ("lo", "127.0.0.1", 0),
            ])
        };
        let (first, second) = ("10.0.1.1 10.0.1.2", "10.0.2.1 10.0.2.2");
        assert_eq!(flows(&node(1), &node(2), usize::MAX), [second, first, second]);
        assert_eq!(flows(&node(1), &node(2), 1), [first; 3]);
    }

    #[test]
    fn interfaces_of_one_subnet_are_paired_off() {
        let node = |a, b| host(&[("eth0", a, 1), ("eth1", b, 1)]);
        let routes = flows(&node("10.0.0.1", "10.0.0.2"), &node("10.0.0.3", "10.0.0.4"), 8);
        assert_eq!(routes[0], "10.0.0.2 10.0.0.4");
    }

    #[test]
    fn a_routed_address_is_dialled_and_one_that_both_have_is_not() {
        let own = host(&[("eth0", "10.0.1.1", 0), ("docker0", "172.17.0.1", 0)]);
        let theirs =
            host(&[("eth0", "10.1.1.1", 0), ("docker0", "172.17.0.1", 0), ("eth1", "10.1.2.1", 0)]);
        let (first, second) = ("10.0.1.1 10.1.1.1", "10.0.1.1 10.1.2.1");
        assert_eq!(flows(&own, &theirs, 8), [second, first, second]);
    }

    #[test]
    fn no_flow_leaves_through_an_interface_that_is_left_out() {
        let (own, peer) = (host(&[("eth0", "10.0.1.1", 1)]), "10.0.1.2".parse().unwrap());
        let offered = ["10.0.2.2:1".parse().unwrap(), "127.0.0.1:1".parse().unwrap()];
        assert_eq!(plan(&own, &offered, (own[0].ip, peer), 8, |_| "10.0.2.1".parse().ok()), []);
    }
}
