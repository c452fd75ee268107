# A tenant with a database, a branch of it, and a role for an application.

terraform {
  required_providers {
    tarn = { source = "terraform.local/tarn/tarn" }
  }
}

# The address and the token come from TARN_URL and TARN_TOKEN.
provider "tarn" {}

resource "tarn_tenant" "acme" {
  name = "acme"
}

resource "tarn_quota" "acme" {
  tenant            = tarn_tenant.acme.name
  max_connections   = 100
  max_storage_bytes = 10 * pow(2, 30)
}

resource "tarn_role" "app" {
  tenant = tarn_tenant.acme.name
  name   = "app"
}

resource "tarn_database" "shop" {
  tenant = tarn_tenant.acme.name
  name   = "shop"
  owner  = tarn_role.app.name
}

resource "tarn_branch" "preview" {
  tenant              = tarn_tenant.acme.name
  name                = "preview"
  parent              = tarn_database.shop.name
  deletion_protection = false
}

data "tarn_connection_string" "shop" {
  tenant   = tarn_tenant.acme.name
  database = tarn_database.shop.name
  role     = tarn_role.app.name
  password = tarn_role.app.password
}

output "uri" {
  value     = data.tarn_connection_string.shop.uri
  sensitive = true
}
