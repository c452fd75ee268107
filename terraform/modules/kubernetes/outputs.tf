locals {
  host = "${kubernetes_service_v1.clients.metadata[0].name}.${local.namespace}.svc"
}

output "url" {
  description = "The console and the HTTP API, from inside the Kubernetes cluster."
  value       = "${var.tls_secret == null ? "http" : "https"}://${local.host}:8433"
}

output "postgres_address" {
  description = "Where PostgreSQL clients inside the Kubernetes cluster connect."
  value       = "${local.host}:5432"
}
