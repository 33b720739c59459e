// The subset of the API's response types that the dashboard reads. /openapi.json has the full
// schemas.

export type Coordinates = { lat: number; lon: number };
export type Cause = { reason: string; message: string };

export type Cluster = Cause &
  Partial<Coordinates> & {
    name: string;
    labels: Record<string, string>;
    ready: boolean;
    lastContact?: string;
    version?: string;
    place?: string;
    nodes: number;
    readyNodes: number;
    held: boolean;
    draining: boolean;
  };

export type FleetNode = {
  cluster: string;
  name: string;
  ready: boolean;
  cordoned: boolean;
  place: Partial<Coordinates> & {
    city?: string;
    state?: string;
    country?: string;
    problem?: string;
  };
  room: { cpuMillis: number; memoryBytes: number };
};

export type Summary = Cause & {
  namespace: string;
  name: string;
  ready: boolean;
  revision: number;
  phase?: string;
  clusters: number;
  readyClusters: number;
  updatedClusters: number;
  nodeCount: number;
  readyPods: number;
  desiredPods: number;
};

export type MemberStatus = Partial<Cause> & {
  cluster: string;
  state: string;
  revision?: number;
  stage?: number;
  readyPods: number;
  desiredPods: number;
  lastContact?: string;
};

export type Placement = Summary & { placements: MemberStatus[] };

export type Polygon =
  GeoJSON.Polygon | GeoJSON.MultiPolygon | GeoJSON.Feature<GeoJSON.Polygon | GeoJSON.MultiPolygon>;
export type Near = Coordinates & { radiusKm?: number };
export type SelectorArea = { countries: string[]; near?: Near; polygon?: Polygon };

export type Selector = {
  continents?: string[];
  countries?: string[];
  states?: string[];
  cities?: string[];
  near?: Near;
  polygon?: Polygon;
  nodes?: object;
  count?: number;
  spreadBy?: string;
};

export type PlacementDetail = Summary & {
  selectors: Selector[];
  exclude: Selector[];
  areas: SelectorArea[];
  excluded: SelectorArea[];
  placements: (MemberStatus & { selected: { name: string }[] })[];
};

export type SchedulingResult = { step?: string; message: string };
export type Explanation = SchedulingResult & {
  cluster: string;
  nodes: (SchedulingResult & { name: string; selected: boolean })[];
};

export type Plan = {
  exists: boolean;
  refusal?: Cause;
  shortfall?: Cause;
  members: {
    cluster: string;
    action: string;
    blocked?: Cause;
    nodeCount: number;
    nodes: string[];
    desiredPods: number;
  }[];
};

export type ChangeEvent =
  | { kind: "Resync" | "Access" }
  | { kind: "Cluster"; name: string }
  | { kind: "Nodes"; cluster: string }
  | { kind: "Placement"; namespace: string; name: string };

export type Grant = {
  name: string;
  state: string;
  role: string;
  subjects: string[];
  tenants: string[];
  scope: string;
  expiresAt?: string;
  clusters: { name: string; state: string }[];
};
