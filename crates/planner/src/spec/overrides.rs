//! `spec.overrides`: patches that apply to the manifests of the members that they select.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hasher},
};

use json_patch::PatchOperation;
use landfall_api::deployment::{self as api, OverrideTarget};
use serde_json::Value;

use super::{
    cluster_selector::ClusterSelector,
    content::ContentOrigin,
    limits::OverrideBudget,
    member_metadata::MemberMetadata,
    placeholders::{expand_placeholders, validate_placeholders},
};
use crate::{
    manifest::ensure_object_at,
    problem::{Problem, ProblemReason, build_invalid_spec_problem},
};

/// With this limit and `MAX_MOVE_OPERATIONS`, no patch can nest a manifest deeply enough to
/// overflow the stack.
const MAX_PATH_DEPTH: usize = 24;
const MAX_MOVE_OPERATIONS: usize = 16;
/// The memory that is charged for each patch and each operation, so that the budget also limits the
/// number of those that add nothing.
const OPERATION_BYTES: usize = 128;
/// One entry of the index with which a merge patch finds a list's items by name.
const NAME_INDEX_ENTRY_BYTES: usize = 64;
/// The length of the longest valid object name.
const MAX_HASHED_NAME_BYTES: usize = 253;

/// An override with a validated selector and patch.
#[derive(Debug)]
pub struct CompiledOverride {
    clusters: ClusterSelector,
    target: OverrideTarget,
    patch: OverridePatch,
}

#[derive(Debug)]
enum OverridePatch {
    Json(Vec<PatchOperation>),
    Merge(Value),
}

/// Validates `overrides` against `manifests`, by the rules that apply to `origin`.
pub fn compile_overrides(
    overrides: &[api::Override],
    manifests: &[Value],
    origin: ContentOrigin,
) -> Result<Vec<CompiledOverride>, Problem> {
    let compile_clusters = if origin == ContentOrigin::Saved {
        ClusterSelector::compile_saved
    } else {
        ClusterSelector::compile
    };
    if overrides.is_empty() {
        return Ok(Vec::new());
    }
    let manifest_keys: Vec<_> = manifests.iter().map(TargetKey::from_manifest).collect();
    let mut move_count = 0;
    let compile_override = |(index, spec_override): (usize, &api::Override)| {
        let format_field = |name: &str| format!("overrides[{index}].{name}");
        let target = spec_override.target.clone().unwrap_or_default();
        let target_key = TargetKey::from_target(&target);
        if !manifests
            .iter()
            .zip(&manifest_keys)
            .any(|(manifest, manifest_key)| {
                target_key.may_match(manifest_key) && matches_target(&target, manifest)
            })
        {
            return Err(build_invalid_spec_problem(
                format_field("target"),
                "matches none of the manifests; check its kind and name",
            ));
        }
        let change =
            match (&spec_override.patch, &spec_override.merge_patch) {
                (Some(patch), None) => {
                    let operations = patch
                        .iter()
                        .map(|operation| parse_operation(&operation.0, &mut move_count));
                    OverridePatch::Json(operations.collect::<Result<_, _>>().map_err(|cause| {
                        build_invalid_spec_problem(format_field("patch"), cause)
                    })?)
                }
                (None, Some(merge)) => {
                    validate_placeholders(&merge.0).map_err(|cause| {
                        build_invalid_spec_problem(format_field("mergePatch"), cause)
                    })?;
                    OverridePatch::Merge(merge.0.clone())
                }
                _ => {
                    return Err(build_invalid_spec_problem(
                        format_field("patch"),
                        "set exactly one of patch and mergePatch",
                    ));
                }
            };
        Ok(CompiledOverride {
            clusters: compile_clusters(spec_override.clusters.as_ref(), &format_field("clusters"))?,
            target,
            patch: change,
        })
    };
    overrides.iter().enumerate().map(compile_override).collect()
}

