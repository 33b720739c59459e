//! Oversized specs and stalled HTTP clients. Landfall runs with `RLIMIT_DATA` at 512 MiB, and must
//! keep serving another tenant and revoking access.

use std::time::Duration;

use futures::{StreamExt, stream};
use landfall_lab::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    time::timeout,
};

use crate::{
    access::{build_binding, build_fleet_role, is_allowed, wait_until_allowed},
    support::shared_fleet::{Fixture, SharedFleet},
};

const MEMORY_LIMIT_MIB: u32 = 512;
/// Generous, because the tests run an unoptimized build on a busy machine.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(45);

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let proxy = fleet["eu"].start_proxy();
    fleet
        .register_kubeconfig("eu", proxy.kubeconfig(), &[])
        .await;
    fleet["eu"].ensure_namespace("shop").await;
    let metadata = json!({"metadata": {"labels": {"landfall.dev/tenant": "true"}}});
    fleet["eu"].patch("namespace", "shop", metadata).await;
    for namespace in ["shop", "bulk"] {
        fleet.hub.ensure_namespace(namespace).await;
    }
    let command = Cmd::new("prlimit")
        .args([format!("--data={}", MEMORY_LIMIT_MIB << 20)])
        .args([find_landfall_binary()])
        .args(["run", "--kubeconfig", &fleet.hub.kubeconfig_path()]);
    let landfall = Landfall::spawn(command, fleet.hub.token("admin"));
    landfall.wait_until_ready().await;
    fleet.wait_for_member_condition("eu", "Ready=True").await;
    fleet.hub.apply(build_fleet_role("reader", &["get"])).await;
    Fixture {
        landfall,
        proxies: vec![proxy],
        fleet,
    }
}

/// Waits until `probe` is true, and fails as soon as Landfall exits.
async fn wait_for_progress(fixture: &Fixture, description: &str, probe: impl AsyncFn() -> bool) {
    wait_until_with_timeout(PROGRESS_TIMEOUT, description, async || {
        fixture.landfall.assert_running();
        probe().await
    })
    .await;
}

/// Runs `start_load`, and asserts that another tenant's change and a revocation then reach the
/// member. `name` must be unique to the caller.
async fn assert_isolated<T>(
    fixture: &Fixture,
    name: &str,
    start_load: impl Future<Output = T>,
) -> T {
    let hub = &fixture.fleet.hub;
    let member = &fixture.fleet["eu"];
    hub.apply(build_binding(name, json!({}))).await;
    wait_until_allowed(member, name, "get", "shop").await;
    let load = start_load.await;

    let key = format!("shop/{name}");
    let spec = json!({"manifests": [build_config_map(name, "1")]});
    hub.apply(build_selective_deployment(&key, spec)).await;
    hub.delete("fleetrolebinding", name).await;
    wait_for_progress(
        fixture,
        "the other tenant's change is applied",
        async || member.exists("configmap", &key).await,
    )
    .await;
    wait_for_progress(fixture, "the grant is revoked", async || {
        !is_allowed(member, name, "get", "shop").await
    })
    .await;
    load
}

/// Creates the SelectiveDeployment `bulk/{name}` under [`assert_isolated`], and returns the plan
/// for it.
async fn create_and_plan(fixture: &Fixture, name: &str, spec: Value) -> Value {
    let deployment = build_selective_deployment(&format!("bulk/{name}"), spec);
    assert_isolated(fixture, name, fixture.fleet.hub.create(&deployment)).await;
    fixture
        .landfall
        .post("/api/v1/plan", deployment)
        .await
        .expect_success()
}

/// Asserts that the controller and `plan` both reject `spec` with a message that contains `limit`.
async fn assert_rejected(fixture: &Fixture, name: &str, spec: Value, limit: &str) {
    let plan = create_and_plan(fixture, name, spec).await;
    let refusal = &plan["refusal"];
    assert_eq!(refusal["reason"], "InvalidSpec");
    assert!(as_str(&refusal["message"]).contains(limit), "{refusal}");
    let key = format!("bulk/{name}");
    let condition = fixture
        .fleet
        .wait_for_condition(&key, "Degraded=True/InvalidSpec")
        .await;
    assert!(as_str(&condition["message"]).contains(limit), "{condition}");
    fixture.fleet.hub.delete("sd", &key).await;
}

async fn create_objects(cluster: &Cluster, objects: impl Iterator<Item = Value>) {
    stream::iter(objects)
        .for_each_concurrent(8, async |object| drop(cluster.create(&object).await))
        .await;
}

