//! A summary of the labels in a region bucket, which lets a label selector skip most nodes without
//! reading them.

use std::{hash::BuildHasher, sync::Arc};

use foldhash::fast::FixedState;

use crate::{LabelSelector, LabelSet, records::Label};

/// Not summarized: the value is unique to each node, so its summary would be as large as the
/// bucket.
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// Counts the nodes that have each distinct label, and assigns a bit to up to 64 labels.
#[derive(Debug, Default)]
pub(crate) struct LabelSummary {
    /// Sorted by `key_hash`, then by label, so that a binary search rarely dereferences a label.
    labels: Vec<LabelCount>,
    node_count: usize,
    bits_in_use: u64,
}

#[derive(Debug)]
struct LabelCount {
    key_hash: u64,
    label: Arc<Label>,
    node_count: usize,
    /// Set in the label bits of each node that has the label. Zero if all 64 bits were in use when
    /// the label was first inserted.
    bit: u64,
}

/// A prefilter on a node's label bits. It has false positives but no false negatives.
#[derive(Clone, Copy, Default)]
pub(crate) struct LabelMask {
    all_of: u64,
    none_of: u64,
}

impl LabelMask {
    pub fn may_match(self, label_bits: u64) -> bool {
        label_bits & self.all_of == self.all_of && label_bits & self.none_of == 0
    }
}

impl LabelSummary {
    /// Iterates over the values of the label `key` in the bucket, including `None` if some node
    /// lacks the label. Returns `None` if `key` is not summarized.
    pub fn values<'a>(
        &'a self,
        key: &str,
    ) -> Option<impl Iterator<Item = Option<&'a str>> + use<'a>> {
        let (entries, has_unlabeled_node) = self.find_key(key)?;
        Some(
            entries
                .iter()
                .map(|entry| Some(entry.label.value.as_str()))
                .chain(has_unlabeled_node.then_some(None)),
        )
    }

    /// Builds a mask that passes every node that matches `selector`.
    pub fn build_mask(&self, selector: &LabelSelector) -> LabelMask {
        let requirements = selector.0.iter();
        requirements.fold(LabelMask::default(), |mask, requirement| {
            self.narrow_mask(mask, &requirement.key, |value| requirement.matches(value))
        })
    }

    /// Returns `mask`, narrowed to reject nodes whose value for `key` fails `predicate`.
    pub fn narrow_mask(
        &self,
        mut mask: LabelMask,
        key: &str,
        predicate: impl Fn(Option<&str>) -> bool,
    ) -> LabelMask {
        let Some((entries, _)) = self.find_key(key) else {
            return mask;
        };
        let mut matching_count = 0;
        let mut matching_bit = 0;
        for entry in entries {
            if predicate(Some(&entry.label.value)) {
                matching_count += 1;
                matching_bit = entry.bit;
            } else {
                mask.none_of |= entry.bit;
            }
        }
        if matching_count == 1 && !predicate(None) {
            mask.all_of |= matching_bit;
        }
        mask
    }

    /// Adds a node's labels to the summary, and returns the node's label bits.
    pub(super) fn insert(&mut self, labels: &LabelSet) -> u64 {
        self.node_count += 1;
        let mut label_bits = 0;
        for label in labels.0.iter().filter(|label| label.key != HOSTNAME_LABEL) {
            let index = self.search_label(label).unwrap_or_else(|index| {
                let bit = !self.bits_in_use & self.bits_in_use.wrapping_add(1);
                self.bits_in_use |= bit;
                self.labels.insert(
                    index,
                    LabelCount {
                        key_hash: hash_key(&label.key),
                        label: label.clone(),
                        node_count: 0,
                        bit,
                    },
                );
                index
            });
            self.labels[index].node_count += 1;
            label_bits |= self.labels[index].bit;
        }
        label_bits
    }

    pub(super) fn remove(&mut self, labels: &LabelSet) {
        self.node_count -= 1;
        for label in &labels.0 {
            let Ok(index) = self.search_label(label) else {
                continue;
            };
            self.labels[index].node_count -= 1;
            if self.labels[index].node_count == 0 {
                self.bits_in_use &= !self.labels.remove(index).bit;
            }
        }
    }

    /// Returns the entries for `key` and whether some node lacks the key, or `None` if `key` is not
    /// summarized.
    fn find_key(&self, key: &str) -> Option<(&[LabelCount], bool)> {
        if key == HOSTNAME_LABEL {
            return None;
        }
        let key_hash = hash_key(key);
        let precedes_key = |entry: &LabelCount| {
            entry.key_hash < key_hash || (entry.key_hash == key_hash && *entry.label.key < *key)
        };
        let rest = &self.labels[self.labels.partition_point(precedes_key)..];
        let entries = &rest[..rest
            .iter()
            .take_while(|entry| entry.key_hash == key_hash && entry.label.key == key)
            .count()];
        Some((
            entries,
            entries.iter().map(|entry| entry.node_count).sum::<usize>() < self.node_count,
        ))
    }

    fn search_label(&self, label: &Label) -> Result<usize, usize> {
        let key_hash = hash_key(&label.key);
        self.labels
            .binary_search_by(|entry| (entry.key_hash, &*entry.label).cmp(&(key_hash, label)))
    }
}

fn hash_key(key: &str) -> u64 {
    FixedState::default().hash_one(key)
}