/// Parses one JSON Patch operation. `move_count` counts the `move` and `copy` operations of all
/// overrides.
fn parse_operation(json: &Value, move_count: &mut usize) -> Result<PatchOperation, String> {
    validate_placeholders(&json["value"])?;
    let operation: PatchOperation =
        serde_json::from_value(json.clone()).map_err(|error| error.to_string())?;
    *move_count += usize::from(matches!(
        operation,
        PatchOperation::Move(_) | PatchOperation::Copy(_)
    ));
    if *move_count > MAX_MOVE_OPERATIONS {
        return Err(format!(
            "at most {MAX_MOVE_OPERATIONS} move and copy operations are allowed in all"
        ));
    }
    if operation.path().count() > MAX_PATH_DEPTH {
        return Err(format!(
            "a path may be at most {MAX_PATH_DEPTH} levels deep"
        ));
    }
    Ok(operation)
}

/// The hashes of a kind and a name. Each override is matched against each manifest, and comparing
/// these avoids reading the manifests that do not match.
struct TargetKey {
    kind: Option<u64>,
    name: Option<u64>,
}

impl TargetKey {
    fn from_target(target: &OverrideTarget) -> Self {
        Self::new(target.kind.as_deref(), target.name.as_deref())
    }

    fn from_manifest(manifest: &Value) -> Self {
        let kind = manifest["kind"].as_str().unwrap_or_default();
        Self::new(Some(kind), manifest["metadata"]["name"].as_str())
    }

    fn new(kind: Option<&str>, name: Option<&str>) -> Self {
        let hash_ignoring_case = |text: &str| {
            let mut hasher = DefaultHasher::new();
            for byte in text.bytes().take(MAX_HASHED_NAME_BYTES) {
                hasher.write_u8(byte.to_ascii_lowercase());
            }
            hasher.finish()
        };
        Self {
            kind: kind.map(hash_ignoring_case),
            name: name.map(hash_ignoring_case),
        }
    }

    /// Returns `false` only if this target does not match the manifest with `manifest_key`.
    fn may_match(&self, manifest_key: &Self) -> bool {
        (self.name.is_none() || self.name == manifest_key.name)
            && (self.kind.is_none() || self.kind == manifest_key.kind)
    }
}

fn matches_target(target: &OverrideTarget, manifest: &Value) -> bool {
    let kind = manifest["kind"].as_str().unwrap_or_default();
    target
        .kind
        .as_ref()
        .is_none_or(|target_kind| target_kind.eq_ignore_ascii_case(kind))
        && target
            .name
            .as_ref()
            .is_none_or(|name| manifest["metadata"]["name"] == *name)
}

/// Applies the `overrides` that select `member` to `manifests`, in order.
pub fn apply_overrides(
    overrides: &[CompiledOverride],
    member: &MemberMetadata,
    manifests: &mut [Value],
) -> Result<(), Problem> {
    let budget = &mut OverrideBudget::default();
    let mut manifest_keys = Vec::new();
    for (index, compiled) in overrides
        .iter()
        .enumerate()
        .filter(|(_, compiled)| compiled.clusters.matches(&member.labels))
    {
        if manifest_keys.is_empty() {
            manifest_keys.extend(manifests.iter().map(TargetKey::from_manifest));
        }
        let target_key = TargetKey::from_target(&compiled.target);
        for (manifest, manifest_key) in manifests.iter_mut().zip(&mut manifest_keys) {
            if !target_key.may_match(manifest_key) || !matches_target(&compiled.target, manifest) {
                continue;
            }
            apply_patch(manifest, &compiled.patch, member, budget).map_err(|problem| {
                problem
                    .reason
                    .with_message(format_args!("spec.overrides[{index}]: {problem}"))
            })?;
            // The patch may have renamed the manifest.
            *manifest_key = TargetKey::from_manifest(manifest);
        }
    }
    Ok(())
}

