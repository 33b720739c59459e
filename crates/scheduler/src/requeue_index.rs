//! A reverse index from fleet changes to the owners that must be scheduled again.

use std::{collections::BTreeSet, hash::Hash, sync::Arc};

use foldhash::HashMap;
use landfall_geo::Country;
use landfall_primitives::ObjectKey;

use crate::{
    EligibleMembers, FleetChange, MemberName, NodeAttributes, NodeName, NodeSelection,
    ReplicaDistribution, ScheduleResult, SchedulingRequest, WorkloadRef, flat::FlatSet,
};

/// Maps each [`FleetChange`] to the owners whose result or pods it can affect.
#[derive(Default)]
pub struct RequeueIndex {
    subscriptions: HashMap<Arc<ObjectKey>, Subscription>,
    by_topic: OwnerIndex<Topic>,
}

/// The inputs on which an owner's latest result depends.
#[derive(PartialEq)]
struct Subscription {
    selection: Arc<NodeSelection>,
    eligible_members: EligibleMembers,
    needs_capacity: bool,
    topics: Vec<Topic>,
}

/// A class of fleet changes to which an owner can subscribe.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Topic {
    PlacedInMember(MemberName),
    CountedNode(MemberName, NodeName),
    Workload(Box<WorkloadRef>),
    /// The owner could gain a member: it has an uncounted selector or needs capacity.
    AnyMember,
    /// The owner could gain or lose a node in this country, or in any country if `None`.
    NodesInCountry(Option<Country>),
    /// The owner could use resources freed in this country, or in any country if `None`.
    ResourcesFreedInCountry(Option<Country>),
    CircuitBreaker,
}

impl RequeueIndex {
    /// Subscribes `request.owner` to the changes that can affect `result`, replacing its previous
    /// subscription.
    pub fn update_owner(&mut self, request: &SchedulingRequest, result: &ScheduleResult) {
        let subscription = Subscription {
            selection: request.selection.clone(),
            eligible_members: request.eligible_members.clone(),
            needs_capacity: result.needs_capacity(),
            topics: compute_topics(request, result),
        };
        if self.subscriptions.get(&request.owner) != Some(&subscription) {
            self.remove_owner(&request.owner);
            for topic in &subscription.topics {
                self.by_topic.insert(topic.clone(), &request.owner);
            }
            self.subscriptions
                .insert(request.owner.clone(), subscription);
        }
    }

    /// Removes the subscription of `owner`, if any.
    pub fn remove_owner(&mut self, owner: &ObjectKey) {
        let Some(subscription) = self.subscriptions.remove(owner) else {
            return;
        };
        for topic in &subscription.topics {
            self.by_topic.remove(topic, owner);
        }
    }

    /// Returns the owners that have a placement in `member`.
    fn owners_in_member(&self, member: &MemberName) -> impl Iterator<Item = &Arc<ObjectKey>> {
        self.by_topic.get(Topic::PlacedInMember(member.clone()))
    }

