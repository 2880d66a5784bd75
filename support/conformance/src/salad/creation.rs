//! What Salad accepts as a new container group.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use stado_sim::{Container, Order};

use crate::packed::unpacked;

/// Text that the firewall before the API refuses in a command.
const FIREWALLED: [&str; 2] = ["/etc/ssh", "; curl"];

#[derive(Deserialize)]
struct Body {
    name: String,
    replicas: u32,
    autostart_policy: bool,
    container: Spec,
    country_codes: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    image: String,
    priority: String,
    resources: Resources,
    command: Vec<String>,
    #[serde(default)]
    environment_variables: BTreeMap<String, String>,
    registry_authentication: Option<Login>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Resources {
    cpu: u32,
    memory: u64,
    #[serde(default)]
    gpu_classes: Vec<String>,
    shm_size: Option<u64>,
    storage_amount: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Login {
    Basic { username: String, password: String },
    DockerHub { username: String, personal_access_token: String },
}

/// The machine that `body` asks for. `classes` has the GPU classes' names by their ids.
pub(super) fn order(body: &Value, classes: &BTreeMap<String, String>) -> Result<Order> {
    let body = Body::deserialize(body)?;
    body.check()?;
    let Body { name, container: spec, .. } = body;
    let instance_type = match spec.resources.gpu_classes.first() {
        Some(id) => classes.get(id).context("there is no such GPU class")?.clone(),
        None => format!("cpu-{}x{}gb", spec.resources.cpu, spec.resources.memory as f64 / 1024.0),
    };
    // Salad takes this, and the container then fails to start on most hosts.
    let needs_blackwell =
        spec.image.starts_with("nvidia/cuda:12.8") && !spec.resources.gpu_classes.is_empty();
    ensure!(!needs_blackwell || instance_type.contains("5090"), "only an RTX 5090 has CUDA 12.8");
    let mut order = Order::new(&name, instance_type);
    order.script = unpacked(&spec.environment_variables);
    let command = spec.command.iter().map(|element| element.trim().to_owned()).collect();
    let mut container = Container::new(spec.image, command);
    container.environment = spec.environment_variables;
    container.environment.insert("SALAD_CONTAINER_GROUP_NAME".into(), name);
    container.environment.insert("SALAD_MACHINE_ID".into(), Container::ID.into());
    container.login = spec.registry_authentication.map(|login| match login {
        Login::Basic { username, password }
        | Login::DockerHub { username, personal_access_token: password } => (username, password),
    });
    order.container = Some(container);
    Ok(order)
}

impl Body {
    fn check(&self) -> Result<()> {
        let Self { name, container: spec, .. } = self;
        let is_name = (2..=63).contains(&name.len())
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && !name.ends_with('-')
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        ensure!(is_name, "the name does not match the pattern");
        ensure!(
            self.replicas == 1 && self.autostart_policy,
            "only one started replica is modelled"
        );
        let is_code = |code: &String| code.len() == 2 && *code == code.to_lowercase();
        let are_codes = |codes: &Vec<_>| !codes.is_empty() && codes.iter().all(is_code);
        ensure!(self.country_codes.iter().all(are_codes), "the country codes are not valid");
        let priorities = ["high", "medium", "low", "batch"];
        ensure!(priorities.contains(&&*spec.priority), "there is no such priority");

        let fits = |text: &String| (1..=1000).contains(&text.len()) && !text.contains('\n');
        let mut texts = spec.command.iter().chain(spec.environment_variables.values());
        ensure!(spec.command.len() <= 100 && texts.all(fits), "a command or variable does not fit");
        let is_refused = |text: &String| FIREWALLED.iter().any(|words| text.contains(words));
        ensure!(!spec.command.iter().any(is_refused), "the command is refused");

        let size = &spec.resources;
        ensure!((1..=16).contains(&size.cpu) && size.memory >= 1024, "the size is not sold");
        ensure!(size.shm_size.is_none_or(|mib| mib >= 64), "shm_size is too small");
        ensure!(size.storage_amount.is_none_or(|bytes| bytes >= 1 << 30), "storage is too small");
        Ok(())
    }
}
