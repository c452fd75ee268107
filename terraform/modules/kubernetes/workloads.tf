# What keeps the pods running.

locals {
  claim = {
    metadata = { name = "data" }
    spec = merge(
      { accessModes = ["ReadWriteOnce"], resources = { requests = { storage = var.log_volume.size } } },
      { for class in var.log_volume.class[*] : "storageClassName" => class },
    )
  }
  # No one of them is ready before the others have started.
  named = { serviceName = kubernetes_service_v1.peers.metadata[0].name, podManagementPolicy = "Parallel" }
  workloads = {
    wal     = merge(local.named, { replicas = 3, minReadySeconds = 10, volumeClaimTemplates = [local.claim] })
    control = merge(local.named, { replicas = 2, minReadySeconds = 10 })
    storage = { replicas = var.storage_nodes }
    compute = { replicas = var.compute_nodes.min }
  }
}

resource "kubernetes_manifest" "workload" {
  for_each = toset(local.services)
  manifest = {
    apiVersion = "apps/v1"
    kind       = local.has_name[each.key] ? "StatefulSet" : "Deployment"
    metadata   = { name = "tarn-${each.key}", namespace = local.namespace }
    spec       = merge(local.workloads[each.key], { selector = { matchLabels = local.labels[each.key] }, template = local.pods[each.key] })
  }
}

resource "kubernetes_manifest" "pod_template" {
  manifest = {
    apiVersion = "v1"
    kind       = "PodTemplate"
    metadata   = { name = "tarn-compute", namespace = local.namespace }
    template   = local.pods.compute
  }
}

resource "kubernetes_pod_disruption_budget_v1" "this" {
  for_each = { wal = 2, control = 1 }
  metadata {
    name      = "tarn-${each.key}"
    namespace = local.namespace
  }
  spec {
    min_available = each.value
    selector {
      match_labels = local.labels[each.key]
    }
  }
}

# A pool's policy is kept by Tarn, so a Job tells it once control is up. A Job cannot change, so each has a new name.
resource "kubernetes_manifest" "pool" {
  computed_fields = ["metadata.labels", "metadata.annotations", "spec.template.metadata.labels"]
  manifest = {
    apiVersion = "batch/v1"
    kind       = "Job"
    metadata   = { name = "tarn-pool-${substr(sha256(jsonencode([var.compute_nodes, var.image])), 0, 8)}", namespace = local.namespace }
    spec = {
      backoffLimit = 100
      template = {
        metadata = { labels = local.app }
        spec = {
          restartPolicy                = "OnFailure"
          automountServiceAccountToken = false
          enableServiceLinks           = false
          securityContext              = local.pod_security
          containers = [{
            name  = "tarn"
            image = var.image
            args = [
              "pool", "set", "shared", "--min=${var.compute_nodes.min}", "--max=${var.compute_nodes.max}",
              "--url=http://tarn-control-0.tarn-peers.${var.namespace}.svc:8433",
            ]
            envFrom         = [{ secretRef = { name = kubernetes_secret_v1.control.metadata[0].name } }]
            securityContext = local.container_security
          }]
        }
      }
    }
  }
}
