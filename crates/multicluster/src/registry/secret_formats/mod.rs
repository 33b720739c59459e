//! The six Secret formats that register a member.

mod argo;

use std::{collections::BTreeMap, fmt::Write, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, config::Kubeconfig};
use ring::digest::{SHA256, digest};
use smol_str::SmolStr;

use super::kubeconfig::{self, KubeconfigPolicy, ValidatedKubeconfig};
use crate::{ObjectKey, client::connection_state::ConnectionError};

/// The label that, with the value `true`, marks a Secret that holds a member's kubeconfig.
pub const MEMBER_LABEL: &str = "landfall.dev/member";
/// The label that is added to every member's labels, with the member's name as its value.
pub const CLUSTER_LABEL: &str = "landfall.dev/cluster";

const KUBECONFIG_KEYS: [&str; 5] = ["kubeconfig", "value", "value.yaml", "config", "admin.conf"];
/// The annotations in which kubectl, kapp, Rancher and operators that use Banzai Cloud's object
/// matcher store a copy of the whole object, including its credential.
const OBJECT_COPY_ANNOTATION_SUFFIXES: [&str; 4] = [
    "/last-applied-configuration",
    "/original",
    "/applied",
    "/last-applied",
];

type SecretData = BTreeMap<String, ByteString>;

enum SecretFormat<'a> {
    Landfall,
    /// The format of skv2 and multicluster-runtime.
    KubeconfigKey,
    ClusterApi(&'a str),
    ArgoCd,
    Istio,
}

fn detect_format<'a>(
    name: &str,
    secret_type: Option<&str>,
    labels: &'a BTreeMap<String, String>,
) -> Option<SecretFormat<'a>> {
    let get_label = |key| labels.get(key).map(String::as_str);
    let cluster_api = get_label("cluster.x-k8s.io/cluster-name")
        .filter(|&cluster| name.strip_suffix("-kubeconfig") == Some(cluster));
    // Another tool's Secret keeps that tool's layout and name even if it also has Landfall's label.
    if get_label("argocd.argoproj.io/secret-type") == Some("cluster") {
        Some(SecretFormat::ArgoCd)
    } else if get_label("istio/multiCluster") == Some("true") {
        Some(SecretFormat::Istio)
    } else if let Some(cluster) = cluster_api {
        Some(SecretFormat::ClusterApi(cluster))
    } else if get_label(MEMBER_LABEL) == Some("true") {
        Some(SecretFormat::Landfall)
    } else {
        (secret_type == Some("solo.io/kubeconfig")
            || get_label("sigs.k8s.io/multicluster-runtime-kubeconfig") == Some("true"))
        .then_some(SecretFormat::KubeconfigKey)
    }
}

/// Returns whether a Secret with this `name`, type and `labels` registers a member in any format,
/// even if its data is invalid.
pub fn is_member_secret(
    name: &str,
    secret_type: Option<&str>,
    labels: &BTreeMap<String, String>,
) -> bool {
    detect_format(name, secret_type, labels).is_some()
}

/// Returns the data key that holds the kubeconfig, if `secret` has Landfall's own format.
pub fn find_kubeconfig_key(secret: &Secret) -> Option<&str> {
    let is_native = matches!(
        detect_format(&secret.name_any(), secret.type_.as_deref(), secret.labels()),
        Some(SecretFormat::Landfall)
    );
    find_native_kubeconfig_key(secret.data.as_ref().filter(|_| is_native)?)
}

fn find_native_kubeconfig_key(data: &SecretData) -> Option<&str> {
    let only_key = data
        .keys()
        .next()
        .filter(|_| data.len() == 1)
        .map(String::as_str);
    only_key.or_else(|| {
        KUBECONFIG_KEYS
            .into_iter()
            .find(|key| data.contains_key(*key))
    })
}

/// One Secret's claim to one member name.
#[derive(Clone)]
pub(super) struct Registration {
    pub name: SmolStr,
    pub secret: ObjectKey,
    pub secret_uid: SmolStr,
    pub created: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub kubeconfig: Result<Arc<ValidatedKubeconfig>, ConnectionError>,
}

impl Registration {
    /// Returns a sort key that orders older Secrets first. No edit or restart changes it.
    pub fn to_precedence(&self) -> (Option<Timestamp>, ObjectKey) {
        (self.created, self.secret.clone())
    }
}

