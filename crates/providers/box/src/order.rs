//! Builds the request that creates a sandbox.

use base64::prelude::*;
use stado_core::prelude::*;

use crate::descriptor;

const MAX_NAME_LENGTH: usize = 120;
/// The most that fits in 64 KiB of base64.
const MAX_SCRIPT_BYTES: usize = 48_000;
const MAX_LEASE: Duration = Duration::from_hours(30 * 24);

pub(crate) fn body(request: &LaunchRequest) -> Result<Value> {
    // Null means no lease, and omitting it means an hour. Shortening a lease that is too long would
    // end a job early.
    let lease = request.lifetime.filter(|time| *time <= MAX_LEASE);
    let mut body = json!({
        "name": request.name_within(descriptor(), MAX_NAME_LENGTH)?,
        "type": request.offer.instance_type,
        "ttlSeconds": lease.map(|time| time.as_secs().max(1)),
        // Otherwise the owner's GitHub token and other logins are copied into the machine.
        "noEnv": true,
        // Otherwise the end of the lease erases the disk, which may hold a result.
        "snapshots": true,
        "failFast": true,
    });
    if let Some(script) = request.script_within(descriptor(), MAX_SCRIPT_BYTES)? {
        body["setupScript"] = json!(as_root(script));
    }
    Ok(body)
}

/// Box runs its setup script as `user`, under bash whatever its first line says.
fn as_root(script: &str) -> String {
    const RUN: &str = r#"f=$(mktemp) && base64 -d >"$f" && chmod 700 "$f" && exec "$f""#;
    format!("sudo -H sh -c '{RUN}' <<'END'\n{}\nEND\n", BASE64_STANDARD.encode(script))
}
