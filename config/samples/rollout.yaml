# Six replicas divided among Europe's members. A change rolls out to the canaries first, and is rolled back on failure.
apiVersion: landfall.dev/v1alpha1
kind: SelectiveDeployment
metadata: {name: storefront}
spec:
  selectors:
    - continents: [Europe]
  replicas: Total
  rollout:
    stages:
      - clusters:
          matchLabels: {ring: canary}
        soak: 10m
    maxConcurrent: 25%
    onFailure: Rollback
  overrides:
    - target: {kind: Deployment, name: storefront}
      mergePatch:
        spec:
          template:
            spec:
              containers:
                - name: storefront
                  env: [{name: SITE, value: "${member.name}"}]
  manifests:
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: storefront}
      spec:
        replicas: 6
        selector:
          matchLabels: {app: storefront}
        template:
          metadata:
            labels: {app: storefront}
          spec:
            containers:
              - name: storefront
                image: nginx:1.27
                resources:
                  requests: {cpu: 50m, memory: 32Mi}
