//! Sets up the launcher that control's flags ask for.

use anyhow::{Context, Result};
use tarn_control::cluster::Registry;
use tarn_control::pools::{KubernetesLauncher, Launcher, LocalLauncher};
use tokio::process::Command;

use super::Member;
use crate::data_folder::{ADMIN_PASSWORD, ADMIN_TOKEN};
use crate::flags::{ControlFlags, LauncherKind, MemberFlags};

pub(super) async fn start(
    flags: &ControlFlags,
    member: &Member,
    registry: &Registry,
) -> Result<Option<Box<dyn Launcher>>> {
    let launching = &flags.launching;
    Ok(Some(match launching.launcher {
        None => return Ok(None),
        Some(LauncherKind::Local) => Box::new(local(flags, member, registry)?),
        Some(LauncherKind::Kubernetes) => {
            Box::new(KubernetesLauncher::new(launching.kubeconfig.as_deref(), launching.pod_template.clone()).await?)
        }
    }))
}

/// A node takes every other setting from the `TARN_*` variables that it inherits.
fn local(flags: &ControlFlags, member: &Member, registry: &Registry) -> Result<LocalLauncher> {
    let (ControlFlags { process, member: MemberFlags { zone, cluster_cert, cluster_key, cluster_ca, .. }, .. }, host) =
        (flags, member.host());
    let files = [
        ("TARN_CLUSTER_CERT", cluster_cert),
        ("TARN_CLUSTER_KEY", cluster_key),
        ("TARN_CLUSTER_CA", cluster_ca),
        ("TARN_TLS_CERT", &process.tls_cert),
        ("TARN_TLS_KEY", &process.tls_key),
    ];
    let any_port = Some(format!("{host}:0"));
    let texts = [
        ("TARN_STORE", &process.store),
        ("TARN_ZONE", zone),
        ("TARN_LISTEN", &any_port),
        ("TARN_PG_ADDR", &any_port),
        ("TARN_HTTP_ADDR", &Some("127.0.0.1:0".to_owned())),
    ];
    let files = files.into_iter().filter_map(|(name, path)| Some((name, path.clone()?.into_os_string())));
    let variables: Vec<_> =
        files.chain(texts.into_iter().filter_map(|(name, text)| Some((name, text.clone()?.into())))).collect();
    let (program, controls) = (std::env::current_exe()?, registry.controls());
    let command = move || {
        let mut command = Command::new(&program);
        command
            .args(["compute", "--unbound-cores"])
            .envs(variables.clone())
            .env("TARN_CONTROL", controls.borrow().join(","));
        command.env_remove("TARN_ADVERTISE").env_remove(ADMIN_TOKEN.variable).env_remove(ADMIN_PASSWORD.variable);
        command
    };
    let folder = flags.launching.launch_dir.clone().unwrap_or_else(|| process.data.join("nodes"));
    LocalLauncher::new(&folder, command).with_context(|| format!("cannot use --launch-dir {}", folder.display()))
}
