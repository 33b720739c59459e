//! The SelectiveDeployment that the simulated user edits.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::cluster::WORKLOAD;

/// The countries that nodes are in.
pub const COUNTRIES: [&str; 3] = ["FR", "DE", "ES"];
/// A value of `landfall.dev/country` that names no country, so the node's location is invalid.
pub const INVALID_COUNTRY: &str = "Frnace";
/// The soak of the canary stage.
pub const SOAK: Duration = Duration::from_mins(10);
/// The ConfigMap that the pods depend on.
pub const DEPENDENCY: &str = "settings";
/// The Deployment's annotation that repeats `countries`, so that the checker can tell which
/// selection a member's revision has.
pub const COUNTRIES_ANNOTATION: &str = "countries";

/// The fields of the spec that sequences vary.
#[derive(Clone, Debug)]
pub struct UserSpec {
    pub image: String,
    /// Empty selects every node.
    pub countries: Vec<&'static str>,
    pub excluded_country: Option<&'static str>,
    pub count: Option<u32>,
    /// The value of the member label `env` that `clusters` selects.
    pub environment: &'static str,
    pub replica_mode: &'static str,
    pub strategy: &'static str,
    pub on_failure: &'static str,
    pub has_canary_stage: bool,
    pub has_volume: bool,
    /// Whether an override takes the image's registry from the member's annotation `mirror`.
    pub uses_mirror: bool,
    pub management_state: &'static str,
    /// Adds a label selector that Landfall rejects.
    pub is_invalid: bool,
}

/// Picks a non-empty set of countries.
pub fn pick_countries(rng: &mut Rng) -> Vec<&'static str> {
    let count = rng.usize(1..=COUNTRIES.len());
    rng.choose_multiple(COUNTRIES, count)
}

impl UserSpec {
    /// Generates a valid spec.
    pub fn generate(rng: &mut Rng) -> Self {
        Self {
            image: "web:0".to_owned(),
            countries: if rng.u8(..4) == 0 {
                Vec::new()
            } else {
                pick_countries(rng)
            },
            excluded_country: None,
            count: (rng.u8(..3) == 0).then(|| rng.u32(1..4)),
            environment: "prod",
            replica_mode: rng.choice(["PerCluster", "PerNode"]).unwrap(),
            strategy: rng.choice(["RollingUpdate", "Recreate"]).unwrap(),
            on_failure: rng.choice(["Pause", "Rollback"]).unwrap(),
            has_canary_stage: rng.bool(),
            has_volume: rng.u8(..4) == 0,
            uses_mirror: rng.u8(..3) == 0,
            management_state: "Managed",
            is_invalid: false,
        }
    }

    /// Whether Landfall is expected to act on this spec.
    pub fn is_active(&self) -> bool {
        self.management_state == "Managed" && !self.is_invalid
    }

    /// Whether `selectors` matches a node in `country`, regardless of `exclude`.
    pub fn matches_country(&self, country: &str) -> bool {
        self.countries.is_empty() || self.countries.contains(&country)
    }

    /// Whether a node in `country` is selected and not excluded.
    pub fn allows_country(&self, country: &str) -> bool {
        let is_verifiable = country != INVALID_COUNTRY || self.excluded_country.is_none();
        is_verifiable && self.matches_country(country) && self.excluded_country != Some(country)
    }

    /// Returns the image of a member whose annotation is `mirror`.
    pub fn resolve_image(&self, mirror: &str) -> String {
        if self.uses_mirror {
            format!("{mirror}/{}", self.image)
        } else {
            self.image.clone()
        }
    }

    fn build_deployment(&self) -> Value {
        let labels = json!({"app": WORKLOAD});
        let container = json!({
            "name": WORKLOAD,
            "image": self.image,
            "volumeMounts": [{"name": DEPENDENCY, "mountPath": "/etc/web"}],
        });
        let mut volumes = vec![json!({"name": DEPENDENCY, "configMap": {"name": DEPENDENCY}})];
        if self.has_volume {
            volumes.push(json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}}));
        }
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {
                "name": WORKLOAD,
                "annotations": {COUNTRIES_ANNOTATION: self.countries.join(",")},
            },
            "spec": {
                "replicas": 1,
                "minReadySeconds": 1,
                "strategy": {"type": self.strategy},
                "selector": {"matchLabels": labels},
                "template": {
                    "metadata": {"labels": labels},
                    "spec": {"containers": [container], "volumes": volumes},
                },
            },
        })
    }

    /// Builds the `spec` of the SelectiveDeployment.
    pub fn to_json(&self) -> Value {
        let mut spec = json!({
            "clusters": {"matchLabels": {"env": self.environment}},
            "manifests": [self.build_deployment()],
            "replicas": self.replica_mode,
            "managementState": self.management_state,
            "rollout": {"maxConcurrent": 1, "onFailure": self.on_failure},
        });
        let mut selector = json!({});
        if !self.countries.is_empty() {
            selector["countries"] = json!(self.countries);
        }
        if let Some(count) = self.count {
            selector["count"] = count.into();
        }
        if selector != json!({}) {
            spec["selectors"] = json!([selector]);
        }
        if let Some(country) = self.excluded_country {
            spec["exclude"] = json!([{"countries": [country]}]);
        }
        if self.has_canary_stage {
            spec["rollout"]["stages"] = json!([{
                "clusters": {"matchLabels": {"ring": "canary"}},
                "soak": format!("{}s", SOAK.as_secs()),
            }]);
        }
        if self.uses_mirror {
            let image = self.resolve_image("${member.annotations.mirror}");
            spec["overrides"] = json!([{"patch": [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image}]}]);
        }
        if self.is_invalid {
            spec["clusters"]["matchExpressions"] = json!([{"key": "env", "operator": "In"}]);
        }
        spec
    }
}
