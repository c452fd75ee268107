# The pod of each service. They are written as manifests so that compute's can also be the autoscaler's PodTemplate.

locals {
  services = ["wal", "control", "storage", "compute"]
  app      = { "app.kubernetes.io/name" = "tarn" }
  labels   = { for service in local.services : service => merge(local.app, { "app.kubernetes.io/component" = service }) }
  has_name = { wal = true, control = true, storage = false, compute = false }
  has_tls  = { for service in local.services : service => service == "compute" && var.tls_secret != null }

  flags = {
    wal     = []
    control = ["--launcher=kubernetes"]
    storage = []
    # A request for cores is no limit, so the process would count all of the machine's.
    compute = ["--cores=${ceil(var.resources.compute.cpu)}"]
  }
  tls_flags = ["--tls-cert=/tls/tls.crt", "--tls-key=/tls/tls.key", "--http-tls"]

  pod_security       = { runAsNonRoot = true, runAsUser = 10001, fsGroup = 10001, fsGroupChangePolicy = "OnRootMismatch", seccompProfile = { type = "RuntimeDefault" } }
  container_security = { allowPrivilegeEscalation = false, readOnlyRootFilesystem = true, capabilities = { drop = ["ALL"] } }

  pods = { for service in local.services : service => {
    metadata = { labels = merge(local.labels[service], service == "compute" ? { "tarn/pool" = "shared" } : {}) }
    spec = {
      serviceAccountName            = kubernetes_service_account_v1.this[service == "control" ? "tarn-control" : "tarn"].metadata[0].name
      enableServiceLinks            = false
      terminationGracePeriodSeconds = 45
      securityContext               = local.pod_security
      topologySpreadConstraints = [merge(
        { topologyKey = var.spread_over, maxSkew = 1, labelSelector = { matchLabels = local.labels[service] } },
        [{ whenUnsatisfiable = "ScheduleAnyway" }, { whenUnsatisfiable = "DoNotSchedule", minDomains = 3 }][service == "wal" ? 1 : 0],
      )]
      volumes = concat(
        [for name in ["tmp", "data"] : { name = name, emptyDir = {} } if name == "tmp" || service != "wal"],
        [for secret in var.tls_secret[*] : { name = "tls", secret = { secretName = secret } } if local.has_tls[service]],
      )
      containers = [{
        name  = "tarn"
        image = var.image
        args = concat(
          [service, "--advertise=${local.has_name[service] ? "$(POD_NAME).tarn-peers.${var.namespace}.svc" : "$(POD_IP)"}:7400"],
          local.flags[service],
          local.has_tls[service] ? local.tls_flags : [],
        )
        env = concat(
          [for name, path in { POD_NAME = "metadata.name", POD_IP = "status.podIP" } : { name = name, valueFrom = { fieldRef = { fieldPath = path } } }],
          [for name, value in local.variables : { name = name, value = value }],
        )
        envFrom = [
          for secret in concat([kubernetes_secret_v1.cluster], service == "control" ? [kubernetes_secret_v1.control] : []) :
          { secretRef = { name = secret.metadata[0].name } }
        ]
        volumeMounts    = [for name in concat(["tmp", "data"], local.has_tls[service] ? ["tls"] : []) : { name = name, mountPath = "/${name}" }]
        securityContext = local.container_security
        resources = {
          requests = { cpu = var.resources[service].cpu % 1 == 0 ? tostring(var.resources[service].cpu) : "${var.resources[service].cpu * 1000}m", memory = var.resources[service].memory }
          limits   = { memory = var.resources[service].memory }
        }
        readinessProbe = { httpGet = { path = "/readyz", port = 8433, scheme = local.has_tls[service] ? "HTTPS" : "HTTP" }, periodSeconds = 1 }
        livenessProbe  = { httpGet = { path = "/healthz", port = 8433, scheme = local.has_tls[service] ? "HTTPS" : "HTTP" }, timeoutSeconds = 5, failureThreshold = 6 }
      }]
    }
  } }
}