/// Creates `count` objects of `kind` in the hub's namespace `bulk`, each with a value of
/// `value_length` characters, and returns their names.
async fn create_dependencies(
    hub: &Cluster,
    kind: &str,
    count: usize,
    value_length: usize,
) -> Vec<String> {
    let names: Vec<_> = (0..count)
        .map(|index| format!("data-{value_length}-{index}"))
        .collect();
    let build_object = |name| {
        json!({
            "apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "bulk"},
            "data": {"value": "A".repeat(value_length)},
        })
    };
    create_objects(hub, names.iter().map(build_object)).await;
    names
}

fn build_references(kind: &str, names: impl IntoIterator<Item = String>) -> Value {
    names
        .into_iter()
        .map(|name| json!({"kind": kind, "name": name}))
        .collect()
}

fn build_nested_map(depth: usize) -> Value {
    (0..depth).fold(json!(0), |inner, _| json!({"": inner}))
}

#[test]
fn override_that_copies_nested_maps_is_rejected() {
    FLEET.run_exclusive(async |fixture| {
        let mut patch = vec![json!({"op": "add", "path": "/x", "value": build_nested_map(50)})];
        for index in 0..13 {
            patch.push(json!({"op": "copy", "from": "/x", "path": format!("/x/{index}")}));
        }
        let manifest = build_config_map("copies", "1");
        let spec = json!({"manifests": [manifest], "overrides": [{"patch": patch}]});
        assert_rejected(fixture, "copies", spec, "32 MiB of memory").await;
    });
}

#[test]
fn rendered_copies_for_a_slow_member_stay_within_the_memory_limit() {
    FLEET.run_exclusive(async |fixture| {
        // Each spec renders to 28 MiB, just below the limit for overrides.
        let mut patch = vec![json!({"op": "add", "path": "/x", "value": build_nested_map(44)})];
        for index in 0..10 {
            patch.push(json!({"op": "copy", "from": "/x", "path": format!("/x/{index}")}));
        }
        let hub = &fixture.fleet.hub;
        let keys: Vec<_> = (0..12)
            .map(|index| format!("bulk/rendered-{index}"))
            .collect();
        fixture.proxies[0].delay_requests(Duration::from_secs(2));
        for key in &keys {
            let manifest = build_config_map(&key.replace('/', "-"), "1");
            let spec = json!({"manifests": [manifest], "overrides": [{"patch": patch}]});
            hub.create(&build_selective_deployment(key, spec)).await;
        }
        for key in &keys {
            wait_for_progress(
                fixture,
                "the member has rejected the unknown field",
                async || {
                    let deployment = hub.get("sd", key).await;
                    as_str(&get_condition(&deployment, "Degraded")["reason"]).starts_with("Apply")
                },
            )
            .await;
            hub.delete("sd", key).await;
        }
        fixture.proxies[0].clear_faults();
    });
}

#[test]
fn spec_of_nested_maps_is_rejected() {
    FLEET.run_exclusive(async |fixture| {
        let mut manifest = build_config_map("nested", "1");
        manifest["x"] = vec![build_nested_map(40); 2900].into();
        assert_rejected(
            fixture,
            "nested",
            json!({"manifests": [manifest]}),
            "64 MiB of memory",
        )
        .await;
    });
}

#[test]
fn image_replacement_that_multiplies_manifests_is_rejected() {
    FLEET.run_exclusive(async |fixture| {
        let mut manifest = build_deployment("images", 1);
        manifest["spec"]["template"]["spec"]["containers"] =
            vec![json!({"image": "a"}); 5000].into();
        let images = json!([{"name": "a", "newName": "b".repeat(200_000)}]);
        let spec = json!({"manifests": [manifest], "images": images});
        assert_rejected(fixture, "images", spec, "1024 bytes").await;
    });
}

#[test]
fn oversized_dependencies_are_rejected() {
    FLEET.run_exclusive(async |fixture| {
        let names = create_dependencies(&fixture.fleet.hub, "ConfigMap", 128, 1_000_000).await;
        let spec = json!({
            "manifests": [build_config_map("oversized", "1")],
            "dependencies": build_references("ConfigMap", names),
        });
        assert_rejected(fixture, "oversized", spec, "36 MiB of memory").await;
    });
}

#[test]
fn sixteen_mib_of_dependencies_are_copied() {
    FLEET.run_exclusive(async |fixture| {
        let hub = &fixture.fleet.hub;
        let secret_names = create_dependencies(hub, "Secret", 400, 8000).await;
        let config_map_names = create_dependencies(hub, "ConfigMap", 14, 1_027_000).await;
        let mut manifest = build_deployment("large", 1);
        let sources = secret_names
            .iter()
            .map(|name| json!({"secretRef": {"name": name}}));
        manifest["spec"]["template"]["spec"]["containers"][0]["envFrom"] = sources.collect();
        let spec = json!({
            "manifests": [manifest],
            "dependencies": build_references("ConfigMap", config_map_names),
        });
        hub.create(&build_selective_deployment("bulk/large", spec))
            .await;
        let member = &fixture.fleet["eu"];
        member.wait_for_object("deployment", "bulk/large").await;
        assert_eq!(member.list("secret", "bulk").await.len(), 400);
        assert_eq!(member.list("configmap", "bulk").await.len(), 14);
        fixture.landfall.assert_running();
    });
}

