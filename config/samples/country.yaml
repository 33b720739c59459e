# One pod in each member that has French nodes, constrained to those nodes.
apiVersion: landfall.dev/v1alpha1
kind: SelectiveDeployment
metadata: {name: web}
spec:
  selectors:
    - countries: [FR]
  manifests:
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: web}
      spec:
        replicas: 1
        selector:
          matchLabels: {app: web}
        template:
          metadata:
            labels: {app: web}
          spec:
            containers:
              - name: web
                image: nginx:1.27
                resources:
                  requests: {cpu: 50m, memory: 32Mi}
    - apiVersion: v1
      kind: Service
      metadata: {name: web}
      spec:
        selector: {app: web}
        ports: [{port: 80}]
