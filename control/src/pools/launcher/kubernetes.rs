//! Compute nodes as pods, made from a `PodTemplate`.
//!
//! They are bare pods, because a Deployment would choose for itself which one to stop. A namespace is taken to hold
//! one Tarn cluster.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::{EnvVar, Pod, PodTemplate};
use kube::api::{Api, DeleteParams, ListParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config, ResourceExt};

use super::{Launched, Launcher};

const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "tarn");
const POOL_LABEL: &str = "tarn/pool";

pub struct KubernetesLauncher {
    pods: Api<Pod>,
    templates: Api<PodTemplate>,
    usual_template: String,
}

impl KubernetesLauncher {
    /// It works in the namespace of the file's current context or, without a file, in that of its own pod.
    pub async fn new(kubeconfig: Option<&Path>, usual_template: String) -> Result<Self> {
        let config = match kubeconfig {
            Some(path) => {
                let load = async {
                    Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await
                };
                load.await.with_context(|| format!("cannot use --kubeconfig {}", path.display()))?
            }
            None => Config::incluster().context("this is not a pod with a service account, so give --kubeconfig")?,
        };
        let client = Client::try_from(config).context("cannot set up the client for Kubernetes")?;
        let (pods, templates) = (Api::default_namespaced(client.clone()), Api::default_namespaced(client));
        Ok(Self { pods, templates, usual_template })
    }
}

#[async_trait]
impl Launcher for KubernetesLauncher {
    async fn list(&self) -> Result<Vec<Launched>> {
        let ours = ListParams::default().labels(&format!("{}={},{POOL_LABEL}", MANAGED_BY.0, MANAGED_BY.1));
        let (pods, mut nodes) = (self.pods.list(&ours).await.map_err(plainly)?, Vec::new());
        for pod in pods.items.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
            match pod.status.as_ref().and_then(|status| status.phase.as_deref()) {
                // As after an eviction. Kubernetes does not start such a pod again.
                Some("Failed" | "Succeeded") => self.stop(&pod.name_any()).await?,
                _ => nodes.push(Launched { name: pod.name_any(), pool: pod.labels()[POOL_LABEL].clone() }),
            }
        }
        Ok(nodes)
    }

    async fn start(&self, node: &Launched, template: Option<&str>) -> Result<()> {
        let name = template.unwrap_or(&self.usual_template);
        let template = self.templates.get(name).await.map_err(plainly)?.template.unwrap_or_default();
        let mut pod = Pod { metadata: template.metadata.unwrap_or_default(), spec: template.spec, status: None };
        pod.metadata.name = Some(node.name.clone());
        for (key, value) in [MANAGED_BY, (POOL_LABEL, node.pool.as_str())] {
            pod.labels_mut().insert(key.to_owned(), value.to_owned());
        }
        let container = pod.spec.as_mut().and_then(|spec| spec.containers.first_mut());
        let variables =
            container.with_context(|| format!("template {name} has no container"))?.env.get_or_insert_default();
        for (name, value) in node.variables() {
            variables.retain(|variable| variable.name != name);
            variables.push(EnvVar { name: name.into(), value: Some(value.into()), value_from: None });
        }
        self.pods.create(&PostParams::default(), &pod).await.map(drop).map_err(plainly)
    }

    async fn stop(&self, name: &str) -> Result<()> {
        match self.pods.delete(name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            outcome => outcome.map(drop).map_err(plainly),
        }
    }
}

/// The client's own message repeats the whole answer.
fn plainly(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("Kubernetes says: {}", status.message),
        error => anyhow!("no answer from Kubernetes: {}", anyhow::Error::new(error).root_cause()),
    }
}
