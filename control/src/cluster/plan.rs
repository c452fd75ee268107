//! Which replicas should be a group's voters, and the next safe step towards that.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tarn_platform::cluster::group::{Group, ReplicaId, Roster, Step};
use tarn_platform::cluster::rendezvous_score;

use super::registry::{DOWN_AFTER, Leader};

/// A replica, as it last reported.
#[derive(Clone, Debug)]
pub(super) struct Seen {
    pub id: ReplicaId,
    pub group: Option<Group>,
    pub address: String,
    pub zone: Option<String>,
    pub silence: Duration,
    /// How many groups with lower numbers have a voter in its process. Only those count, so that none gives way to
    /// one that then gives way to it.
    pub load: usize,
}

impl Seen {
    pub(super) fn is_up(&self) -> bool {
        self.silence < DOWN_AFTER
    }
}

/// `None` until there are enough blank replicas.
pub(super) fn first_roster(group: Group, replicas: &[Seen], wanted: usize) -> Option<Roster> {
    let blank: Vec<_> = replicas.iter().filter(|seen| seen.is_up() && seen.group.is_none()).collect();
    let chosen = choose(group, blank.clone(), &BTreeSet::new(), wanted);
    let voters = blank.into_iter().filter(|seen| chosen.contains(&seen.id)).map(|seen| (seen.id, seen.address.clone()));
    (chosen.len() == wanted).then(|| Roster { group, voters: voters.collect() })
}

/// Whether that disk is known to be gone, because another answers in its place.
pub(super) fn is_wiped(id: ReplicaId, address: &str, replicas: &[Seen]) -> bool {
    replicas.iter().all(|seen| seen.id != id) && replicas.iter().any(|seen| seen.is_up() && seen.address == address)
}

/// `unheard_for` stands in for the silence of a member that has never reported.
pub(super) fn next_step(
    leader: &Leader,
    replicas: &[Seen],
    wanted: usize,
    replace_after: Duration,
    unheard_for: Duration,
) -> Option<Step> {
    let Leader { group, shape, .. } = leader;
    if shape.is_joint {
        return Some(Step::SetVoters(shape.voters.clone()));
    }
    // One that has left never returns, as it may be dismissed at any time.
    let is_usable = |seen: &&Seen| seen.group.is_none_or(|its| its == *group && shape.addresses.contains_key(&seen.id));
    let usable = replicas.iter().filter(|seen| seen.is_up()).filter(is_usable);
    let has_moved = |seen: &&Seen| shape.addresses.get(&seen.id).is_some_and(|address| *address != seen.address);
    if let Some(moved) = usable.clone().find(has_moved) {
        return Some(Step::SetAddress(moved.id, moved.address.clone()));
    }

    let as_seen = |id: &ReplicaId| {
        let address = shape.addresses[id].clone();
        // In a zone of its own, as nothing speaks for moving it.
        let unheard =
            Seen { id: *id, group: None, zone: Some(address.clone()), address, silence: unheard_for, load: 0 };
        replicas.iter().find(|seen| seen.id == *id).cloned().unwrap_or(unheard)
    };
    let (lost, kept): (Vec<_>, Vec<_>) = shape.voters.iter().map(as_seen).partition(|voter| {
        let is_given_up = voter.silence >= replace_after && !shape.caught_up.contains(&voter.id);
        is_given_up || is_wiped(voter.id, &voter.address, replicas)
    });
    let newcomers: BTreeMap<_, _> =
        usable.filter(|seen| !shape.voters.contains(&seen.id)).map(|seen| (seen.id, seen)).collect();
    let mut desired = choose(*group, kept.iter().chain(newcomers.values().copied()).collect(), &shape.voters, wanted);
    // Until there is a replacement, a lost voter costs nothing, and may yet come back.
    desired.extend(lost.iter().map(|voter| voter.id).take(wanted - desired.len()));

    if let Some(id) = shape.addresses.keys().find(|id| !shape.voters.contains(id) && !desired.contains(id)) {
        return Some(Step::RemoveLearner(*id));
    }
    if let Some(id) = desired.iter().find(|id| !shape.addresses.contains_key(id)) {
        return Some(Step::AddLearner(*id, newcomers[id].address.clone()));
    }
    let are_new_ready = desired.difference(&shape.voters).all(|id| shape.caught_up.contains(id));
    let has_quorum = desired.intersection(&shape.caught_up).count() > desired.len() / 2;
    if desired == shape.voters || !are_new_ready || !has_quorum {
        return None;
    }
    let heir = desired.intersection(&shape.voters).find(|id| shape.caught_up.contains(id));
    Some(match heir {
        _ if desired.contains(&leader.id) => Step::SetVoters(desired),
        Some(heir) => Step::HandOver(*heir),
        None => Step::SetVoters(&desired | &shape.voters),
    })
}