/// Returns one registration for each member that `secret` declares, valid or not.
pub(super) fn read_registrations(
    key: &ObjectKey,
    secret: &Secret,
    policy: &KubeconfigPolicy,
) -> Vec<Registration> {
    let Some(format) = detect_format(&key.name, secret.type_.as_deref(), secret.labels()) else {
        return Vec::new();
    };
    let no_data = SecretData::new();
    let data = secret.data.as_ref().unwrap_or(&no_data);
    let secret_name = key.name.to_string();
    let claims = match format {
        SecretFormat::Landfall => match find_native_kubeconfig_key(data) {
            Some(key) => vec![(secret_name, parse_first_present_key(data, &[key]))],
            None => vec![(secret_name, parse_first_present_key(data, &KUBECONFIG_KEYS))],
        },
        SecretFormat::KubeconfigKey => {
            vec![(secret_name, parse_first_present_key(data, &["kubeconfig"]))]
        }
        SecretFormat::ClusterApi(name) => {
            vec![(name.to_owned(), parse_first_present_key(data, &["value"]))]
        }
        SecretFormat::ArgoCd => vec![(
            argo::get_text_value(data, "name").unwrap_or(secret_name),
            argo::convert_to_kubeconfig(data),
        )],
        SecretFormat::Istio if data.is_empty() => {
            vec![(
                secret_name,
                Err(ConnectionError::invalid_kubeconfig(
                    "the Secret has no data; add a kubeconfig under each member's name",
                )),
            )]
        }
        SecretFormat::Istio => data
            .iter()
            .map(|(name, text)| (name.clone(), kubeconfig::parse_kubeconfig(&text.0)))
            .collect(),
    };
    let mut annotations = secret.annotations().clone();
    annotations.retain(|key, _| {
        !OBJECT_COPY_ANNOTATION_SUFFIXES
            .iter()
            .any(|suffix| key.ends_with(suffix))
    });
    let build_registration = |(name, kubeconfig): (String, Result<Kubeconfig, ConnectionError>)| {
        let (name, validated) = if is_object_name(&name) {
            (
                name.into(),
                kubeconfig
                    .and_then(|kubeconfig| kubeconfig::validate_kubeconfig(&kubeconfig, policy))
                    .map(Arc::new),
            )
        } else {
            let truncated_name = &name[..name.floor_char_boundary(100)];
            let message = format!(
                "{truncated_name:?} is not a valid member name; use lower-case letters, digits, \
                 \"-\" and \".\""
            );
            (
                derive_member_name(&key.name, "invalid", &format!("{key}/{name}")),
                Err(ConnectionError::invalid_kubeconfig(message)),
            )
        };
        let created = secret.creation_timestamp().map(|time| time.0);
        Registration {
            name,
            secret: key.clone(),
            secret_uid: secret.uid().unwrap_or_default().into(),
            created,
            labels: secret.labels().clone(),
            annotations: annotations.clone(),
            kubeconfig: validated,
        }
    };
    claims.into_iter().map(build_registration).collect()
}

fn parse_first_present_key(
    data: &SecretData,
    keys: &[&str],
) -> Result<Kubeconfig, ConnectionError> {
    let text = keys.iter().find_map(|&key| data.get(key)).ok_or_else(|| {
        ConnectionError::invalid_kubeconfig(format!(
            "the Secret has no key {}; store the kubeconfig under that key",
            keys.join(" or ")
        ))
    })?;
    kubeconfig::parse_kubeconfig(&text.0)
}

fn is_object_name(name: &str) -> bool {
    let is_valid_part = |part: &str| {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        !part.is_empty()
            && part.bytes().all(is_allowed)
            && !part.starts_with('-')
            && !part.ends_with('-')
    };
    name.len() <= 253 && name.split('.').all(is_valid_part)
}

/// Returns a stable, valid name for a registration that cannot have its requested name. A hash of
/// `discriminator` makes the name unique.
pub(super) fn derive_member_name(base: &str, reason: &str, discriminator: &str) -> SmolStr {
    let mut name = format!(
        "{}-{reason}-",
        base[..base.floor_char_boundary(200)].trim_end_matches(['.', '-'])
    );
    for byte in &digest(&SHA256, discriminator.as_bytes()).as_ref()[..4] {
        let _ = write!(name, "{byte:02x}");
    }
    name.into()
}
