//! The console in headless Chromium. Each story is a script in `tests/console`, and has a server of its own.

use std::fs;

use serde_json::Value;

use crate::harness::{Tarn, stdout_of};
use crate::web::Web;

const STORIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/console");

fn tell(story: &str) {
    let tarn = Tarn::start();
    let [story, browser] = [story, "browser"].map(|name| fs::read_to_string(format!("{STORIES}/{name}.mjs")).unwrap());
    let link = tarn.printed("Console: ").unwrap();
    stdout_of(tarn.node(&[("story.mjs", &story), ("browser.mjs", &browser)]).arg(link.split(' ').next().unwrap()));
}

#[test]
fn a_newcomer_signs_in_connects_branches_and_restores() {
    tell("databases");
}

#[test]
fn the_editor_completes_marks_errors_cancels_and_exports() {
    tell("editor");
}

#[test]
fn tables_are_imported_filtered_and_edited() {
    tell("tables");
}

#[test]
fn a_viewer_is_refused_and_a_tenant_cannot_reach_another() {
    tell("access");
}

#[test]
fn every_page_is_accessible_in_light_dark_and_narrow() {
    tell("pages");
}

#[test]
fn the_page_admits_only_its_own_scripts() {
    let tarn = Tarn::start();
    let page = Web::anonymous(&tarn).call("GET /console/t/any/sql", Value::Null);
    let policy = page.header("content-security-policy");
    assert!(policy.starts_with("default-src 'none'; script-src 'self';") && !policy.contains("unsafe"), "{policy}");
    assert!(policy.contains("frame-ancestors 'none'"), "{policy}");
}