/// Passes a group's lead away from a process in `leading`, if another voter is in none of those.
pub(super) fn spread_lead(leader: &Leader, leading: &BTreeSet<String>) -> Option<Step> {
    let Leader { shape, address, .. } = leader;
    let heir = shape.voters.intersection(&shape.caught_up).find(|id| !leading.contains(&shape.addresses[id]))?;
    leading.contains(address).then_some(Step::HandOver(*heir))
}

/// Spreads over zones first and then over processes, then keeps the voters that there are, and then goes by rendezvous hashing.
fn choose(
    group: Group,
    mut candidates: Vec<&Seen>,
    voters: &BTreeSet<ReplicaId>,
    wanted: usize,
) -> BTreeSet<ReplicaId> {
    let mut chosen = Vec::<&Seen>::new();
    while chosen.len() < wanted {
        candidates.sort_by_key(|seen| {
            let neighbours = chosen.iter().filter(|other| other.zone == seen.zone).count();
            let score = rendezvous_score(group.id.as_u64_pair().0, seen.id);
            (Reverse((neighbours, seen.load)), voters.contains(&seen.id), score)
        });
        let Some(best) = candidates.pop() else { break };
        chosen.push(best);
    }
    chosen.into_iter().map(|seen| seen.id).collect()
}

#[cfg(test)]
mod tests {
    use tarn_platform::cluster::group::Shape;
    use uuid::Uuid;

    use super::*;

    const GROUP: Group = Group { id: Uuid::from_u128(7), first: Uuid::from_u128(7) };
    const REPLACE_AFTER: Duration = Duration::from_secs(60);

    fn seen(id: ReplicaId, address: &str, zone: &str) -> Seen {
        Seen { id, group: None, address: address.into(), zone: Some(zone.into()), silence: Duration::ZERO, load: 0 }
    }

    /// Takes steps from voters 1, 2 and 3 at a, b and c until there is none. Replicas that are up catch up at once.
    fn steps(leader: ReplicaId, replicas: &[Seen], wanted: usize) -> Vec<Step> {
        let addresses = BTreeMap::from([(1, "a".into()), (2, "b".into()), (3, "c".into())]);
        let shape = Shape { voters: [1, 2, 3].into(), addresses, ..Shape::default() };
        let (mut leader, mut steps) = (Leader { group: GROUP, id: leader, address: String::new(), shape }, Vec::new());
        loop {
            let answers = |seen: &&Seen| seen.is_up() && leader.shape.addresses.get(&seen.id) == Some(&seen.address);
            leader.shape.caught_up = replicas.iter().filter(answers).map(|seen| seen.id).collect();
            let Some(step) = next_step(&leader, replicas, wanted, REPLACE_AFTER, Duration::ZERO) else { return steps };
            match step.clone() {
                Step::AddLearner(id, address) | Step::SetAddress(id, address) => {
                    drop(leader.shape.addresses.insert(id, address))
                }
                Step::RemoveLearner(id) => drop(leader.shape.addresses.remove(&id)),
                Step::HandOver(id) => leader.id = id,
                Step::OpenLane(..) | Step::CloseLane(_) => panic!("{step:?} is not about members"),
                Step::SetVoters(voters) => {
                    assert!(
                        voters.contains(&leader.id)
                            && voters.is_subset(&leader.shape.addresses.keys().copied().collect())
                    );
                    leader.shape.voters.difference(&voters).for_each(|id| drop(leader.shape.addresses.remove(id)));
                    leader.shape.voters = voters;
                }
            }
            steps.push(step);
            assert!(steps.len() < 10, "{steps:?}");
        }
    }

