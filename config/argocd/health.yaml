# Argo CD health checks for Landfall's resources:
#   kubectl -n argocd patch configmap argocd-cm --patch-file config/argocd/health.yaml
data:
  resource.customizations.health.landfall.dev_SelectiveDeployment: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for Landfall to observe this generation"}
    end
    local conditions = {Ready = {}, Degraded = {}, Placed = {}, Progressing = {}}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local function build_health(health_status, condition)
      return {status = health_status, message = condition.message or ""}
    end
    if obj.spec.managementState == "Unmanaged" or obj.spec.managementState == "Removed" then
      return {status = "Suspended", message = "managementState is " .. obj.spec.managementState}
    elseif conditions.Ready.status == "True" then
      return build_health("Healthy", conditions.Ready)
    elseif conditions.Degraded.status == "True" then
      return build_health("Degraded", conditions.Degraded)
    elseif (status.rollout or {}).phase == "Paused" then
      return build_health("Suspended", conditions.Progressing)
    elseif conditions.Progressing.status == "True" then
      return build_health("Progressing", conditions.Progressing)
    elseif conditions.Placed.status == "False" then
      return build_health("Degraded", conditions.Placed)
    end
    return build_health("Progressing", conditions.Ready)

  resource.customizations.health.landfall.dev_FleetRoleBinding: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for Landfall to observe this generation"}
    end
    local ready = {}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Ready" then ready = condition end
    end
    local health_status = ready.status == "True" and "Healthy" or "Degraded"
    for _, cluster in ipairs(status.clusters or {}) do
      if cluster.state == "Failed" then
        health_status = "Degraded"
        break
      elseif cluster.state ~= "Applied" then
        health_status = "Progressing"
      end
    end
    return {status = health_status, message = ready.message or ""}
