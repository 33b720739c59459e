//! One member's pods, indexed by name, workload and selection label key.

use std::{collections::BTreeSet, hash::BuildHasher};

use foldhash::{HashMap, fast::RandomState};
use hashbrown::HashTable;
use smol_str::SmolStr;

use crate::{PodRecord, WorkloadRef};

/// The indexes store positions in `all` instead of keys, because the keys would use more memory
/// than the pod records.
#[derive(Debug, Default)]
pub(super) struct PodIndex {
    all: Vec<PodRecord>,
    by_name: HashTable<u32>,
    /// Pairs of a 32-bit hash of the workload's index key and a position. Hashes may collide.
    by_workload: BTreeSet<(u32, u32)>,
    hasher: RandomState,
    /// The number of unfinished pods whose `nodeSelector` has each selection label key.
    pod_count_by_selection_key: HashMap<SmolStr, usize>,
}

impl PodIndex {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&PodRecord> {
        Some(&self.all[self.find_index(namespace, name)?])
    }

    pub fn iter(&self) -> impl Iterator<Item = &PodRecord> {
        self.all.iter()
    }

    pub fn iter_workload<'a>(
        &'a self,
        workload: &WorkloadRef,
    ) -> impl Iterator<Item = &'a PodRecord> {
        let hash = self.hash_workload(workload);
        let candidates = self
            .by_workload
            .range((hash, 0)..=(hash, u32::MAX))
            .map(|(_, index)| &self.all[*index as usize]);
        candidates.filter(|pod| {
            pod.workload()
                .is_some_and(|pod_workload| workload.owns(pod_workload))
        })
    }

    pub fn has_selection_key(&self, key: &str) -> bool {
        self.pod_count_by_selection_key.contains_key(key)
    }

    /// Inserts `pod`. The index must not contain a pod with the same namespace and name.
    pub fn insert(&mut self, pod: PodRecord) {
        for key in pod.selection_label_keys().iter().filter(|_| !pod.finished) {
            *self
                .pod_count_by_selection_key
                .entry(key.clone())
                .or_default() += 1;
        }
        super::reserve_one(&mut self.all);
        self.all.push(pod);
        self.add_to_indexes(self.all.len() - 1);
    }

    pub fn remove(&mut self, namespace: &str, name: &str) -> Option<PodRecord> {
        let index = self.find_index(namespace, name)?;
        let last = self.all.len() - 1;
        self.remove_from_indexes(index);
        self.remove_from_indexes(last);
        let pod = self.all.swap_remove(index);
        if index != last {
            self.add_to_indexes(index);
        }
        for key in pod.selection_label_keys().iter().filter(|_| !pod.finished) {
            match self.pod_count_by_selection_key.get_mut(key) {
                Some(pod_count) if *pod_count > 1 => *pod_count -= 1,
                _ => drop(self.pod_count_by_selection_key.remove(key)),
            }
        }
        Some(pod)
    }

    fn find_index(&self, namespace: &str, name: &str) -> Option<usize> {
        let has_key = |index: &u32| pod_key(&self.all[*index as usize]) == (namespace, name);
        self.by_name
            .find(self.hasher.hash_one((namespace, name)), has_key)
            .map(|index| *index as usize)
    }

    fn hash_workload(&self, workload: &WorkloadRef) -> u32 {
        self.hasher.hash_one(workload.to_index_key()) as u32
    }

    fn add_to_indexes(&mut self, index: usize) {
        let hash_at = |index: &u32| self.hasher.hash_one(pod_key(&self.all[*index as usize]));
        self.by_name
            .insert_unique(hash_at(&(index as u32)), index as u32, hash_at);
        self.by_workload.extend(
            self.all[index]
                .workload()
                .map(|workload| (self.hash_workload(workload), index as u32)),
        );
    }

    fn remove_from_indexes(&mut self, index: usize) {
        let pod = &self.all[index];
        if let Ok(entry) = self
            .by_name
            .find_entry(self.hasher.hash_one(pod_key(pod)), |stored| {
                *stored as usize == index
            })
        {
            entry.remove();
        }
        if let Some(workload) = pod.workload() {
            self.by_workload
                .remove(&(self.hash_workload(workload), index as u32));
        }
    }
}

fn pod_key(pod: &PodRecord) -> (&str, &str) {
    (pod.namespace(), pod.name())
}
