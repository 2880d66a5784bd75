//! The script that every rented machine boots, and the token that is its only secret.

use std::time::Duration;

use aws_lc_rs::hmac;
use stado_core::{Arch, Descriptor, text};
use stado_model::{Enrolment, MachineId};

/// How a rented machine reaches the coordinator.
#[derive(Debug, Clone, PartialEq)]
pub struct Route {
    /// A host and port.
    pub address: String,
    /// The coordinator's certificate, as base64 of its DER form.
    pub certificate: String,
    /// Base64 of the SHA-256 of its public key, as curl pins it.
    pub pin: String,
    /// The processor that the agent on offer is built for.
    pub agent_arch: Arch,
}

/// The token of one machine. It is derived, so a launch of several steps can be resumed with the
/// same script and no token is stored.
pub fn token(secret: &str, machine: MachineId) -> String {
    let tag = hmac::sign(&signing_key(secret), &machine.0.to_be_bytes());
    format!("{}.{}", machine.0, hex::encode(tag))
}

/// The machine that `presented` is the token of.
pub fn machine_of(secret: &str, presented: &str) -> Option<MachineId> {
    let (id, tag) = presented.split_once('.')?;
    let (id, tag): (u32, _) = (id.parse().ok()?, hex::decode(tag).ok()?);
    hmac::verify(&signing_key(secret), &id.to_be_bytes(), &tag).ok().map(|()| MachineId(id))
}

/// The secret part of whatever in `text` looks like a token, even one that is cut short.
pub(crate) fn tokens_in(text: &str) -> impl Iterator<Item = &str> {
    text.split('.').skip(1).filter_map(|rest| {
        let digits = rest.bytes().take_while(u8::is_ascii_hexdigit).count();
        (digits >= 32).then(|| &rest[..digits])
    })
}

pub(crate) fn without_tokens(text: &str) -> String {
    tokens_in(text).fold(text.to_owned(), |text, token| text::redact(&text, token))
}

fn signing_key(secret: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())
}

pub fn script(
    name: &str,
    token: &str,
    route: &Route,
    vendor: &Descriptor,
    abandon_after: Duration,
) -> String {
    let enrolment = Enrolment {
        address: route.address.clone(),
        certificate: route.certificate.clone(),
        token: token.to_owned(),
        abandon_after_seconds: abandon_after.as_secs(),
        self_release: vendor.self_release.map(str::to_owned),
    };
    // The address is the one value here that a person wrote. The JSON is a single line.
    include_str!("startup.sh")
        .replace("@NAME@", name)
        .replace("@TOKEN@", token)
        .replace("@PIN@", &route.pin)
        .replace("@ADDRESS@", &route.address.replace('\'', r"'\''"))
        .replace("@ENROLMENT@", &serde_json::json!(enrolment).to_string())
}

/// What `script` would leave for the agent, for simulated machines that run no script.
pub fn enrolment_in(script: &str) -> Option<Enrolment> {
    script.lines().find_map(|line| serde_json::from_str(line).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_opens_only_its_own_machine_in_its_own_deployment() {
        let token = token("secret", MachineId(7));
        assert_eq!(machine_of("secret", &token), Some(MachineId(7)));
        assert_eq!(machine_of("another", &token), None);
        for forged in [&token.replacen('7', "8", 1), &token[..20], "7.", "7", ""] {
            assert_eq!(machine_of("secret", forged), None, "{forged}");
        }
    }

    #[test]
    fn the_script_fits_in_4000_bytes_with_the_longest_name_and_address() {
        let route = Route {
            address: format!("{}:65535", "h".repeat(253)),
            certificate: "c".repeat(600),
            pin: "p".repeat(44),
            agent_arch: Arch::X86_64,
        };
        let (token, vendor) = (token("s", MachineId(u32::MAX)), Descriptor::new("acme", "Acme"));
        let script = script(&"n".repeat(50), &token, &route, &vendor, Duration::from_hours(1));
        assert!(script.len() < 4000, "{}", script.len());
        assert_eq!(enrolment_in(&script).map(|enrolment| enrolment.token), Some(token));
    }
}
