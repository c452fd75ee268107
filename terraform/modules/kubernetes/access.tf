# The namespace, what the pods are told, and what they may do.

locals {
  namespace = kubernetes_namespace_v1.this.metadata[0].name
  variables = merge({ TARN_ADVERTISE_PG = "tarn.${var.namespace}.svc:5432" }, var.settings, {
    TARN_STORE     = var.store
    TARN_CONTROL   = join(",", [for number in range(2) : "tarn-control-${number}.tarn-peers.${var.namespace}.svc:7400"])
    TARN_DATA      = "/data/tarn"
    TARN_LISTEN    = "0.0.0.0:7400"
    TARN_HTTP_ADDR = "0.0.0.0:8433"
    TARN_PG_ADDR   = "0.0.0.0:5433"
  })
}

resource "kubernetes_namespace_v1" "this" {
  metadata {
    name   = var.namespace
    labels = { "pod-security.kubernetes.io/enforce" = "restricted" }
  }
}

resource "kubernetes_secret_v1" "cluster" {
  metadata {
    name      = "tarn"
    namespace = local.namespace
  }
  data = merge(var.store_credentials, { TARN_CLUSTER_SECRET = var.secrets.cluster_secret })
}

resource "kubernetes_secret_v1" "control" {
  metadata {
    name      = "tarn-control"
    namespace = local.namespace
  }
  data = { TARN_ADMIN_TOKEN = var.secrets.admin_token, TARN_ADMIN_PASSWORD = var.secrets.admin_password }
}

resource "kubernetes_service_account_v1" "this" {
  for_each = toset(["tarn", "tarn-control"])
  metadata {
    name        = each.key
    namespace   = local.namespace
    annotations = var.service_account_annotations
  }
  automount_service_account_token = each.key == "tarn-control"
}

resource "kubernetes_role_v1" "launcher" {
  metadata {
    name      = "tarn-launcher"
    namespace = local.namespace
  }
  rule {
    api_groups = [""]
    resources  = ["pods"]
    verbs      = ["list", "create", "delete"]
  }
  rule {
    api_groups = [""]
    resources  = ["podtemplates"]
    verbs      = ["get"]
  }
}

resource "kubernetes_role_binding_v1" "launcher" {
  metadata {
    name      = "tarn-launcher"
    namespace = local.namespace
  }
  role_ref {
    api_group = "rbac.authorization.k8s.io"
    kind      = "Role"
    name      = kubernetes_role_v1.launcher.metadata[0].name
  }
  subject {
    kind      = "ServiceAccount"
    name      = kubernetes_service_account_v1.this["tarn-control"].metadata[0].name
    namespace = local.namespace
  }
}
