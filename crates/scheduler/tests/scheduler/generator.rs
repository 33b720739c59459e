//! Seeded generators of synthetic fleets and selectors, for the property tests and the benchmark.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use jiff::Timestamp;
use landfall_primitives::ObjectKey;
use landfall_scheduler::{
    FleetIndex, MemberAttributes, MemberHealth, MemberName, NodeRecord, NodeSelection, PodRecord,
    PodRequirements, SchedulingRequest, SelectorSpec, WorkloadCategory, WorkloadRef,
    WorkloadRequirements,
};
use serde_json::{Value, from_value, json};

/// The country, state, latitude and longitude of each region that contains members.
const REGIONS: [(&str, &str, f64, f64); 20] = [
    ("US", "US-TX", 31.5, -98.0),
    ("FR", "FR-IDF", 48.8, 2.4),
    ("DE", "DE-BY", 48.8, 11.5),
    ("IN", "IN-KA", 14.0, 76.0),
    ("US", "US-CA", 36.5, -119.5),
    ("US", "US-NY", 42.8, -75.5),
    ("FR", "FR-ARA", 45.5, 4.6),
    ("DE", "DE-NW", 51.4, 7.6),
    ("GB", "GB-ENG", 52.5, -1.5),
    ("ES", "ES-MD", 40.4, -3.7),
    ("PL", "PL-14", 52.2, 21.0),
    ("CA", "CA-ON", 45.0, -79.5),
    ("BR", "BR-SP", -22.5, -48.0),
    ("MX", "MX-JAL", 20.6, -103.3),
    ("JP", "JP-13", 35.7, 139.4),
    ("CN", "CN-GD", 23.5, 113.5),
    ("AU", "AU-NSW", -33.0, 149.0),
    ("FJ", "FJ-C", -17.8, 179.0),
    ("ZA", "ZA-GP", -26.1, 28.1),
    ("KE", "KE-30", -1.3, 36.8),
];
const CITY_COUNT: usize = 25;
const CONTINENTS: [&str; 6] = [
    "Europe",
    "North America",
    "Asia",
    "South America",
    "Africa",
    "Oceania",
];

/// The kinds of selector. [`Generator::generate_area`] takes an index into this array.
pub const AREA_KINDS: [&str; 9] = [
    "anywhere",
    "continents",
    "countries",
    "states",
    "cities",
    "nearest",
    "radius",
    "polygon",
    "labels",
];
pub const SPREAD_KEYS: [&str; 7] = [
    "cluster",
    "city",
    "state",
    "country",
    "continent",
    "zone",
    "rack",
];

pub struct Generator {
    pub random: Rng,
    region_count: usize,
}

impl Generator {
    /// Uses at most `member_count` regions, so that selectors still match nodes in a small fleet.
    pub fn new(seed: u64, member_count: usize) -> Self {
        Self {
            random: Rng::with_seed(seed),
            region_count: member_count.min(REGIONS.len()),
        }
    }

    /// Generates ready members with nodes in three cities each, 70% utilized on average.
    pub fn generate_fleet(&mut self, member_count: usize, nodes_per_member: usize) -> FleetIndex {
        let mut fleet = FleetIndex::default();
        for index in 0..member_count {
            let name = MemberName::from(format!("member-{index}"));
            fleet.set_member(
                &name,
                MemberAttributes::new(BTreeMap::new(), &BTreeMap::new(), false),
                Timestamp::UNIX_EPOCH,
            );
            for node in 0..nodes_per_member {
                let (node, pod) = self.generate_node(index, node);
                fleet.set_node(&name, node, Timestamp::UNIX_EPOCH);
                fleet.set_pod(&name, pod);
            }
            fleet.set_member_health(&name, MemberHealth::Ready, Timestamp::UNIX_EPOCH);
        }
        fleet
    }

    /// Generates a node, and one pod whose requests represent the node's whole utilization.
    pub fn generate_node(&mut self, member: usize, number: usize) -> (NodeRecord, PodRecord) {
        let random = &mut self.random;
        let name = format!("node-{number}");
        let (country, state, lat, lon) = REGIONS[member % self.region_count];
        let city = (member / self.region_count + random.usize(..3)) % CITY_COUNT;
        let jitter = if city.is_multiple_of(3) { 0.0 } else { 0.1 };
        let lat = lat + (city / 5) as f64 * 0.6 - 1.2 + jitter * random.f64();
        let lon = wrap_longitude(lon + (city % 5) as f64 * 0.6 - 1.2 + jitter * random.f64());
        let annotations = match random.u8(..100) {
            0 if member.is_multiple_of(10) => json!({}),
            1 if member % 10 == 1 => json!({"landfall.dev/country": country}),
            _ => json!({
                "landfall.dev/lat": lat.to_string(), "landfall.dev/lon": lon.to_string(),
                "landfall.dev/country": country, "landfall.dev/state": state,
                "landfall.dev/city": format!("{state} {city}"),
            }),
        };
        let mut labels = json!({
            "kubernetes.io/hostname": name, "kubernetes.io/os": "linux",
            "kubernetes.io/arch": if random.u8(..5) == 0 { "arm64" } else { "amd64" },
            "zone": format!("{country}-{}", random.u8(..3)),
            "rack": format!("{member}-{}", number % [12, 60][member % 2]),
        });
        if random.u8(..20) == 0 {
            labels["gpu"] = json!("true");
        }
        let cpus = [4, 8, 16, 32, 64][random.usize(..5)];
        let taints = if random.u8(..20) == 0 {
            json!([{"key": "batch", "effect": "NoSchedule"}])
        } else {
            json!([])
        };
        let node = json!({
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "spec": {"unschedulable": random.u8(..50) == 0, "taints": taints},
            "status": {
                "allocatable": {"cpu": cpus, "memory": format!("{}Gi", 4 * cpus), "pods": 110},
                "conditions": [{
                    "type": "Ready",
                    "status": if random.u8(..50) == 0 { "Unknown" } else { "True" },
                }],
            },
        });
        let cpu = cpus * random.u32(40..=100) * 10;
        let memory = cpus * random.u32(4..=10) * 400;
        let requests = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
        let pod = json!({
            "metadata": {"namespace": "others", "name": name},
            "spec": {"nodeName": name, "containers": [{"resources": {"requests": requests}}]},
        });
        (from_value(node).unwrap(), from_value(pod).unwrap())
    }

