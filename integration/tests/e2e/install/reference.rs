//! Renders the CRD schemas as docs/reference.md.

use landfall_lab::{Value, as_array, as_str};

const INTRODUCTION: &str = "# Field reference

Every field of `landfall.dev/v1alpha1`, generated from the CRDs by \
`REGENERATE=1 scripts/test generated_files`.
`kubectl explain` gives the same text. `[]` marks a list's items, and **bold** a field that its \
parent must have.
";

/// Standard Kubernetes types, which are not expanded: a property that identifies each, and its
/// display name.
const STANDARD_TYPES: [(&str, &str); 3] = [
    ("matchExpressions", "label selector"),
    ("lastTransitionTime", "condition"),
    ("nonResourceURLs", "RBAC rule"),
];

/// Renders the reference page for `crds`.
pub fn render_reference(crds: &[Value]) -> String {
    let mut page = INTRODUCTION.to_owned();
    for crd in crds.iter().map(|crd| &crd["spec"]) {
        let schema = &crd["versions"][0]["schema"]["openAPIV3Schema"];
        let kind = as_str(&crd["names"]["kind"]);
        let scope = as_str(&crd["scope"]);
        page += &format!(
            "\n## {kind}\n\n{} Scope: {scope}.\n",
            as_str(&schema["description"])
        );
        for part in ["spec", "status"] {
            let Some(schema) = schema["properties"].get(part) else {
                continue;
            };
            page +=
                &format!("\n| `{part}` field | Type | Default | Meaning |\n|---|---|---|---|\n");
            page.extend(render_rows("", schema));
        }
    }
    page
}

fn render_rows(prefix: &str, object: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, field) in object["properties"].as_object().into_iter().flatten() {
        let (element, path) = match field.get("items") {
            Some(element) => (element, format!("{prefix}{name}[]")),
            None => (field, format!("{prefix}{name}")),
        };
        let standard = STANDARD_TYPES
            .iter()
            .find(|(property, _)| element["properties"].get(property).is_some());
        let kind = standard.map_or_else(|| format_type(element), |(_, name)| (*name).to_owned());
        let bold = if as_array(&object["required"])
            .iter()
            .any(|required| required == name)
        {
            "**"
        } else {
            ""
        };
        let default = field.get("default").filter(|value| !value.is_object());
        let default = default
            .map(|value| format!("`{}`", value.to_string().trim_matches('"')))
            .unwrap_or_default();
        let description = as_str(&field["description"])
            .replace('\n', " ")
            .replace('|', "\\|");
        lines.push(format!(
            "| {bold}`{path}`{bold} | {kind} | {default} | {description} |\n"
        ));
        if standard.is_none() {
            lines.extend(render_rows(&format!("{path}."), element));
        }
    }
    lines
}

fn format_type(schema: &Value) -> String {
    if schema["x-kubernetes-int-or-string"] == true {
        return "integer or string".to_owned();
    }
    match (schema["minimum"].as_f64(), schema["maximum"].as_f64()) {
        (Some(minimum), Some(maximum)) => {
            format!("{}, {minimum} to {maximum}", as_str(&schema["type"]))
        }
        _ if schema["format"] == "date-time" => "time".to_owned(),
        _ if schema["additionalProperties"].is_object() => "map".to_owned(),
        _ => as_str(&schema["type"]).to_owned(),
    }
}
