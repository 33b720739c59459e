//! The `/openapi.json` document. Its schemas are generated from the routes' response types.

use std::sync::LazyLock;

use landfall_api::{SelectiveDeployment, report::*};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use crate::limits;

/// The document, built on first use.
pub static OPENAPI_DOCUMENT: LazyLock<Value> = LazyLock::new(build_document);

const JSON_MEDIA_TYPE: &str = "application/json";

fn build_document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut builder = DocumentBuilder {
        schemas: settings.for_serialize().into_generator(),
        paths: Map::new(),
    };

    builder.add_list_route::<ClusterReport>(
        "/api/v1/clusters",
        "Members, with health and last contact",
        &[],
    );
    builder.add_get_route::<ClusterReport>(
        "/api/v1/clusters/{name}",
        "One member",
        JSON_MEDIA_TYPE,
        &[],
    );
    builder.add_list_route::<NodeReport>(
        "/api/v1/nodes",
        "Nodes, with location and available resources",
        &["cluster"],
    );
    let filters = ["namespace", "cluster", "node"];
    builder.add_list_route::<PlacementListItem>(
        "/api/v1/placements",
        "Summaries of SelectiveDeployments",
        &filters,
    );
    builder.add_list_route::<PlacementMetrics>(
        "/api/v1/metrics",
        "The metrics of each SelectiveDeployment",
        &filters,
    );
    let placement_path = "/api/v1/placements/{namespace}/{name}";
    builder.add_get_route::<PlacementDetail>(
        placement_path,
        "One SelectiveDeployment, with its selected nodes",
        JSON_MEDIA_TYPE,
        &["cluster"],
    );
    let summary = "For each member and node, the first step that fails";
    builder.add_list_route::<MemberExplanation>(
        &format!("{placement_path}/explain"),
        summary,
        &["cluster"],
    );
    builder.add_list_route::<AccessGrant>(
        "/api/v1/access",
        "Grants, and their state in each member",
        &["cluster"],
    );
    builder.add_list_route::<OrphanReport>(
        "/api/v1/orphans",
        "Member objects that have no owner on the hub",
        &["namespace", "cluster"],
    );
    let summary = format!(
        "Changes as server-sent events, each with one Change as its data. A stream ends after \
         {} minutes, and a user may have {} open",
        limits::MAX_STREAM_DURATION.as_secs() / 60,
        limits::CONCURRENT_STREAMS.per_user,
    );
    builder.add_get_route::<ChangeEvent>("/api/v1/events", &summary, "text/event-stream", &[]);
    builder.add_plan_route();

    builder.add_get_route::<String>("/metrics", "Prometheus metrics", "text/plain", &[]);
    builder.add_get_route::<String>(
        "/healthz",
        "200 while the process serves",
        "text/plain",
        &[],
    );
    builder.add_get_route::<String>(
        "/readyz",
        "200 once the hub's caches are synced, regardless of the members",
        "text/plain",
        &[],
    );
    builder.add_get_route::<String>(
        "/proof",
        "Signs a challenge with the key that this process advertised",
        "text/plain",
        &["challenge"],
    );
    builder.add_get_route::<Value>("/openapi.json", "This document", JSON_MEDIA_TYPE, &[]);
    builder.add_get_route::<String>("/", "The dashboard", "text/html", &[]);

    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Landfall",
            "version": env!("CARGO_PKG_VERSION"),
            "license": {"name": "Apache-2.0"},
        },
        "paths": builder.paths,
        "components": {
            "schemas": builder.schemas.take_definitions(true),
            "securitySchemes": {
                "hubToken": {"type": "http", "scheme": "bearer", "description": "A hub token"},
            },
        },
    })
}

struct DocumentBuilder {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

impl DocumentBuilder {
    fn add_list_route<T: JsonSchema>(&mut self, path: &str, summary: &str, filters: &[&str]) {
        self.add_get_route::<Page<T>>(
            path,
            summary,
            JSON_MEDIA_TYPE,
            &[filters, &["limit", "continue"]].concat(),
        );
    }

    fn add_get_route<T: JsonSchema>(
        &mut self,
        path: &str,
        summary: &str,
        media_type: &str,
        query: &[&str],
    ) {
        let operation = self.build_operation::<T>(path, summary, media_type, query);
        self.paths.insert(path.into(), json!({"get": operation}));
    }

    fn add_plan_route(&mut self) {
        let path = "/api/v1/plan";
        let summary = "A dry run: what applying a SelectiveDeployment would add, change, \
                       restart and remove";
        let mut operation =
            self.build_operation::<PlanReport>(path, summary, JSON_MEDIA_TYPE, &["namespace"]);
        // Use the deserialization schema, in which fields with defaults are optional.
        let inline =
            SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
        let body =
            json!({"schema": inline.into_generator().subschema_for::<SelectiveDeployment>()});
        let max_mebibytes = limits::MAX_BODY_BYTES >> 20;
        operation["requestBody"] = json!({
            "required": true,
            "description": format!("One SelectiveDeployment, in at most {max_mebibytes} MiB"),
            "content": {JSON_MEDIA_TYPE: body, "application/yaml": {}},
        });
        self.paths.insert(path.into(), json!({"post": operation}));
    }

    fn build_operation<T: JsonSchema>(
        &mut self,
        path: &str,
        summary: &str,
        media_type: &str,
        query: &[&str],
    ) -> Value {
        let names = path
            .split('/')
            .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameters: Vec<_> = names
            .map(build_path_parameter)
            .chain(query.iter().map(|name| build_query_parameter(name)))
            .collect();
        let security = if path.starts_with("/api/") {
            json!([{"hubToken": []}])
        } else {
            json!([])
        };
        let success_schema = self.schemas.subschema_for::<T>();
        let error_schema = self.schemas.subschema_for::<ProblemDetails>();
        json!({
            "summary": summary,
            "security": security,
            "parameters": parameters,
            "responses": {
                "200": {"description": "OK", "content": {media_type: {"schema": success_schema}}},
                "default": {
                    "description": "The cause, and its remedy",
                    "content": {"application/problem+json": {"schema": error_schema}},
                },
            },
        })
    }
}

fn build_path_parameter(name: &str) -> Value {
    json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}})
}

fn build_query_parameter(name: &str) -> Value {
    let schema = match name {
        "limit" => json!({
            "type": "integer",
            "minimum": 1,
            "maximum": limits::MAX_PAGE_SIZE,
            "default": limits::DEFAULT_PAGE_SIZE,
        }),
        _ => json!({"type": "string"}),
    };
    json!({"name": name, "in": "query", "required": name == "challenge", "schema": schema})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schema_names_are_stable() {
        let schemas = OPENAPI_DOCUMENT["components"]["schemas"]
            .as_object()
            .unwrap();
        let expected = "\
            AccessGrant AccessGrantList AccessState Action AnyObject Area Cause Change Cluster \
             ClusterGrant ClusterList GrantState MemberExplanation MemberExplanationList \
             MemberMetrics MemberPlacement MemberPlan Near Node NodeExplanation NodeList \
             ObjectPlan Orphan OrphanList Outline Place PlaceSource Placement PlacementDetail \
             PlacementList PlacementMetrics PlacementMetricsList PlacementState PlacementStatus \
             Plan Problem Reference Room SelectedNode Selector Step";
        let names: Vec<_> = schemas
            .keys()
            .filter(|name| !name.starts_with("io.k8s."))
            .collect();
        assert_eq!(names, Vec::from_iter(expected.split(' ')));
    }
}