    /// Generates an uncounted selector of the kind `AREA_KINDS[kind]`.
    pub fn generate_area(&mut self, kind: usize) -> Value {
        let random = &mut self.random;
        let [(country, state, lat, lon), other] =
            [(); 2].map(|()| REGIONS[random.usize(..self.region_count)]);
        match AREA_KINDS[kind] {
            "continents" => {
                let index = random.usize(..self.region_count.min(CONTINENTS.len()));
                json!({"continents": [CONTINENTS[index]]})
            }
            "countries" => json!({"countries": [country, other.0]}),
            "states" => json!({"states": [state]}),
            "cities" => {
                let city = format!("{state} {}", random.usize(..3));
                json!({"cities": [city, format!("{} 2", other.1)]})
            }
            "nearest" => json!({"near": {"lat": lat + random.f64(), "lon": lon - random.f64()}}),
            "radius" => {
                json!({"near": {"lat": lat - 1.0, "lon": lon, "radiusKm": random.u32(60..1500)}})
            }
            "polygon" => {
                let build_vertex = |step: u8| {
                    let angle = f64::from(step) * std::f64::consts::TAU / 12.0;
                    let radius = 0.5 + 2.0 * random.f64();
                    [
                        wrap_longitude(lon + radius * angle.cos()),
                        lat + radius * angle.sin(),
                    ]
                };
                let ring: Vec<_> = (0..12).map(build_vertex).collect();
                json!({"polygon": {"type": "Polygon", "coordinates": [ring]}})
            }
            "labels" if random.bool() => json!({"nodes": {"matchLabels": {"gpu": "true"}}}),
            "labels" => {
                let not_amd =
                    json!({"key": "kubernetes.io/arch", "operator": "NotIn", "values": ["amd64"]});
                json!({"countries": [country], "nodes": {"matchExpressions": [not_amd]}})
            }
            _ => json!({}),
        }
    }

    /// Generates a selector with a `count` of at most `max_count`. Half have `spreadBy`, and a
    /// quarter of those have `maxPerDomain`.
    pub fn generate_counted_selector(&mut self, kind: usize, max_count: u32) -> Value {
        let mut selector = self.generate_area(kind);
        let count = self.random.u32(1..=max_count);
        selector["count"] = json!(count);
        if self.random.bool() {
            selector["spreadBy"] = json!(SPREAD_KEYS[self.random.usize(..SPREAD_KEYS.len())]);
            if self.random.u8(..4) == 0 {
                selector["maxPerDomain"] = json!(self.random.u32(1..=count));
            }
        }
        selector
    }

    /// Generates one exclusion with probability 1/4, and otherwise none.
    pub fn generate_exclusions(&mut self) -> Vec<Value> {
        let kind = [2, 3, 4, 6, 7, 8][self.random.usize(..6)];
        (self.random.u8(..4) == 0)
            .then(|| self.generate_area(kind))
            .into_iter()
            .collect()
    }

    pub fn generate_workload(
        &mut self,
        name: &str,
        replicas: u32,
        category: WorkloadCategory,
    ) -> WorkloadRequirements {
        let cpu = self.random.u32(1..=20) * 100;
        let memory = self.random.u32(1..=16) * 256;
        let requests = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
        let pod_requirements = PodRequirements::from_pod_spec(
            &json!({"containers": [{"resources": {"requests": requests}}]}),
        )
        .unwrap();
        WorkloadRequirements {
            reference: WorkloadRef::new("shop", "StatefulSet", name),
            pod_requirements,
            replicas,
            category,
        }
    }
}

pub fn build_request(
    owner: &str,
    selectors: &[Value],
    exclude: &[Value],
    workloads: Vec<WorkloadRequirements>,
) -> SchedulingRequest {
    // An empty selector is invalid. Express "anywhere" as no selector, or, if there are other
    // selectors, as one that every node matches.
    let anywhere =
        json!({"nodes": {"matchExpressions": [{"key": "absent", "operator": "DoesNotExist"}]}});
    let normalize = |selector: &Value| {
        if *selector == json!({}) {
            (selectors.len() > 1).then(|| anywhere.clone())
        } else {
            Some(selector.clone())
        }
    };
    let selectors: Vec<_> = selectors.iter().filter_map(normalize).collect();
    let [selectors, exclude]: [Vec<SelectorSpec>; 2] =
        [&selectors, exclude].map(|areas| from_value(json!(areas)).unwrap());
    let selection = Arc::new(NodeSelection::new(&selectors, &exclude).unwrap());
    SchedulingRequest {
        owner: Arc::new(ObjectKey::from(owner)),
        selection,
        workloads,
        ..SchedulingRequest::default()
    }
}

fn wrap_longitude(lon: f64) -> f64 {
    if lon > 180.0 { lon - 360.0 } else { lon }
}
