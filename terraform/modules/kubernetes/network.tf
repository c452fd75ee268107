# Clients reach only compute, which also passes on the console and the API.

resource "kubernetes_service_v1" "clients" {
  metadata {
    name        = "tarn"
    namespace   = local.namespace
    annotations = var.service.annotations
  }
  spec {
    type     = var.service.type
    selector = merge(local.labels.compute, { "tarn/pool" = "shared" })
    port {
      name        = "postgres"
      port        = 5432
      target_port = 5433
    }
    port {
      name = "http"
      port = 8433
    }
  }
}

# Gives control and the log their names. They must find each other in order to become ready.
resource "kubernetes_service_v1" "peers" {
  metadata {
    name      = "tarn-peers"
    namespace = local.namespace
  }
  spec {
    cluster_ip                  = "None"
    publish_not_ready_addresses = true
    selector                    = local.app
    port {
      port = 7400
    }
  }
}

resource "kubernetes_network_policy_v1" "peers" {
  metadata {
    name      = "tarn-peers"
    namespace = local.namespace
  }
  spec {
    policy_types = ["Ingress"]
    pod_selector {
      match_labels = local.app
    }
    ingress {
      from {
        pod_selector {
          match_labels = local.app
        }
      }
    }
  }
}

resource "kubernetes_network_policy_v1" "clients" {
  metadata {
    name      = "tarn-clients"
    namespace = local.namespace
  }
  spec {
    policy_types = ["Ingress"]
    pod_selector {
      match_labels = local.labels.compute
    }
    ingress {
      ports {
        port = 5433
      }
      ports {
        port = 8433
      }
    }
  }
}
