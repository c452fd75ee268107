//! Slows down the guessing of passwords, for each pair of an address and a user.
//!
//! Only a failure uses up a turn. Once the turns are gone, every verdict waits for the next one, right or wrong, so a
//! guesser learns nothing sooner by trying in parallel. A client with the right password is thus delayed and not shut
//! out, unless so many wrong ones are waiting that no verdict is given at all.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::unsync::Cache;

const FREE_FAILURES: u32 = 10;
const TURN: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const REMEMBERED_PAIRS: usize = 50_000;

/// For each pair, when its failures will all have been forgiven, on the monotonic clock.
pub struct Throttle(Mutex<Cache<(IpAddr, String), Duration>>);

impl Default for Throttle {
    fn default() -> Self {
        Self(Mutex::new(Cache::new(REMEMBERED_PAIRS)))
    }
}

impl Throttle {
    /// How long the verdict on a login must be held back. `None` if it must not be given at all.
    pub fn delay(&self, address: IpAddr, user: String, is_proven: bool, now: Duration) -> Option<Duration> {
        let (pair, mut pairs) = ((network(address), user), self.0.lock());
        let forgiven_at = pairs.get(&pair).map_or(now, |time| now.max(*time));
        let wait = (forgiven_at - now).saturating_sub(TURN * FREE_FAILURES);
        if wait > LONGEST_WAIT {
            return None;
        }
        if !is_proven {
            pairs.insert(pair, forgiven_at + TURN);
        }
        Some(wait)
    }
}

/// One IPv6 host has a whole /64 to choose its address from.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_delay_and_then_stop_the_verdicts_of_their_own_pair_alone() {
        let throttle = Throttle::default();
        let delay = |address: &str, user: &str, is_proven, seconds| {
            throttle.delay(address.parse().unwrap(), user.to_owned(), is_proven, Duration::from_secs(seconds))
        };
        assert!((0..1000).all(|_| delay("fd00::1", "ann", true, 0) == Some(Duration::ZERO)));
        let waits: Vec<_> = (0..1000).filter_map(|n| delay(&format!("fd00::{n}"), "ann", false, 0)).collect();
        assert_eq!((waits.len(), waits[10], waits[11], waits[30]), (31, Duration::ZERO, TURN, LONGEST_WAIT));
        assert_eq!(delay("fd00::1", "ann", true, 0), None);
        assert_eq!([delay("fd00::1", "bob", true, 0), delay("fd01::1", "ann", true, 0)], [Some(Duration::ZERO); 2]);
        assert_eq!(delay("fd00::1", "ann", true, 10), Some(TURN));
        assert_eq!(delay("fd00::1", "ann", true, 11), Some(Duration::ZERO));
    }
}
