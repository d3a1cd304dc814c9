//! Which of this worker's ports can reach which of a peer's, as far as their addresses and experience tell.

use super::routes::{all, tie_break};
use crate::verbs::{Ranking, Route};
use crate::wire::verbs::{Gid, MAX_PORTS, PortKey, PortKeys, PortPair, RAILS};

pub(crate) struct Wiring {
    own: Vec<Gid>,
    theirs: Vec<Gid>,
    leads: bool,
    /// By own port, and then by the peer's, of which there are `width`.
    distances: Box<[Option<u8>]>,
    width: usize,
    /// The route that carries the frames.
    proven: Route,
    lost: Vec<PortPair>,
    /// Set once unlike ports have failed to reach each other, as where each rail has switches of its own.
    keeps_to_like_ports: bool,
}

impl Wiring {
    pub(super) fn new(
        (own, mut theirs): (Vec<Gid>, Vec<Gid>),
        leads: bool,
        proven: Route,
        keeps_to_like_ports: bool,
    ) -> Self {
        theirs.retain(|gid| usize::from(gid.port) < MAX_PORTS);
        let [height, width] = [&own, &theirs]
            .map(|gids| gids.iter().map(|gid| usize::from(gid.port) + 1).max().unwrap_or(0));
        let mut distances = vec![None; height * width].into_boxed_slice();
        for (route, distance) in all(&own, &theirs).filter(|(route, _)| route.reads() != 0) {
            let known = &mut distances
                [usize::from(route.own.port) * width + usize::from(route.theirs.port)];
            *known = Some(distance.min(known.unwrap_or(distance)));
        }
        Self { own, theirs, leads, distances, width, proven, lost: Vec::new(), keeps_to_like_ports }
    }

    pub(super) fn is_proven(&self, ports: PortPair) -> bool {
        (self.proven.own.port, self.proven.theirs.port) == (ports.own, ports.theirs)
    }

    /// `None` if there is no such rail, or it has been given up.
    pub(super) fn distance(&self, ports: PortPair) -> Option<u8> {
        let is_ruled_out =
            self.keeps_to_like_ports && ports.own != ports.theirs && !self.is_proven(ports);
        let row = self.distances.get(usize::from(ports.own) * self.width..)?.get(..self.width)?;
        row.get(usize::from(ports.theirs))?.filter(|_| !is_ruled_out && !self.lost.contains(&ports))
    }

    pub(super) fn route(&self, ports: PortPair) -> Option<Route> {
        self.distance(ports)?;
        let between = all(&self.own, &self.theirs)
            .filter(|(at, _)| (at.own.port, at.theirs.port) == (ports.own, ports.theirs));
        let best = between.min_by_key(|(route, distance)| {
            (*route != self.proven, *distance, tie_break(route, self.leads))
        });
        best.map(|(route, _)| route)
    }

    pub(super) fn lose(&mut self, ports: PortPair, is_unwired: bool) {
        self.lost.extend(self.distance(ports).map(|_| ports));
        self.keeps_to_like_ports |= is_unwired && ports.own != ports.theirs;
    }

    pub(super) fn revive(&mut self, is_it: impl Fn(&PortPair) -> bool) {
        self.lost.retain(|ports| !is_it(ports));
    }

    /// Whether any of the peer's ports can be reached from `own`.
    pub(crate) fn leads_on(&self, own: u8) -> bool {
        (0..self.width as u8).any(|theirs| self.distance(PortPair { own, theirs }).is_some())
    }

    /// Gives each of the peer's `keys` a port of `ranking` to itself: a near one, on the same subnet and like the peer's if it can.
    pub(crate) fn pair(
        &self,
        ranking: &Ranking,
        keys: PortKeys,
        is_up: impl Fn(u8) -> bool,
    ) -> [Option<(u8, PortKey)>; RAILS] {
        let (mut pairs, mut count) = ([None; RAILS], 0);
        for key in keys.0.into_iter().flatten() {
            let is_free = |own| pairs.iter().flatten().all(|&(used, _)| used != own);
            let candidates =
                ranking.iter().enumerate().filter(|&(_, &own)| is_free(own) && is_up(own));
            let best = candidates.filter_map(|(rank, &own)| {
                let distance = self.distance(PortPair { own, theirs: key.port })?;
                Some((rank >= ranking.nearest, distance, own != key.port, rank, own))
            });
            if let Some((.., own)) = best.min().filter(|_| count < ranking.rails) {
                (pairs[count], count) = (Some((own, key)), count + 1);
            }
        }
        pairs
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::verbs::routes::tests::table;
    use crate::wire::verbs::Fabric;

    #[test]
    fn rails_follow_the_subnets_even_when_ports_are_crossed() {
        let host =
            |first, second| table(&[(0, Fabric::RoceV2, first), (1, Fabric::RoceV2, second)]);
        let own = host("::ffff:192.0.2.1", "::ffff:198.51.100.1");
        let theirs = host("::ffff:198.51.100.2", "::ffff:192.0.2.2");
        let proven = Route { own: own[0], theirs: theirs[1] };
        let wiring = Wiring::new((own, theirs), true, proven, false);
        let paired = |ports: [u8; 2]| {
            let keys = PortKeys(ports.map(|port| Some(PortKey { port, key: 1 })));
            wiring
                .pair(&Ranking::new(&[(); 2], |_| 0), keys, |_| true)
                .map(|pair| pair.map(|(own, key)| (own, key.port)))
        };
        assert_eq!(paired([1, 0]), [Some((0, 1)), Some((1, 0))]);
        assert_eq!(paired([200, 0]), [Some((1, 0)), None]);
    }
}
