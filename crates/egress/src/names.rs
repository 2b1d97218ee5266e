//! Stand-in addresses, from a range that is reserved for tests, by which a connection tells the name that it is for.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::Ipv4Addr;

use stockade_policy::Host;

/// 198.18.0.0/15.
const FIRST: u32 = Ipv4Addr::new(198, 18, 0, 0).to_bits();
const COUNT: u32 = 1 << 17;
const MAX_NAMES: usize = 4096;

#[derive(Default)]
pub struct Names {
    by_address: HashMap<Ipv4Addr, Host>,
    oldest_first: VecDeque<Ipv4Addr>,
}

pub fn is_stand_in(address: Ipv4Addr) -> bool {
    (FIRST..FIRST + COUNT).contains(&address.to_bits())
}

impl Names {
    /// It follows from the name, so that an address that a program kept through a restart stands for no other.
    pub fn stand_in(&mut self, host: &Host) -> Ipv4Addr {
        let mut hasher = DefaultHasher::new();
        host.hash(&mut hasher);
        let start = hasher.finish() as u32 % COUNT;
        let mut candidates = (start..).map(|index| Ipv4Addr::from_bits(FIRST + index % COUNT));
        let is_free = |address: &Ipv4Addr| self.by_address.get(address).is_none_or(|known| known == host);
        let address = candidates.find(is_free).unwrap_or(Ipv4Addr::from_bits(FIRST));
        if self.by_address.insert(address, host.clone()).is_none() {
            self.oldest_first.push_back(address);
        }
        if self.oldest_first.len() > MAX_NAMES {
            self.oldest_first.pop_front().and_then(|oldest| self.by_address.remove(&oldest));
        }
        address
    }

    pub fn name(&self, address: Ipv4Addr) -> Option<Host> {
        self.by_address.get(&address).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_recent_name_has_an_address_of_its_own_in_bounded_memory() {
        let mut names = Names::default();
        let hosts = (0..3 * MAX_NAMES).map(|n| Host::Name(format!("h{n}.test")));
        let given: Vec<(Ipv4Addr, Host)> = hosts.map(|host| (names.stand_in(&host), host)).collect();
        assert_eq!(names.by_address.len(), MAX_NAMES);
        assert!(
            given[2 * MAX_NAMES..]
                .iter()
                .all(|(address, host)| is_stand_in(*address) && names.name(*address).as_ref() == Some(host))
        );
    }
}
