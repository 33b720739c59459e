//! The SelectiveDeployment `web` in its own namespace, so that tests can share a fleet.

use jiff::{SignedDuration, Timestamp};
use landfall_lab::*;

use crate::support::assertions::find_placement;

/// The image of revision 1.
pub const FIRST_IMAGE: &str = "nginx:1.27";
/// A valid replacement for [`FIRST_IMAGE`].
pub const SECOND_IMAGE: &str = "nginx:1.28";
/// An image that the lab's kubelet never starts, so the old pods stay ready.
pub const BROKEN_IMAGE: &str = "nginx:broken";

/// Starts and registers `members`, each with a node in Paris and in London and the label
/// `ring={name}`.
pub async fn start_rollout_fleet(members: &[&str]) -> Fleet {
    let fleet = Fleet::builder(members).with_controllers().start().await;
    for member in members {
        fleet[*member].add_nodes(&["Paris", "London"]).await;
        fleet.register_member(member, &[("ring", member)]).await;
    }
    fleet
}

/// Builds a rollout that updates the canary, waits for `soak`, and then updates one member at a
/// time.
pub fn build_staged_rollout(soak: &str) -> Value {
    json!({
        "stages": [{"clusters": {"matchLabels": {"ring": "canary"}}, "soak": soak}],
        "maxConcurrent": 1,
    })
}

/// A handle to the SelectiveDeployment `key`, which is `{namespace}/web`.
pub struct TestApp<'a> {
    pub fleet: &'a Fleet,
    pub namespace: &'a str,
    pub key: String,
}

