# kubectl -n argocd patch configmap argocd-cm --patch-file argocd-cm.yaml
data:
  resource.customizations.health.trainready.io_TrainingHealthCheck: |
    local status = obj.status or {}
    if status.observedGeneration == obj.metadata.generation then
      for _, condition in ipairs(status.conditions or {}) do
        if condition.type == "Ready" then
          local health = "Progressing"
          if condition.status == "True" then
            health = "Healthy"
          elseif condition.status == "False" then
            health = "Degraded"
          elseif condition.reason == "Suspended" then
            health = "Suspended"
          end
          return { status = health, message = condition.message }
        end
      end
    end
    return { status = "Progressing", message = "Waiting for the trainready operator" }