    /// Returns each owner whose result or pods `change` can affect, once.
    pub fn list_affected_owners(
        &self,
        change: &FleetChange,
    ) -> impl Iterator<Item = ObjectKey> + use<'_> {
        self.find_affected_owners(change)
            .into_iter()
            .map(|owner| ObjectKey::clone(owner))
    }

    fn find_affected_owners<'a>(&'a self, change: &FleetChange) -> BTreeSet<&'a Arc<ObjectKey>> {
        let subscribers = |topic| self.by_topic.get(topic);
        match change {
            // A label change may have made the member eligible, so eligibility is not checked.
            FleetChange::Member(member) => self
                .owners_in_member(member)
                .chain(subscribers(Topic::AnyMember))
                .collect(),
            FleetChange::MemberHealth(member) => {
                let candidates = subscribers(Topic::AnyMember)
                    .filter(|owner| self.subscriptions[*owner].eligible_members.contains(member));
                self.owners_in_member(member).chain(candidates).collect()
            }
            FleetChange::CircuitBreaker => subscribers(Topic::CircuitBreaker).collect(),
            FleetChange::Node {
                member,
                node,
                before,
                after,
            } => {
                let candidates = before.iter().chain(after).flat_map(|attributes| {
                    self.find_owners_matching_node(Topic::NodesInCountry, member, attributes)
                });
                subscribers(Topic::CountedNode(member.clone(), node.clone()))
                    .chain(candidates)
                    .collect()
            }
            FleetChange::ResourcesFreed { member, node } => self
                .find_owners_matching_node(Topic::ResourcesFreedInCountry, member, node)
                .collect(),
            FleetChange::Pod { member, workload } => {
                let member_topic = Topic::PlacedInMember(member.clone());
                subscribers(Topic::Workload(workload.to_index_key().into()))
                    .filter(|owner| self.by_topic.contains(&member_topic, owner))
                    .collect()
            }
        }
    }

    /// Returns the subscribers of `topic` whose selection could gain or lose `node`.
    fn find_owners_matching_node<'a>(
        &'a self,
        topic: fn(Option<Country>) -> Topic,
        member: &MemberName,
        node: &NodeAttributes,
    ) -> impl Iterator<Item = &'a Arc<ObjectKey>> {
        let countries = [None]
            .into_iter()
            .chain(node.location.region.country.map(Some));
        countries
            .flat_map(move |country| self.by_topic.get(topic(country)))
            .filter(|owner| {
                let subscription = &self.subscriptions[*owner];
                let selection = &subscription.selection;
                // A counted selector can gain a node only while the owner needs capacity.
                let area_count = if subscription.needs_capacity {
                    usize::MAX
                } else {
                    selection.uncounted.len()
                };
                let areas = selection.areas().take(area_count);
                subscription.eligible_members.contains(member)
                    && selection
                        .check_node(areas, &node.location, &node.labels)
                        .is_ok()
            })
    }
}

fn compute_topics(request: &SchedulingRequest, result: &ScheduleResult) -> Vec<Topic> {
    let selection = &request.selection;
    let workloads = request
        .workloads_by_member
        .values()
        .flatten()
        .chain(&request.workloads);
    let workload_keys: BTreeSet<_> = workloads
        .map(|workload| workload.reference.to_index_key())
        .collect();
    let countries: Vec<_> = selection
        .possible_countries()
        .map_or(vec![None], |countries_in_selection| {
            countries_in_selection.into_iter().map(Some).collect()
        });

    let mut topics: Vec<_> = workload_keys
        .into_iter()
        .map(Box::new)
        .map(Topic::Workload)
        .collect();
    topics.extend(result.members.keys().cloned().map(Topic::PlacedInMember));
    topics.extend(
        result
            .counted_nodes
            .iter()
            .map(|(member, node)| Topic::CountedNode(member.clone(), node.clone())),
    );
    if result.needs_capacity() || !selection.uncounted.is_empty() {
        topics.push(Topic::AnyMember);
        topics.extend(countries.iter().copied().map(Topic::NodesInCountry));
    }
    if selection.has_counted_selector() || request.replica_mode == ReplicaDistribution::Total {
        if result.needs_capacity() {
            topics.extend(countries.into_iter().map(Topic::ResourcesFreedInCountry));
        }
        if result.failover_suspended || result.requeue_at.is_some() || result.needs_capacity() {
            topics.push(Topic::CircuitBreaker);
        }
    }
    topics.shrink_to_fit();
    topics
}

/// A multimap from keys to owners that stores no empty sets.
struct OwnerIndex<K>(HashMap<K, FlatSet<Arc<ObjectKey>>>);

impl<K> Default for OwnerIndex<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Eq + Hash> OwnerIndex<K> {
    fn get(&self, key: K) -> impl Iterator<Item = &Arc<ObjectKey>> {
        self.0.get(&key).into_iter().flatten()
    }

    fn contains(&self, key: &K, owner: &ObjectKey) -> bool {
        self.0.get(key).is_some_and(|owners| owners.contains(owner))
    }

    fn insert(&mut self, key: K, owner: &Arc<ObjectKey>) {
        self.0.entry(key).or_default().insert(owner.clone());
    }

    fn remove(&mut self, key: &K, owner: &ObjectKey) {
        let Some(owners) = self.0.get_mut(key) else {
            return;
        };
        owners.remove(owner);
        if owners.is_empty() {
            self.0.remove(key);
        }
    }
}