impl<'a> TestApp<'a> {
    /// Deploys one pod of [`FIRST_IMAGE`] per node and waits for `Ready=True`. The pods read the
    /// hub's ConfigMap `settings` and Secret `token`, and become available after two seconds.
    pub async fn deploy(fleet: &'a Fleet, namespace: &'a str, rollout: Value) -> Self {
        let app = Self {
            fleet,
            namespace,
            key: format!("{namespace}/web"),
        };
        fleet.hub.ensure_namespace(namespace).await;
        app.set_settings("first").await;
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "token"},
            "stringData": {"t": "hunter2"},
        });
        fleet.hub.apply_in_namespace(namespace, secret).await;
        let mut web = build_deployment("web", 1);
        web["spec"]["minReadySeconds"] = 2.into();
        web["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
            json!([{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "token"}}]);
        let spec = json!({
            "manifests": [web], "selectors": [{"continents": ["Europe"]}], "replicas": "PerNode",
            "restartOnChange": true, "rollout": rollout,
        });
        fleet
            .hub
            .apply(build_selective_deployment(&app.key, spec))
            .await;
        fleet.wait_for_condition(&app.key, "Ready=True").await;
        app
    }

    /// Merges `spec` into the spec, and returns the updated object.
    pub async fn patch_spec(&self, spec: Value) -> Value {
        self.fleet
            .hub
            .patch("sd", &self.key, json!({"spec": spec}))
            .await
    }

    /// Overrides the tag of the `nginx` image, and returns the updated object.
    pub async fn set_image(&self, image: &str) -> Value {
        self.patch_spec(json!({
            "images": [{"name": "nginx", "newTag": image.trim_start_matches("nginx:")}],
        }))
        .await
    }

    /// Sets [`SECOND_IMAGE`] and, in the same revision, adds the JSON `patch` as an override for
    /// `members`.
    pub async fn set_second_image_with_override(&self, members: &[&str], patch: Value) {
        let clusters = json!({
            "matchExpressions": [{"key": "ring", "operator": "In", "values": members}],
        });
        let overrides = json!([
            {"clusters": clusters, "target": {"kind": "Deployment"}, "patch": [patch]},
        ]);
        self.patch_spec(
            json!({"overrides": overrides, "images": [{"name": "nginx", "newTag": "1.28"}]}),
        )
        .await;
    }

    /// Makes `member` exceed the progress deadline of revision 2, and returns the updated object.
    /// The deadline is shortened only once the member is pending on that revision, so it cannot
    /// expire earlier on a slow machine.
    pub async fn exceed_deadline(&self, member: &str, on_failure: &str) -> Value {
        let is_stuck = |deployment: &Value| {
            find_placement(deployment, member)["revision"] == 2
                && find_placement(deployment, member)["state"] == "Pending"
        };
        self.fleet
            .hub
            .wait_for_match("sd", &self.key, is_stuck)
            .await;
        self.patch_spec(json!({"rollout": {"progressDeadline": "1s", "onFailure": on_failure}}))
            .await
    }

    /// Restores a long progress deadline and waits until Landfall observes it, because a later
    /// change to a dependency could otherwise be reconciled first.
    pub async fn restore_deadline(&self) {
        let edited = self
            .patch_spec(json!({"rollout": {"progressDeadline": "15m"}}))
            .await;
        self.fleet
            .hub
            .wait_for_match("sd", &self.key, |deployment| {
                deployment["status"]["observedGeneration"] == edited["metadata"]["generation"]
            })
            .await;
    }

    /// Sets `spec.paused` on the Deployment in `member`. A paused Deployment accepts edits but
    /// replaces no pod, so its update cannot complete.
    pub async fn set_paused(&self, member: &str, is_paused: bool) {
        self.fleet[member]
            .patch("deploy", &self.key, json!({"spec": {"paused": is_paused}}))
            .await;
    }

    /// Sets the value of the hub's ConfigMap `settings`.
    pub async fn set_settings(&self, value: &str) {
        self.fleet
            .hub
            .apply_in_namespace(self.namespace, build_config_map("settings", value))
            .await;
    }

    /// Waits until the rollout of `revision` is in `phase`, and returns the SelectiveDeployment.
    pub async fn wait_for_phase(&self, revision: u32, phase: &str) -> Value {
        let reached = |deployment: &Value| {
            let status = &deployment["status"];
            status["observedGeneration"] == deployment["metadata"]["generation"]
                && status["revision"] == revision
                && status["rollout"]["phase"] == phase
        };
        self.fleet
            .hub
            .wait_for_match("sd", &self.key, reached)
            .await
    }

    /// Waits until the placement of `member` has `reason`, and returns the placement.
    pub async fn wait_for_reason(&self, member: &str, reason: &str) -> Value {
        find_placement(
            &self
                .fleet
                .hub
                .wait_for_match("sd", &self.key, |deployment| {
                    find_placement(deployment, member)["reason"] == reason
                })
                .await,
            member,
        )
        .clone()
    }

    /// Returns the image of the Deployment in `member`.
    pub async fn get_image(&self, member: &str) -> String {
        let web = self.fleet[member].get("deploy", &self.key).await;
        as_str(&web["spec"]["template"]["spec"]["containers"][0]["image"]).to_owned()
    }

    /// Waits until the Deployment in `member` has `image`.
    pub async fn wait_for_image(&self, member: &str, image: &str) {
        wait_until_eq(&format!("the image in {member}"), image, async || {
            self.get_image(member).await
        })
        .await;
    }

    /// Returns the value of the ConfigMap `settings` in `member`.
    pub async fn get_settings(&self, member: &str) -> String {
        let settings = self.fleet[member]
            .get("configmap", &format!("{}/settings", self.namespace))
            .await;
        as_str(&settings["data"]["value"]).to_owned()
    }

    /// Returns the time of Landfall's first write to `member` whose body contains `marker`, from
    /// the member's audit log.
    pub fn find_first_write_time(&self, member: &str, marker: &str) -> Option<Timestamp> {
        let mut writes = self.fleet[member].list_writes().into_iter();
        writes
            .find(|write| {
                write.namespace == self.namespace && write.body.to_string().contains(marker)
            })
            .map(|write| write.received_at)
    }

    /// Asserts that `members` received `image` over a second apart. An update takes longer than a
    /// second, so a smaller gap means that two updates overlapped.
    pub fn assert_sequential_updates(&self, members: &[&str], image: &str) {
        let mut starts: Vec<_> = members
            .iter()
            .map(|member| self.find_first_write_time(member, image).expect(member))
            .collect();
        starts.sort();
        assert!(
            starts
                .windows(2)
                .all(|pair| pair[1].duration_since(pair[0]) > SignedDuration::from_secs(1)),
            "{starts:?}"
        );
    }

    /// Edits and then deletes the Deployment in `member`, and waits for `image` to be restored each
    /// time.
    pub async fn assert_repaired_to(&self, member: &str, image: &str) {
        let edit = json!([
            {
                "op": "replace",
                "path": "/spec/template/spec/containers/0/image",
                "value": "nginx:drifted",
            },
        ]);
        self.fleet[member].patch("deploy", &self.key, edit).await;
        self.wait_for_image(member, image).await;
        self.fleet[member].delete("deploy", &self.key).await;
        self.wait_for_image(member, image).await;
    }

    /// Excludes Great Britain, and waits until none of `members` has a pod there.
    pub async fn assert_exclusion_enforced(&self, members: &[&str]) {
        for member in members {
            let in_london = async || {
                self.fleet[*member]
                    .list_pod_nodes(self.namespace)
                    .await
                    .contains(&"london-1".to_owned())
            };
            wait_until_eq(&format!("a pod in {member}'s London"), true, in_london).await;
        }
        self.patch_spec(json!({"exclude": [{"countries": ["GB"]}]}))
            .await;
        for member in members {
            wait_until(&format!("pods in {member}'s Paris alone"), async || {
                let nodes = self.fleet[*member].list_pod_nodes(self.namespace).await;
                check_that(
                    !nodes.is_empty() && nodes.iter().all(|node| node == "paris-1"),
                    nodes,
                )
            })
            .await;
        }
    }

    /// Returns the hub Secrets that store revisions.
    pub async fn list_stored_revisions(&self) -> Vec<Value> {
        let secrets = self
            .fleet
            .hub
            .list("secret", self.namespace)
            .await
            .into_iter();
        secrets
            .filter(|secret| secret["type"] == "landfall.dev/revision")
            .collect()
    }

    /// Builds the command `landfall rollout {verb} web`.
    pub fn build_rollout_command(&self, verb: &str) -> Cmd {
        self.fleet
            .cli(&["rollout", verb, "web", "-n", self.namespace])
    }
}

/// Builds a JSON patch operation that sets an image which never starts.
pub fn build_broken_image_patch() -> Value {
    json!({
        "op": "replace",
        "path": "/spec/template/spec/containers/0/image",
        "value": "broken",
    })
}
