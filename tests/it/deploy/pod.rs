//! Does the kubelet's part for one container: gives it its files and environment, and runs its program on loopback.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tempfile::TempDir;

use super::cluster::Namespace;
use super::{http, items, string};
use crate::support::*;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub(super) struct Container {
    spec: Value,
    root: TempDir,
    env: BTreeMap<String, String>,
    /// Paths and addresses in the cluster, and what stands for each here.
    stand_ins: Vec<(String, String)>,
}

/// The contents of a ConfigMap or Secret. An optional one that does not exist is empty.
async fn contents(namespace: &Namespace, kind: &str, reference: &Value) -> BTreeMap<String, String> {
    let name = reference.get("secretName").unwrap_or(&reference["name"]);
    let all = namespace.get(kind).await;
    let Some(object) = items(&all["items"]).find(|object| object["metadata"]["name"] == *name) else {
        assert_eq!(reference["optional"], true, "there is no {kind} {name}");
        return BTreeMap::new();
    };
    let decode = |value| match kind {
        "secret" => String::from_utf8(BASE64_STANDARD.decode(string(value)).unwrap()).unwrap(),
        _ => string(value).to_owned(),
    };
    object["data"].as_object().unwrap().iter().map(|(key, value)| (key.clone(), decode(value))).collect()
}

impl Container {
    pub(super) async fn of(namespace: &Namespace, pod: &Value, name: &str) -> Container {
        let spec = items(&pod["initContainers"]).chain(items(&pod["containers"])).find(|found| found["name"] == name);
        let spec = spec.unwrap();
        let (root, env, stand_ins) = (TempDir::new().unwrap(), BTreeMap::new(), Vec::new());
        let mut container = Container { spec: spec.clone(), root, env, stand_ins };
        for mount in items(&spec["volumeMounts"]) {
            let volume = items(&pod["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap_or(&Value::Null);
            let files = match (volume.get("configMap"), volume.get("secret")) {
                (Some(reference), _) => contents(namespace, "configmap", reference).await,
                (_, Some(reference)) => contents(namespace, "secret", reference).await,
                _ => BTreeMap::new(),
            };
            container.mount(string(&mount["mountPath"]), files);
        }
        if pod["automountServiceAccountToken"] == true {
            let token = namespace.token(string(&pod["serviceAccountName"]), &[]).await;
            let ca = fs::read_to_string(namespace.cluster.ca_file()).unwrap();
            container.mount(ACCOUNT, [("token".into(), token), ("ca.crt".into(), ca)].into());
        }
        for source in items(&spec["envFrom"]) {
            container.env.extend(match source.get("secretRef") {
                Some(reference) => contents(namespace, "secret", reference).await,
                None => contents(namespace, "configmap", &source["configMapRef"]).await,
            });
        }
        for variable in items(&spec["env"]) {
            let value = match &variable["valueFrom"]["secretKeyRef"] {
                Value::Null => container.expand(string(&variable["value"])),
                reference => contents(namespace, "secret", reference).await[string(&reference["key"])].clone(),
            };
            container.env.insert(string(&variable["name"]).to_owned(), value);
        }
        container
    }

    fn mount(&mut self, path: &str, files: BTreeMap<String, String>) {
        let folder = self.root.path().join(self.stand_ins.len().to_string());
        fs::create_dir(&folder).unwrap();
        files.iter().for_each(|(name, contents)| fs::write(folder.join(name), contents).unwrap());
        // One path may begin with another.
        self.stand_ins.push((path.to_owned(), folder.display().to_string()));
        self.stand_ins.sort_by_key(|(path, _)| usize::MAX - path.len());
    }

    pub(super) fn with(mut self, address: &str, stand_in: impl ToString) -> Container {
        self.stand_ins.push((address.to_owned(), stand_in.to_string()));
        self
    }

    fn expand(&self, text: &str) -> String {
        self.env.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("$({name})"), value))
    }

    fn localize(&self, text: &str) -> String {
        self.stand_ins.iter().fold(text.to_owned(), |text, (there, here)| text.replace(there, here))
    }

    pub(super) fn args(&self) -> Vec<String> {
        items(&self.spec["args"]).map(|arg| self.localize(&self.expand(string(arg)))).collect()
    }

    /// The number of a port that may be given by name.
    pub(super) fn port(&self, port: &Value) -> u64 {
        let declared =
            items(&self.spec["ports"]).find(|found| found["name"] == *port || found["containerPort"] == *port);
        declared.unwrap_or_else(|| panic!("port {port} is not declared"))["containerPort"].as_u64().unwrap()
    }

    /// Runs Baton as the container says, and has it pass the container's probes.
    pub(super) async fn serve(&self) -> Gateway {
        let args = self.args();
        let [serve, flag, file, rest @ ..] = &args[..] else { panic!("{args:?}") };
        assert_eq!([serve, flag], ["serve", "--config"]);
        let config = self.localize(&fs::read_to_string(file).unwrap());
        let launch = |config: &str| {
            self.env
                .iter()
                .fold(Gateway::launch(config), |launch, (name, value)| launch.env(name, self.localize(value)))
        };
        let probes = format!("0.0.0.0:{}", self.port(&self.spec["readinessProbe"]["httpGet"]["port"]));
        assert!(config.contains(&format!("probes: {probes}")) || rest == ["--probes", &probes], "{config} {rest:?}");

        // With the addresses as they are, since those beyond loopback have rules of their own.
        let (as_given, env) = (self.root.path().join("baton.yaml"), self.env.iter());
        fs::write(&as_given, &config).unwrap();
        run(baton().args(["check", "--offline", "--config"]).arg(as_given).envs(env)).await.success();

        let gateway = launch(&config).arg("--probes=127.0.0.1:0").start().await;
        let address: SocketAddr = gateway.logs().iter().find_map(|line| line["probes"].as_str()?.parse().ok()).unwrap();
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"].map(|name| &self.spec[name]["httpGet"]) {
            assert_eq!(format!("0.0.0.0:{}", self.port(&probe["port"])), probes);
            let reply = http().get(format!("http://{address}{}", string(&probe["path"]))).send().await.unwrap();
            assert_eq!(reply.status(), 200, "{probe}");
        }
        gateway
    }
}
