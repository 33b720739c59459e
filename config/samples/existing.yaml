# Constrains a Deployment that Helm or Argo CD created in the members to nodes in the United States.
apiVersion: landfall.dev/v1alpha1
kind: SelectiveDeployment
metadata: {name: billing}
spec:
  existing:
    - {kind: Deployment, name: billing}
  selectors:
    - countries: [US]
