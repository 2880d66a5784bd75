//! The sandbox that a launch asks for.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use stado_core::Result;
use stado_core::gpu_cloud::LaunchRequest;

use crate::descriptor;

const LONGEST_NAME: usize = 120;
/// What fits in 64 KiB of base64.
const LARGEST_SCRIPT_BYTES: usize = 48_000;
const LONGEST_LEASE: Duration = Duration::from_hours(30 * 24);

pub(crate) fn body(request: &LaunchRequest) -> Result<Value> {
    // Null is no lease, and leaving it out is an hour. A longer one, cut, would end a job early.
    let lease = request.lifetime.filter(|time| *time <= LONGEST_LEASE);
    let mut body = json!({
        "name": request.name_within(descriptor(), LONGEST_NAME)?,
        "type": request.offer.instance_type,
        "ttlSeconds": lease.map(|time| time.as_secs().max(1)),
        // Otherwise the owner's GitHub token and other logins are copied into the machine.
        "noEnv": true,
        // Otherwise the end of the lease erases the disk, which may hold a result.
        "snapshots": true,
        "failFast": true,
    });
    if let Some(script) = request.script_within(descriptor(), LARGEST_SCRIPT_BYTES)? {
        body["setupScript"] = json!(as_root(script));
    }
    Ok(body)
}

/// Box runs its setup script as `user`, under bash whatever its first line says.
fn as_root(script: &str) -> String {
    const RUN: &str = r#"f=$(mktemp) && base64 -d >"$f" && chmod 700 "$f" && exec "$f""#;
    format!("sudo -H sh -c '{RUN}' <<'END'\n{}\nEND\n", STANDARD.encode(script))
}
