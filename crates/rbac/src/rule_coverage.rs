//! Checks that a set of RBAC rules covers another rule, with the semantics of the API server's
//! escalation check.

use k8s_openapi::api::rbac::v1::PolicyRule;

/// A rule is checked one permission at a time, so the number of permissions is bounded.
const MAX_PERMISSIONS: usize = 10_000;

/// Returns an error that names the first permission of `requested` that no rule in `granted`
/// allows.
pub fn check_rule_covered(granted: &[PolicyRule], requested: &PolicyRule) -> Result<(), String> {
    if !as_slice(&requested.non_resource_urls).is_empty() {
        return Err("nonResourceURLs have no meaning in a Role".into());
    }
    let groups = as_slice(&requested.api_groups);
    let resources = as_slice(&requested.resources);
    let names: Vec<Option<&str>> = match as_slice(&requested.resource_names) {
        [] => vec![None],
        names => names.iter().map(|name| Some(name.as_str())).collect(),
    };
    let sizes = [
        groups.len(),
        resources.len(),
        requested.verbs.len(),
        names.len(),
    ];
    if sizes.contains(&0) {
        return Err("a rule needs apiGroups, resources and verbs".into());
    }
    if sizes.into_iter().fold(1, usize::saturating_mul) > MAX_PERMISSIONS {
        return Err(format!(
            "a rule expands to more than {MAX_PERMISSIONS} permissions; split the rule"
        ));
    }
    for group in groups {
        for resource in resources {
            for verb in &requested.verbs {
                let is_allowed = |name: &Option<&str>| {
                    granted
                        .iter()
                        .any(|rule| rule_allows(rule, group, resource, verb, *name))
                };
                if !names.iter().all(is_allowed) {
                    return Err(format!(
                        "{verb:?} on {resource:?} in API group {group:?} is not among its rules"
                    ));
                }
            }
        }
    }
    Ok(())
}

/// Returns `requested` without the verbs that `granted` does not fully cover.
pub fn intersect_rules(granted: &[PolicyRule], requested: &[PolicyRule]) -> Vec<PolicyRule> {
    let narrow_rule = |rule: &PolicyRule| {
        let mut narrowed = rule.clone();
        if !granted.contains(rule) {
            narrowed.verbs.retain(|verb| {
                let single_verb_rule = PolicyRule {
                    verbs: vec![verb.clone()],
                    ..rule.clone()
                };
                check_rule_covered(granted, &single_verb_rule).is_ok()
            });
        }
        (!narrowed.verbs.is_empty()).then_some(narrowed)
    };
    requested.iter().filter_map(narrow_rule).collect()
}

fn rule_allows(
    rule: &PolicyRule,
    group: &str,
    resource: &str,
    verb: &str,
    name: Option<&str>,
) -> bool {
    let matches_value = |values: &[String], requested: &str| {
        values
            .iter()
            .any(|value| value == "*" || value == requested)
    };
    let resources = as_slice(&rule.resources);
    let matches_wildcard_parent = |(_, subresource): (&str, &str)| {
        resources
            .iter()
            .any(|granted| granted.strip_prefix("*/") == Some(subresource))
    };
    let names = as_slice(&rule.resource_names);
    matches_value(&rule.verbs, verb)
        && matches_value(as_slice(&rule.api_groups), group)
        && (matches_value(resources, resource)
            || resource
                .split_once('/')
                .is_some_and(matches_wildcard_parent))
        && (names.is_empty()
            || name.is_some_and(|name| names.iter().any(|granted| granted == name)))
}

fn as_slice(values: &Option<Vec<String>>) -> &[String] {
    values.as_deref().unwrap_or_default()
}
