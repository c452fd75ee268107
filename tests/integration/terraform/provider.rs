//! The provider against `tarn start`.

use std::fs;

use postgres::{Client, NoTls};
use serde_json::{Value, json};

use super::Workspace;
use crate::harness::{Tarn, ask};
use crate::web::Web;

const TOKEN: &str = "the-operators-test-token";
const APPLY: &str = "apply -auto-approve";
/// One of each resource.
const ALL: &str = r#"
resource "tarn_tenant" "it" {
  name = "acme"
}
resource "tarn_quota" "tenant" {
  tenant          = tarn_tenant.it.name
  max_connections = 100
}
resource "tarn_role" "it" {
  tenant           = tarn_tenant.it.name
  name             = "app"
  password         = "first p@ss/é"
  connection_limit = 5
}
resource "tarn_database" "it" {
  tenant                 = tarn_tenant.it.name
  name                   = "the shop/1"
  owner                  = tarn_role.it.name
  restore_window_seconds = 3600
}
resource "tarn_quota" "database" {
  tenant   = tarn_tenant.it.name
  database = tarn_database.it.name
  max_qps  = 500
}
resource "tarn_branch" "it" {
  tenant = tarn_tenant.it.name
  name   = "preview"
  parent = tarn_database.it.name
}
resource "tarn_api_key" "it" {
  tenant = tarn_tenant.it.name
  name   = "reports"
  scope  = "read"
}
data "tarn_connection_string" "it" {
  tenant   = tarn_tenant.it.name
  database = tarn_database.it.name
  role     = tarn_role.it.name
  password = tarn_role.it.password
}
output "uri" {
  value     = data.tarn_connection_string.it.uri
  sensitive = true
}
output "token" {
  value     = tarn_api_key.it.token
  sensitive = true
}"#;
const SHOP: &str = "/v1/tenants/acme/databases/the%20shop%2F1";

fn start() -> (Tarn, Web) {
    let tarn = Tarn::unstarted().with("TARN_ADMIN_TOKEN", TOKEN).started();
    let operator = Web::anonymous(&tarn).with_token(TOKEN);
    (tarn, operator)
}

fn configured(operator: &Web, resources: &str) -> Workspace {
    let workspace = Workspace::empty().against(operator, TOKEN);
    workspace.configure(resources);
    workspace
}

fn unprotected(resources: &str) -> String {
    let lift = |resources: String, kind| {
        let opening = format!("resource \"tarn_{kind}\" \"it\" {{");
        resources.replace(&opening, &format!("{opening}\ndeletion_protection = false"))
    };
    ["tenant", "database", "branch"].into_iter().fold(resources.to_owned(), lift)
}

fn connect(workspace: &Workspace) -> Client {
    Client::connect(&workspace.output("uri"), NoTls).unwrap()
}

#[test]
fn the_manuals_example_gives_a_connection_string_that_works() {
    let (_tarn, operator) = start();
    let workspace = Workspace::copy_of("example").against(&operator, TOKEN);
    workspace.apply([5, 0, 0]);
    assert_eq!(ask(&mut connect(&workspace), "CREATE TABLE t (); SELECT current_user, current_database()"), "app|shop");
    assert_eq!(operator.get("/v1/tenants/acme/quota")["max_storage_bytes"], 10_u64 << 30);
}

#[test]
fn resources_are_created_changed_put_back_after_drift_and_destroyed() {
    let (_tarn, operator) = start();
    let workspace = configured(&operator, ALL);
    let printed = workspace.apply([7, 0, 0]);
    assert!(!printed.contains("p@ss") && !printed.contains(&workspace.output("token")), "{printed}");
    assert_eq!(ask(&mut connect(&workspace), "CREATE TABLE kept AS SELECT 42"), "");
    let reader = operator.with_token(&workspace.output("token"));
    assert_eq!(reader.get("/v1/tenants/acme/databases/preview")["parent"], "the shop/1");

    let changes = [("\"app\"", "\"web\""), ("first", "second"), ("connection_limit = 5", ""), ("3600", "7200")];
    let changed =
        changes.iter().fold(ALL.replace("max_connections", "max_qps"), |all, (old, new)| all.replace(old, new));
    workspace.configure(&changed);
    workspace.apply([0, 3, 0]);
    let look = "SELECT current_user, rolconnlimit, (TABLE kept) FROM pg_roles WHERE rolname = current_user";
    assert_eq!(ask(&mut connect(&workspace), look), "web|-1|42");
    let quota = operator.get("/v1/tenants/acme/quota");
    assert_eq!((&quota["max_connections"], &quota["max_qps"]), (&Value::Null, &json!(100)));

    operator.ok("PUT /v1/tenants/acme/quota", json!({ "priority": "bulk" }));
    operator.ok("PATCH /v1/tenants/acme/roles/web", json!({ "superuser": true }));
    operator.ok(&format!("PATCH {SHOP}"), json!({ "restore_window_seconds": 60 }));
    operator.ok("DELETE /v1/tenants/acme/databases/preview", Value::Null);
    let key = operator.get("/v1/tenants/acme/keys")["items"][0]["id"].take();
    operator.ok(&format!("DELETE /v1/tenants/acme/keys/{}", key.as_str().unwrap()), Value::Null);
    workspace.apply([2, 3, 0]);
    assert_eq!(operator.get("/v1/tenants/acme/quota"), quota);
    assert_eq!(operator.get("/v1/tenants/acme/roles/web")["superuser"], false);
    assert_eq!(operator.get(SHOP)["restore_window_seconds"], 7200);

    workspace.configure(&unprotected(&changed));
    workspace.apply([0, 3, 0]);
    assert!(workspace.ok("destroy -auto-approve").contains("7 destroyed"));
    assert_eq!(operator.call("GET /v1/tenants/acme", Value::Null).status, 404);
}

