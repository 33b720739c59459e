# Landfall writes RBAC in members with its own permissions, so the hub must authorize the requesting user.
# These policies give FleetRoles and FleetRoleBindings the `escalate` and `bind` checks of native RBAC.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: landfall-escalate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [landfall.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [fleetroles]
  validations:
    - expression: >-
        (oldObject != null && object.?spec == oldObject.?spec) ||
        authorizer.group('landfall.dev').resource('fleetroles').name(object.metadata.name).check('escalate').allowed()
      reason: Forbidden
      messageExpression: >-
        'writing FleetRole ' + object.metadata.name + ' needs the verb escalate on fleetroles.landfall.dev'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: landfall-escalate
spec:
  policyName: landfall-escalate
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: landfall-bind
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [landfall.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [fleetrolebindings]
  variables:
    - name: group
      expression: "object.spec.roleRef.kind == 'ClusterRole' ? 'rbac.authorization.k8s.io' : 'landfall.dev'"
    - name: resource
      expression: "object.spec.roleRef.kind == 'ClusterRole' ? 'clusterroles' : 'fleetroles'"
    # Resuming a binding after a restore grants it again, as does changing its first-seen annotation.
    # Landfall writes that annotation once, on a binding that does not have it.
    - name: grantsNothingNew
      expression: >-
        oldObject != null && object.spec == oldObject.spec &&
        object.metadata.?annotations[?'landfall.dev/resumed'] == oldObject.metadata.?annotations[?'landfall.dev/resumed'] &&
        (!oldObject.metadata.?annotations[?'landfall.dev/first-seen'].orValue('').startsWith(object.metadata.name + '/') ||
        object.metadata.?annotations[?'landfall.dev/first-seen'] == oldObject.metadata.?annotations[?'landfall.dev/first-seen'])
  validations:
    - expression: >-
        variables.grantsNothingNew ||
        authorizer.group(variables.group).resource(variables.resource).name(object.spec.roleRef.name).check('bind').allowed()
      reason: Forbidden
      messageExpression: >-
        'binding ' + object.spec.roleRef.kind + ' ' + object.spec.roleRef.name + ' needs the verb bind on ' +
        variables.resource + '.' + variables.group
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: landfall-bind
spec:
  policyName: landfall-bind
  validationActions: [Deny]