fn apply_patch(
    manifest: &mut Value,
    patch: &OverridePatch,
    member: &MemberMetadata,
    budget: &mut OverrideBudget,
) -> Result<(), Problem> {
    budget.charge_memory(OPERATION_BYTES)?;
    match patch {
        OverridePatch::Json(operations) => operations
            .iter()
            .try_for_each(|operation| apply_json_patch(manifest, operation, member, budget)),
        OverridePatch::Merge(merge_patch) => {
            let mut merge_patch = merge_patch.clone();
            expand_within_budget(&mut merge_patch, member, budget)?;
            apply_merge_patch(manifest, merge_patch, "", budget)
        }
    }
}

fn expand_within_budget(
    value: &mut Value,
    member: &MemberMetadata,
    budget: &mut OverrideBudget,
) -> Result<(), Problem> {
    budget.charge_value(value)?;
    expand_placeholders(value, member, budget)
}

/// Charges for shifting the items of the list that contains `path`, if there is such a list.
fn charge_list_shift(
    manifest: &Value,
    path: &str,
    budget: &mut OverrideBudget,
) -> Result<(), Problem> {
    let list = path
        .rsplit_once('/')
        .and_then(|(parent, _)| manifest.pointer(parent)?.as_array());
    budget.charge_memory(list.map_or(0, Vec::len))
}

fn apply_json_patch(
    manifest: &mut Value,
    operation: &PatchOperation,
    member: &MemberMetadata,
    budget: &mut OverrideBudget,
) -> Result<(), Problem> {
    let mut operation = operation.clone();
    budget.charge_memory(OPERATION_BYTES)?;
    budget.charge_text(operation.path().as_str().len())?;
    if matches!(
        operation,
        PatchOperation::Add(_) | PatchOperation::Remove(_)
    ) {
        charge_list_shift(manifest, operation.path().as_str(), budget)?;
    }
    match &mut operation {
        PatchOperation::Add(add) => {
            expand_within_budget(&mut add.value, member, budget)?;
            // Create a missing `labels` or `annotations` map, so that adding an entry works on any
            // manifest.
            let parent = add.path.parent().map_or("", |parent| parent.as_str());
            if let Some((metadata, section @ ("labels" | "annotations"))) = parent.rsplit_once('/')
                && metadata.ends_with("/metadata")
                && let Some(metadata) = manifest.pointer_mut(metadata)
            {
                ensure_object_at(metadata, &[section]);
            }
        }
        PatchOperation::Replace(replace) => {
            expand_within_budget(&mut replace.value, member, budget)?
        }
        PatchOperation::Test(test) => expand_within_budget(&mut test.value, member, budget)?,
        PatchOperation::Copy(copy) => {
            budget.charge_value(manifest.pointer(copy.from.as_str()).unwrap_or(&Value::Null))?
        }
        PatchOperation::Move(_) | PatchOperation::Remove(_) => {}
    }
    json_patch::patch_unsafe(manifest, std::slice::from_ref(&operation)).map_err(|error| {
        let kind = manifest["kind"].as_str().unwrap_or("");
        let name = manifest["metadata"]["name"].as_str().unwrap_or("");
        ProblemReason::HookFailed.with_message(format_args!(
            "{} of {kind}/{name}: {}; fix the patch or its target",
            error.path, error.kind
        ))
    })
}

