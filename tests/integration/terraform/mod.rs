//! The Terraform provider and the AWS module, under the real `tofu`.

mod provider;
mod workspace;

pub use self::workspace::Workspace;

#[test]
fn the_aws_module_is_valid_and_passes_its_tests_on_a_mocked_provider() {
    let workspace = Workspace::copy_of("modules/aws");
    workspace.ok("validate");
    let report = workspace.ok("test");
    assert!(report.contains("3 passed, 0 failed"), "{report}");
}
