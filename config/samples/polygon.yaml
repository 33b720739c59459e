# A pod on every node inside a polygon around the Alps, except in Switzerland.
apiVersion: landfall.dev/v1alpha1
kind: SelectiveDeployment
metadata: {name: probe}
spec:
  selectors:
    - polygon:
        type: Polygon
        coordinates: [[[4.0, 43.0], [16.5, 45.0], [16.5, 48.5], [4.0, 47.5], [4.0, 43.0]]]
  exclude:
    - countries: [CH]
  manifests:
    - apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: probe}
      spec:
        selector:
          matchLabels: {app: probe}
        template:
          metadata:
            labels: {app: probe}
          spec:
            containers:
              - name: probe
                image: prom/blackbox-exporter:v0.25.0
                resources:
                  requests: {cpu: 10m, memory: 16Mi}
