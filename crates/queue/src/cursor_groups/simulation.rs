//! Seeded runs of a group whose members stall, crash, restart and leave, and whose owner changes.
//! `SEEDS=first..end` chooses the seeds.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;

use super::membership::{Membership, Settled, Ticket};
use super::protocol::*;

const CLIENTS: usize = 5;
const PARTITIONS: u8 = 12;
const SESSION_MS: u64 = 6000;
const ROOM: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
enum Step {
    #[default]
    MustJoin,
    MustSync(Generation),
    Waiting(Ticket),
    Working(Bytes),
}

#[derive(Clone, Default)]
struct Client {
    identity: Identity,
    step: Step,
    stalled_until: u64,
}

struct World {
    random: fastrand::Rng,
    now: u64,
    group: Membership,
    stored: Settled,
    clients: Vec<Client>,
    next_ticket: Ticket,
    unanswered: HashMap<Ticket, usize>,
    /// For each generation that was answered with, the client that got each partition.
    owners: BTreeMap<(i32, u8), usize>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut clients = vec![Client::default(); CLIENTS];
        for (number, client) in clients.iter_mut().enumerate().take(seed as usize % 4) {
            client.identity.instance = Some(format!("static{number}"));
        }
        Self {
            random: fastrand::Rng::with_seed(seed),
            now: 0,
            group: Membership::new(Settled::default(), 0),
            stored: Settled::default(),
            clients,
            next_ticket: 0,
            unanswered: HashMap::new(),
            owners: BTreeMap::new(),
        }
    }

    fn ticket(&mut self, client: usize) -> Ticket {
        self.next_ticket += 1;
        self.unanswered.insert(self.next_ticket, client);
        self.clients[client].step = Step::Waiting(self.next_ticket);
        self.next_ticket
    }

    fn act(&mut self, number: usize) {
        let Client {
            identity: by,
            step,
            stalled_until,
        } = self.clients[number].clone();
        match step {
            _ if stalled_until > self.now => {}
            Step::Waiting(_) => {}
            Step::MustJoin => {
                let ticket = self.ticket(number);
                let mut names = ["range", "sticky"];
                names.rotate_left(number % 2);
                let join = Join {
                    by,
                    new_id: format!("member{ticket}"),
                    confirms_id: !number.is_multiple_of(3),
                    protocol_type: "consumer".to_owned(),
                    profile: Profile {
                        session_ms: SESSION_MS,
                        rebalance_ms: 10_000,
                        protocols: names
                            .map(|name| (name.to_owned(), Opaque::default()))
                            .into(),
                        ..Profile::default()
                    },
                };
                self.group.join(ticket, join, ROOM, self.now);
            }
            Step::MustSync(Generation { members, .. }) => {
                let share = |at: usize| (0..PARTITIONS).skip(at).step_by(members.len()).collect();
                let assign =
                    |(at, member): (usize, &MemberInfo)| (member.id.clone(), Opaque(share(at)));
                let assignments = members.iter().enumerate().map(assign).collect();
                let (ticket, sync) = (
                    self.ticket(number),
                    SyncMember {
                        by,
                        assignments,
                        ..SyncMember::default()
                    },
                );
                self.group.sync(ticket, sync, ROOM, self.now);
            }
            Step::Working(partitions) => {
                if self.group.allow_commit(&by, self.now).is_ok() {
                    let newest = self
                        .owners
                        .last_key_value()
                        .map(|((generation, _), _)| *generation);
                    assert!(
                        partitions.is_empty() || newest == Some(by.generation),
                        "a stale member commits"
                    );
                }
                if let Err(error) = self.group.heartbeat(&by, self.now) {
                    self.refuse(number, error);
                }
            }
        }
        self.deliver();
    }

    fn refuse(&mut self, number: usize, error: GroupError) {
        use GroupError::{Fenced, IllegalGeneration, Moved, Rebalancing, UnknownMember};
        match error {
            Fenced | UnknownMember => self.clients[number].identity.member.clear(),
            IllegalGeneration | Moved | Rebalancing => {}
            other => panic!("{other}"),
        }
        self.clients[number].step = Step::MustJoin;
    }

    fn deliver(&mut self) {
        if let Some(settled) = self.group.take_settled() {
            let json = serde_json::to_string(&settled).expect("JSON");
            self.stored = serde_json::from_str(&json).expect("readable");
        }
        for (ticket, outcome) in self.group.take_answers() {
            let number = self
                .unanswered
                .remove(&ticket)
                .expect("one answer for each request");
            let client = &mut self.clients[number];
            match outcome {
                _ if client.step != Step::Waiting(ticket) => {}
                Err(error) => self.refuse(number, error),
                Ok(GroupAnswer::JoinAgain(id)) => {
                    (client.identity.member, client.step) = (id, Step::MustJoin)
                }
                Ok(GroupAnswer::Joined(id, generation)) => {
                    assert_eq!(generation.leader == id, !generation.members.is_empty());
                    (client.identity.member, client.identity.generation) = (id, generation.number);
                    client.step = Step::MustSync(generation);
                }
                Ok(GroupAnswer::Synced(Opaque(partitions), generation)) => {
                    let mut restored = Membership::new(self.stored.clone(), 0);
                    assert_eq!(
                        restored.heartbeat(&client.identity, 0),
                        Ok(()),
                        "it is not stored"
                    );
                    for partition in &partitions {
                        let earlier = self.owners.insert((generation.number, *partition), number);
                        assert!(
                            earlier.is_none_or(|it| it == number),
                            "two members share a partition"
                        );
                    }
                    client.step = Step::Working(partitions);
                }
                Ok(other) => panic!("{other:?}"),
            }
        }
    }

    fn change_owner(&mut self) {
        self.group = Membership::new(self.stored.clone(), self.now);
        self.unanswered.clear();
        for number in 0..CLIENTS {
            if matches!(self.clients[number].step, Step::Waiting(_)) {
                self.refuse(number, GroupError::Moved);
            }
        }
    }

    fn fault(&mut self) {
        let (number, kind) = (self.random.usize(..CLIENTS), self.random.u8(..5));
        let client = &mut self.clients[number];
        match kind {
            0 => client.stalled_until = self.now + self.random.u64(..3 * SESSION_MS),
            // It gives up on its request, and asks again.
            1 => client.step = Step::MustJoin,
            2 | 3 => {
                let identity = client.identity.clone();
                (client.identity.member, client.step) = (String::new(), Step::MustJoin);
                if kind == 3 {
                    self.group.leave(&identity, self.now).ok();
                }
            }
            _ => self.change_owner(),
        }
        self.deliver();
    }

    /// The group is woken only at the times that it asks for.
    fn run(&mut self, duration: u64, has_faults: bool) {
        let end = self.now + duration;
        while self.now < end {
            let next = self.now + self.random.u64(1..100);
            let deadline = self
                .group
                .next_deadline(self.now)
                .filter(|time| *time <= next);
            assert!(
                deadline.is_none_or(|time| time > self.now),
                "a deadline was left in the past"
            );
            self.now = deadline.unwrap_or(next);
            if deadline.is_some() {
                self.group.handle_timeout(self.now);
                self.deliver();
            } else if has_faults && self.random.u8(..30) == 0 {
                self.fault();
            } else {
                let number = self.random.usize(..CLIENTS);
                self.act(number);
            }
        }
    }
}

#[test]
fn a_group_never_shares_a_partition_and_settles_once_its_faults_end() {
    // A run is short, so each seed stands for many.
    for (seed, part) in
        crate::simulation::seeds().flat_map(|seed| (0..20).map(move |part| (seed, part)))
    {
        println!("seed {seed}");
        let mut world = World::new(seed * 20 + part);
        world.run(120_000, true);
        world.run(60_000, false);
        let settled = world.group.describe();
        world.change_owner();
        world.run(20_000, false);
        assert_eq!(
            world.group.describe(),
            settled,
            "a new owner caused a rebalance"
        );
        let mut partitions = Vec::new();
        for client in &world.clients {
            let Step::Working(own) = &client.step else {
                panic!("a member is left at {:?}", client.step);
            };
            partitions.extend_from_slice(own);
        }
        partitions.sort_unstable();
        assert_eq!(partitions, Vec::from_iter(0..PARTITIONS));
        assert!(world.unanswered.is_empty());
    }
}
