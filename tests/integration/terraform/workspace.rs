//! A folder in which `tofu` runs. It finds providers only in a mirror on disk.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{stdout_of, tool};
use crate::web::Web;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/terraform");
const HEADER: &str = r#"terraform {
  required_providers { tarn = { source = "terraform.local/tarn/tarn" } }
}
"#;

pub struct Workspace {
    folder: TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Workspace {
    /// With Tarn's provider, and no resources yet.
    pub fn empty() -> Self {
        Self::initialised(|work| fs::write(work.join("main.tf"), HEADER).unwrap())
    }

    /// Of a folder under `terraform`.
    pub fn copy_of(source: &str) -> Self {
        Self::initialised(|work| {
            _ = stdout_of(Command::new("cp").arg("-R").arg(format!("{SOURCES}/{source}/.")).arg(work))
        })
    }

    fn initialised(fill: impl FnOnce(&Path)) -> Self {
        let workspace = Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new() };
        let mirror = workspace.folder.path().join("mirror");
        let install = concat!(env!("CARGO_MANIFEST_DIR"), "/tools/install-provider");
        stdout_of(Command::new(install).arg(env!("CARGO_BIN_EXE_terraform-provider-tarn")).arg(&mirror));
        // OpenTofu looks for these under its own registry's name, and follows links only to folders of a platform.
        let others = [tool("../plugins/registry.terraform.io"), mirror.join("registry.opentofu.org")];
        for provider in ["hashicorp/aws", "hashicorp/kubernetes"] {
            let version = others[0].join(provider).read_dir().unwrap().next().unwrap().unwrap();
            let (platform, copy) =
                (version.path().read_dir().unwrap().next().unwrap().unwrap(), others[1].join(provider));
            fs::create_dir_all(copy.join(version.file_name())).unwrap();
            symlink(platform.path(), copy.join(version.file_name()).join(platform.file_name())).unwrap();
        }
        let settings = format!("provider_installation {{\n filesystem_mirror {{ path = {mirror:?} }}\n}}");
        fs::write(workspace.folder.path().join("tofurc"), settings).unwrap();
        fs::create_dir(workspace.work()).unwrap();
        fill(&workspace.work());
        workspace.ok("init");
        workspace
    }

    pub fn with(mut self, variable: &'static str, value: impl ToString) -> Self {
        self.variables.push((variable, value.to_string()));
        self
    }

    pub fn against(self, web: &Web, token: &str) -> Self {
        self.with("TARN_URL", format!("http://{}", web.address)).with("TARN_TOKEN", token)
    }

    pub fn work(&self) -> PathBuf {
        self.folder.path().join("work")
    }

    /// Replaces the configuration of an [`empty`](Self::empty) workspace.
    pub fn configure(&self, resources: &str) {
        fs::write(self.work().join("main.tf"), format!("{HEADER}{resources}\n")).unwrap();
    }

    fn run(&self, words: &str) -> Output {
        let mut command = Command::new(tool("tofu"));
        command.env_clear().current_dir(self.work()).envs(self.variables.iter().cloned());
        command.env("HOME", self.folder.path()).env("TF_CLI_CONFIG_FILE", self.folder.path().join("tofurc"));
        command.envs([("CHECKPOINT_DISABLE", "1"), ("TF_INPUT", "0"), ("TF_CLI_ARGS", "-no-color")]);
        command.envs([("AWS_ACCESS_KEY_ID", "none"), ("AWS_SECRET_ACCESS_KEY", "none")]);
        command.env("AWS_EC2_METADATA_DISABLED", "true").args(words.split(' ')).output().unwrap()
    }

    #[track_caller]
    pub fn ok(&self, words: &str) -> String {
        let output = self.run(words);
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success(), "tofu {words} failed:\n{printed}");
        printed
    }

    #[track_caller]
    pub fn assert_refused(&self, words: &str, reason: &str) {
        let output = self.run(words);
        let said = String::from_utf8(output.stderr).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(!output.status.success() && said.contains(reason), "tofu {words}: {said}");
    }

    /// Applies, checks how many resources it added, changed and destroyed, and gives what it printed.
    #[track_caller]
    pub fn apply(&self, [added, changed, destroyed]: [u32; 3]) -> String {
        let printed = self.ok("apply -auto-approve");
        assert!(printed.contains(&format!("{added} added, {changed} changed, {destroyed} destroyed")), "{printed}");
        self.assert_settled();
        printed
    }

    #[track_caller]
    pub fn assert_settled(&self) {
        self.ok("plan -detailed-exitcode");
    }

    pub fn output(&self, name: &str) -> String {
        let outputs: Value = serde_json::from_str(&self.ok("output -json")).unwrap();
        outputs[name]["value"].as_str().unwrap().to_owned()
    }
}