#[tokio::test]
async fn long_dependency_names_are_not_repeated_on_every_manifest() {
    let fixture = &start_fixture().await;
    let build_manifest = |index| {
        let metadata = json!({"name": format!("c{index}")});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    };
    let spec = json!({
        "manifests": (0..12_000).map(build_manifest).collect::<Value>(),
        "dependencies": build_references("Secret", (0..256).map(|index| format!("{index:0253}"))),
    });
    let deployment = build_selective_deployment("bulk/names", spec);
    let plan = fixture
        .landfall
        .post("/api/v1/plan", &deployment)
        .await
        .expect_success();
    assert_eq!(as_array(&plan["members"][0]["objects"]).len(), 12_000);
    assert_isolated(fixture, "names", async {
        fixture.fleet.hub.create(&deployment).await;
        fixture.fleet["eu"]
            .wait_for_object("configmap", "bulk/c0")
            .await;
    })
    .await;
}

#[test]
fn scheduling_work_is_bounded() {
    FLEET.run_exclusive(async |fixture| {
        let build_node = |index: u32| {
            Node::new(&format!("node-{index}"))
                .coordinates(45.0 + f64::from(index) / 1000.0, 2.0)
                .annotation("landfall.dev/city", &format!("city{}", index % 30))
                .0
        };
        create_objects(&fixture.fleet["eu"], (0..900).map(build_node)).await;
        wait_for_progress(fixture, "every node is indexed", async || {
            let page = fixture
                .landfall
                .get("/api/v1/nodes?limit=1000")
                .await
                .expect_success();
            as_array(&page["items"]).len() == 900
        })
        .await;
        let build_selector = |index: u32| {
            let near = json!({"lat": 45, "lon": f64::from(index) / 100.0});
            json!({"near": near, "count": 10})
        };
        let selectors: Value = (0..256).map(build_selector).collect();

        let cities: Vec<_> = (29..10_029).map(|index| format!("city{index}")).collect();
        let spec = json!({
            "manifests": [build_deployment("cities", 1)],
            "selectors": selectors,
            "exclude": [{"cities": cities}],
        });
        let plan = create_and_plan(fixture, "cities", spec).await;
        assert_eq!(plan["members"][0]["nodeCount"], 870);
        fixture.fleet.hub.delete("sd", "bulk/cities").await;

        let manifests: Value = (0..1000)
            .map(|index| build_deployment(&format!("w{index}"), 1))
            .collect();
        let spec = json!({"manifests": manifests, "selectors": selectors});
        assert_rejected(fixture, "workloads", spec, "20000000 steps").await;
    });
}

/// Opens a connection that requests more than the socket buffers hold, and reads nothing.
async fn open_stalled_connection(landfall: &Landfall) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(1024).unwrap();
    let mut connection = socket.connect(landfall.port().address()).await.unwrap();
    let requests = "GET /assets/vendor/countries-110m.json HTTP/1.1\r\nHost: a\r\n\
                    Accept-Encoding: gzip\r\n\r\n"
        .repeat(100);
    connection.write_all(requests.as_bytes()).await.unwrap();
    connection
}

#[test]
fn probes_are_answered_while_clients_stop_reading() {
    FLEET.run_exclusive(async |fixture| {
        let landfall = &fixture.landfall;
        let _connections = assert_isolated(fixture, "stalled", async {
            let mut connections = Vec::new();
            for _ in 0..1024 {
                connections.push(open_stalled_connection(landfall).await);
            }
            for path in ["/healthz", "/readyz"] {
                let probe = async {
                    let mut connection =
                        TcpStream::connect(landfall.port().address()).await.unwrap();
                    let request = format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n");
                    connection.write_all(request.as_bytes()).await.unwrap();
                    let mut status_line = [0; 12];
                    connection.read_exact(&mut status_line).await.unwrap();
                    status_line
                };
                let status_line = timeout(Duration::from_secs(3), probe).await.expect(path);
                assert_eq!(&status_line, b"HTTP/1.1 200");
            }
            connections
        })
        .await;
    });
}

#[test]
fn connection_that_stops_reading_is_closed() {
    FLEET.run_exclusive(async |fixture| {
        let connection = open_stalled_connection(&fixture.landfall).await;
        // A write fails once the server has closed the connection.
        wait_for_progress(fixture, "the server closes the connection", async || {
            let result = connection.try_write(b"\r\n");
            result.is_err_and(|error| error.kind() != std::io::ErrorKind::WouldBlock)
        })
        .await;
    });
}