    fn in_three_zones() -> Vec<Seen> {
        vec![seen(1, "a", "x"), seen(2, "b", "y"), seen(3, "c", "z")]
    }

    #[test]
    fn a_wiped_voter_is_replaced_at_once_by_its_new_self() {
        let mut replicas = in_three_zones();
        replicas[2].id = 4;
        assert_eq!(steps(1, &replicas, 3), [Step::AddLearner(4, "c".into()), Step::SetVoters([1, 2, 4].into())]);
    }

    #[test]
    fn a_silent_voter_is_waited_for_and_goes_only_if_there_is_a_spare() {
        let mut replicas = in_three_zones();
        replicas[2].silence = REPLACE_AFTER;
        assert_eq!(steps(1, &replicas, 3), []);
        replicas.extend([seen(4, "d", "x"), seen(5, "e", "z")]);
        assert_eq!(steps(1, &replicas, 3), [Step::AddLearner(5, "e".into()), Step::SetVoters([1, 2, 5].into())]);
        replicas[2].silence = REPLACE_AFTER / 2;
        assert_eq!(steps(1, &replicas, 3), []);
        replicas.remove(2);
        assert_eq!(steps(1, &replicas, 3), []);
    }

    #[test]
    fn voters_spread_to_a_new_zone_and_a_leader_hands_over_before_it_goes() {
        let replicas = [seen(1, "a", "x"), seen(2, "b", "x"), seen(3, "c", "y"), seen(4, "d", "z")];
        let plans = [1, 2].map(|leader| steps(leader, &replicas, 3));
        assert!(plans.iter().all(|plan| plan[0] == Step::AddLearner(4, "d".into()) && plan.last() == plans[0].last()));
        assert_eq!(plans.iter().filter(|plan| matches!(plan[1], Step::HandOver(_))).count(), 1);
    }

    #[test]
    fn the_number_of_voters_and_their_addresses_can_change() {
        let mut replicas = in_three_zones();
        assert!(matches!(steps(1, &replicas, 1).last(), Some(Step::SetVoters(voters)) if voters.len() == 1));
        replicas.extend([seen(4, "d", "x"), seen(5, "e", "y")]);
        assert_eq!(steps(1, &replicas, 5).last(), Some(&Step::SetVoters([1, 2, 3, 4, 5].into())));
        replicas[1].address = "f".into();
        assert_eq!(steps(1, &replicas, 3), [Step::SetAddress(2, "f".into())]);
    }

    #[test]
    fn a_voter_moves_to_an_idle_process_in_its_zone_but_not_to_one_that_has_left() {
        let mut replicas = [seen(1, "a", "x"), seen(2, "b", "y"), seen(3, "c", "z"), seen(4, "d", "z")];
        replicas[1].load = 1;
        assert_eq!(steps(1, &replicas, 3), []);
        replicas[2].load = 1;
        assert_eq!(steps(1, &replicas, 3), [Step::AddLearner(4, "d".into()), Step::SetVoters([1, 2, 4].into())]);
        replicas[3].group = Some(GROUP);
        assert_eq!(steps(1, &replicas, 3), []);
    }

    #[test]
    fn a_group_is_formed_of_blank_replicas_in_different_zones() {
        let mut replicas = vec![seen(1, "a", "x"), seen(2, "b", "x"), seen(3, "c", "y"), seen(4, "d", "z")];
        let voters = first_roster(GROUP, &replicas, 3).unwrap().voters;
        assert!(voters.contains_key(&3) && voters.contains_key(&4) && voters.len() == 3);
        (replicas[0].group, replicas[1].silence) = (Some(GROUP), DOWN_AFTER);
        assert_eq!(first_roster(GROUP, &replicas, 3), None);
    }
}
