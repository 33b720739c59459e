# The on-call group may read pods and logs of the shop namespace, in members labelled region=eu.
apiVersion: landfall.dev/v1alpha1
kind: FleetRole
metadata: {name: shop-operator}
spec:
  rules:
    - apiGroups: [""]
      resources: [pods, pods/log]
      verbs: [get, list]
---
apiVersion: landfall.dev/v1alpha1
kind: FleetRoleBinding
metadata: {name: oncall-eu}
spec:
  roleRef: {kind: FleetRole, name: shop-operator}
  subjects:
    - {kind: Group, name: oncall}
  clusters:
    matchLabels: {region: eu}
  namespaces: [shop]