#[test]
fn nothing_replaces_or_destroys_a_protected_database() {
    let (_tarn, operator) = start();
    let workspace = configured(&operator, ALL);
    workspace.apply([7, 0, 0]);
    assert_eq!(ask(&mut connect(&workspace), "CREATE TABLE kept AS SELECT 42"), "");
    let audit = operator.get("/v1/audit");
    workspace.assert_refused("destroy -auto-approve", "with its data");
    workspace.assert_refused(&format!("{APPLY} -replace=tarn_branch.it"), "would delete acme/preview");
    let renamed = ALL.replace("the shop/1", "store");
    for (resources, reason) in [
        (renamed.as_str(), "changing name would delete acme/the shop/1"),
        (&unprotected(&renamed), "first apply `deletion_protection = false`"),
        (&ALL.replace("\"acme\"", "\"apex\""), "changing name would delete acme"),
        ("", "with its data"),
    ] {
        workspace.configure(resources);
        workspace.assert_refused(APPLY, reason);
    }
    assert_eq!(operator.get("/v1/audit"), audit);
    workspace.configure(ALL);
    workspace.assert_settled();
    assert_eq!(ask(&mut connect(&workspace), "TABLE kept"), "42");
}

#[test]
fn what_exists_is_imported_and_not_replaced() {
    let (_tarn, operator) = start();
    configured(&operator, ALL).apply([7, 0, 0]);
    let key = operator.get("/v1/tenants/acme/keys")["items"][0]["id"].take();
    let workspace = configured(&operator, ALL);
    workspace.assert_refused("import tarn_database.it acme", "the id is TENANT/NAME");
    workspace.assert_refused("import tarn_database.it acme/absent", "it does not exist");
    let ids = [
        ("tenant.it", "acme"),
        ("quota.tenant", "acme"),
        ("role.it", "acme/app"),
        ("database.it", "acme/the shop/1"),
        ("quota.database", "acme/the shop/1"),
        ("branch.it", "acme/preview"),
        ("api_key.it", &format!("acme/{}", key.as_str().unwrap())),
    ];
    let blocks = ids.map(|(to, id)| format!("import {{\nto = tarn_{to}\nid = \"{id}\"\n}}\n"));
    fs::write(workspace.work().join("imports.tf"), blocks.concat()).unwrap();
    // The role's password is set again, as the server cannot say what it is.
    assert!(workspace.apply([0, 1, 0]).contains("7 imported"));
    assert_eq!(ask(&mut connect(&workspace), "SELECT current_database()"), "the shop/1");
}

#[test]
fn a_failure_names_its_cause_and_leaves_the_state_true() {
    let (mut tarn, operator) = start();
    let workspace = configured(&operator, ALL);
    workspace.apply([7, 0, 0]);
    workspace.configure(&ALL.replace("= tarn_role.it.name\n  restore", "= \"absent\"\n  restore"));
    workspace.assert_refused(APPLY, "\"absent\" does not exist");
    workspace.configure(ALL);
    workspace.ok("plan -detailed-exitcode -refresh=false");

    let url = format!("http://{}", operator.address);
    for (settings, reason) in [
        ("token = \"wrong\"".to_owned(), "needs the operator's token"),
        (format!("url = \"{url}/elsewhere\""), "Error"),
    ] {
        workspace.configure(&format!("provider \"tarn\" {{ {settings} }}{ALL}"));
        workspace.assert_refused(APPLY, reason);
    }
    workspace.configure(&format!("resource \"tarn_compute_pool\" \"it\" {{ name = \"shared\" }}{ALL}"));
    workspace.assert_refused(APPLY, "cluster");
    workspace.configure(ALL);
    tarn.kill();
    workspace.assert_refused(APPLY, &format!("no answer from {url}"));
    assert_eq!(workspace.ok("state list").lines().filter(|line| line.starts_with("tarn_")).count(), 7);
}
