# A pod on each of the three nodes nearest Lyon with enough available resources, in different cities where possible.
apiVersion: landfall.dev/v1alpha1
kind: SelectiveDeployment
metadata: {name: cache}
spec:
  selectors:
    - near: {lat: 45.76, lon: 4.84}
      count: 3
      spreadBy: city
  replicas: PerNode
  manifests:
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: cache}
      spec:
        replicas: 1
        selector:
          matchLabels: {app: cache}
        template:
          metadata:
            labels: {app: cache}
          spec:
            containers:
              - name: cache
                image: memcached:1.6
                resources:
                  requests: {cpu: 100m, memory: 128Mi}