/// Applies `merge_patch` to `target` as in RFC 7386, except that containers and environment
/// variables are merged by name. `key` is the field name of `target`.
fn apply_merge_patch(
    target: &mut Value,
    merge_patch: Value,
    key: &str,
    budget: &mut OverrideBudget,
) -> Result<(), Problem> {
    match (target, merge_patch) {
        (target, Value::Object(merge_patch)) => {
            let fields = ensure_object_at(target, &[]);
            for (key, change) in merge_patch {
                if change.is_null() {
                    fields.remove(&key);
                } else {
                    apply_merge_patch(
                        fields.entry(&key).or_insert(Value::Null),
                        change,
                        &key,
                        budget,
                    )?;
                }
            }
        }
        (Value::Array(items), Value::Array(merge_patch))
            if matches!(key, "containers" | "initContainers" | "env") =>
        {
            let estimate_entry_size =
                |item: &Value| NAME_INDEX_ENTRY_BYTES + item["name"].as_str().map_or(0, str::len);
            budget.charge_memory(items.iter().map(estimate_entry_size).sum())?;
            let get_name = |item: &Value| item["name"].as_str().map(str::to_owned);
            let index_by_name: HashMap<_, _> = items.iter().map(get_name).zip(0..).collect();
            for change in merge_patch {
                match index_by_name.get(&get_name(&change)) {
                    Some(&index) => apply_merge_patch(&mut items[index], change, "", budget)?,
                    None => items.push(change),
                }
            }
        }
        (target, change) => *target = change,
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn apply_to_deployment(overrides: Value) -> Result<Value, Problem> {
        let containers = json!([
            {"name": "app", "image": "a", "env": [{"name": "A", "value": "1"}]},
            {"name": "side"},
        ]);
        let spec = json!({"containers": containers});
        let mut manifests =
            [json!({"kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})];
        let overrides = compile_overrides(
            &serde_json::from_value::<Vec<_>>(overrides).unwrap(),
            &manifests,
            ContentOrigin::Spec,
        )?;
        apply_overrides(
            &overrides,
            &MemberMetadata {
                name: "paris".into(),
                ..Default::default()
            },
            &mut manifests,
        )?;
        Ok(manifests[0].take())
    }

    #[test]
    fn containers_and_env_merge_by_name() {
        let container = json!({"name": "app", "env": [{"name": "B", "value": "${member.name}"}]});
        let change = json!({"spec": {"containers": [container]}});
        let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "paris"}]);
        assert_eq!(
            apply_to_deployment(json!([{"mergePatch": change}])).unwrap()["spec"]["containers"],
            json!([{"name": "app", "image": "a", "env": env}, {"name": "side"}])
        );
    }

    #[test]
    fn patch_adds_label_to_manifest_without_labels() {
        let patch =
            json!([{"op": "add", "path": "/metadata/labels/store", "value": "${member.name}"}]);
        assert_eq!(
            apply_to_deployment(json!([{"patch": patch}])).unwrap()["metadata"]["labels"],
            json!({"store": "paris"})
        );
    }

    #[test]
    fn target_without_matching_manifest_is_invalid() {
        let problem = apply_to_deployment(json!([{"target": {"name": "wbe"}, "mergePatch": {}}]))
            .unwrap_err();
        assert!(
            problem.message.starts_with("spec.overrides[0].target"),
            "{problem}"
        );
    }

    #[test]
    fn later_override_targets_renamed_manifest_by_its_new_name() {
        let rename = |name: &str| json!({"metadata": {"name": name}});
        let overrides = json!([
            {"mergePatch": rename("api")},
            {"target": {"name": "web"}, "mergePatch": rename("unexpected")},
            {"mergePatch": rename("web")},
            {"target": {"kind": "deployment", "name": "web"}, "mergePatch": rename("final")},
        ]);
        assert_eq!(
            apply_to_deployment(overrides).unwrap()["metadata"]["name"],
            "final"
        );
    }

    #[test]
    fn copies_of_nested_maps_exceed_memory_budget() {
        let nested = (0..50).fold(json!(0), |inner, _| json!({"": inner}));
        let mut patch = vec![json!({"op": "add", "path": "/x", "value": nested})];
        patch.extend(
            (0..13).map(|index| json!({"op": "copy", "from": "/x", "path": format!("/x/{index}")})),
        );
        let problem = apply_to_deployment(json!([{"patch": patch}])).unwrap_err();
        assert_eq!(problem.reason, ProblemReason::InvalidSpec);
        assert!(problem.message.contains("32 MiB of memory"), "{problem}");
    }

    #[test]
    fn exponential_patch_exceeds_size_budget() {
        let mut patch = vec![json!({"op": "add", "path": "/spec/big", "value": "x".repeat(4096)})];
        patch.extend(
            (0..16).map(
                |index| json!({"op": "copy", "from": "/spec", "path": format!("/spec/{index}")}),
            ),
        );
        assert!(
            apply_to_deployment(json!([{"patch": patch}]))
                .unwrap_err()
                .message
                .contains("4 MiB")
        );
    }
}
