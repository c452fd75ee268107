output "url" {
  description = "The console and the HTTP API."
  value       = "${var.tls == null ? "http" : "https"}://${local.host}"
}

output "postgres_address" {
  description = "Where PostgreSQL clients connect."
  value       = local.settings.TARN_ADVERTISE_PG
}

output "load_balancer" {
  description = "What the name in `tls` must point at."
  value       = { dns_name = aws_lb.this.dns_name, zone_id = aws_lb.this.zone_id }
}

output "store" {
  description = "The bucket and the prefix."
  value       = local.settings.TARN_STORE
}

output "admin_token" {
  description = "The operator's token."
  value       = aws_secretsmanager_secret_version.this["TARN_ADMIN_TOKEN"].secret_string
  sensitive   = true
}

output "admin_password" {
  description = "The first password of role postgres in tenant default."
  value       = aws_secretsmanager_secret_version.this["TARN_ADMIN_PASSWORD"].secret_string
  sensitive   = true
}
