//! The request that creates a node.

use stado_core::container::{self, Entrance, PackedScript};
use stado_core::prelude::*;

use crate::Config;
use crate::config::is_name;
use crate::descriptor;
use crate::wire::GpuClass;

/// Not 8000, 8080 or 8888, which a job may want.
const GATEWAY_PORT: u16 = 8722;

/// The script is too long for a command, and the API's firewall blocks some of its text. So it
/// is packed into variables, and the command only unpacks it.
pub(crate) fn packed_script(request: &LaunchRequest) -> Result<PackedScript> {
    if !is_name(&request.name) {
        let problem = format!(
            "`{}` cannot name a container group; write 2 to 63 lower-case letters, digits and \
             inner hyphens, beginning with a letter",
            request.name
        );
        return Err(descriptor().unsupported(problem));
    }
    PackedScript::new(descriptor(), request, Entrance::WebSocket(GATEWAY_PORT))
}

pub(crate) fn body(
    request: &LaunchRequest,
    script: &PackedScript,
    config: &Config,
    class: Option<&GpuClass>,
) -> Value {
    let image = request.image.as_deref().unwrap_or(config.image_for(&request.offer));
    let mut body = json!({
        "name": request.name,
        "replicas": 1,
        "autostart_policy": true,
        "restart_policy": "always",
        "container": {
            "image": image,
            "priority": config.priority,
            "resources": resources(request, config, class),
            "command": ["/bin/sh", "-c", script.command],
            "environment_variables": script.variables,
        },
        // The gateway takes no key on a WebSocket, so only sshd controls access.
        "networking": {"protocol": "http", "port": GATEWAY_PORT, "auth": false},
    });
    if !config.country_codes.is_empty() {
        body["country_codes"] = json!(config.country_codes);
    }
    if let Some(login) = &request.registry_login {
        let user = login.expose("username");
        let password = login.expose("password");
        body["container"]["registry_authentication"] = match container::registry_of(image) {
            "docker.io" => {
                json!({"docker_hub": {"username": user, "personal_access_token": password}})
            }
            _ => json!({"basic": {"username": user, "password": password}}),
        };
    }
    body
}

fn resources(request: &LaunchRequest, config: &Config, class: Option<&GpuClass>) -> Value {
    let offer = &request.offer;
    let memory = offer.memory.unwrap_or(config.memory).as_mib();
    let storage = request.disk.unwrap_or(Size::ZERO).max(config.storage);
    let (min, max) = class.map_or((None, None), |c| (c.min_storage, c.max_storage));
    let storage_bytes = storage.as_mib().saturating_mul(1 << 20);
    let mut resources = json!({
        "cpu": offer.cpus.unwrap_or(config.cpus),
        "memory": memory,
        // A PyTorch data loader passes batches through it, and overruns the default of 64 MB.
        "shm_size": memory / 2,
        "storage_amount": storage_bytes.max(min.unwrap_or(0)).min(max.unwrap_or(u64::MAX)),
    });
    if let Some(class) = class {
        resources["gpu_classes"] = json!([class.id]);
    }
    resources
}
