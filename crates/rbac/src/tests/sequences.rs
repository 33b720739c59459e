//! Property test: after any sequence of spec edits and drift, the member converges to exactly the
//! desired grant.

use proptest::{prelude::*, sample::subsequence, test_runner::RngSeed};

use super::*;

#[derive(Clone, Debug)]
struct BindingEdit {
    subjects: Vec<&'static str>,
    /// `None` is cluster-wide.
    namespaces: Option<Vec<&'static str>>,
    uses_cluster_role: bool,
    is_selected: bool,
    is_expired: bool,
    /// The index of the cached object that drifts before the edit, and whether the object is
    /// deleted (otherwise it is modified).
    drift: (usize, bool),
}

prop_compose! {
    fn arbitrary_edit()(
        subjects in subsequence(vec!["ann", "bob"], 0..=2),
        namespaces in proptest::option::of(subsequence(vec!["bank", "missing", "shop"], 0..=3)),
        uses_cluster_role: bool,
        is_selected in proptest::bool::weighted(0.8),
        is_expired in proptest::bool::weighted(0.2),
        drift in (0..6usize, any::<bool>()),
    ) -> BindingEdit {
        BindingEdit { subjects, namespaces, uses_cluster_role, is_selected, is_expired, drift }
    }
}

impl BindingEdit {
    fn to_parsed_binding(&self, generation: usize) -> ParsedBinding {
        let subjects: Vec<_> = self
            .subjects
            .iter()
            .map(|name| json!({"kind": "User", "name": name}))
            .collect();
        let clusters = if self.is_selected {
            json!({})
        } else {
            json!({"matchLabels": {"unmatched": "true"}})
        };
        let patch = json!({"metadata": {"generation": generation}, "spec": {
            "roleRef": {"kind": if self.uses_cluster_role { "ClusterRole" } else { "FleetRole" }},
            "subjects": subjects,
            "namespaces": self.namespaces,
            "clusterWide": self.namespaces.is_none(),
            "clusters": clusters,
            "expiresAt": timestamp_at(if self.is_expired { 0 } else { 60 }),
        }});
        ParsedBinding::new(
            Arc::new(build_binding(patch)),
            if self.uses_cluster_role {
                ResolvedRole::MemberClusterRole
            } else {
                build_reader_role()
            },
        )
    }

    fn list_expected_grants(&self) -> Vec<String> {
        let namespaces = self.namespaces.clone().unwrap_or(vec!["*"]).into_iter();
        let namespaces = namespaces
            .filter(|namespace| *namespace != "missing" && self.is_selected && !self.is_expired);
        namespaces
            .flat_map(|namespace| {
                self.subjects
                    .iter()
                    .map(move |name| format!("{name}@{namespace}"))
            })
            .collect()
    }

    fn inject_drift(&self, member: &mut FakeMember) {
        let objects = &mut member.cache.objects;
        match (objects.keys().nth(self.drift.0).cloned(), self.drift.1) {
            (Some(key), true) => drop(objects.remove(&key)),
            (Some(key), false) => {
                let content = &mut objects.get_mut(&key).unwrap().content;
                content.subjects.push(Default::default());
                content.rules.push(Default::default());
            }
            (None, _) => {}
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn member_converges_and_then_needs_no_writes(
        edits in proptest::collection::vec(arbitrary_edit(), 1..6),
    ) {
        let mut member = FakeMember::new();
        for (index, edit) in edits.iter().enumerate() {
            edit.inject_drift(&mut member);
            let binding = edit.to_parsed_binding(index + 1);
            member.reconcile_binding(Some(&binding));
            prop_assert_eq!(member.list_grants(), edit.list_expected_grants());
            for (key, cached) in member.cache.list_bindings("oncall") {
                let role_key = member.cache.get_role_key(key, cached);
                let rule_count = role_key.map(|key| member.cache.objects[&key].content.rules.len());
                prop_assert_eq!(rule_count, (!edit.uses_cluster_role).then_some(1));
            }
            member.writes.clear();
            member.reconcile_binding(Some(&binding));
            prop_assert_eq!(&member.writes, &[]);
        }
    }
}
