//! Each worker's token and SSH key.
//!
//! Both are derived from the deployment's secret. Neither is stored, and a launch that takes
//! several steps is resumed with the same script.

use aws_lc_rs::hmac;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use stado_core::text;
use stado_model::{HostId, MachineId, WorkerId};

/// The token that authenticates this worker's agent, and no other.
pub fn token(secret: &str, worker: WorkerId) -> String {
    let label = match worker {
        WorkerId::Machine(id) => format!("m{}", id.0),
        WorkerId::Host(id) => format!("h{}", id.0),
        WorkerId::ThisHost => "c".to_owned(),
    };
    format!("{label}.{}", hex::encode(hmac::sign(&key(secret), label.as_bytes())))
}

/// The worker whose token is `presented`, if it is valid.
pub fn worker_of(secret: &str, presented: &str) -> Option<WorkerId> {
    let (label, tag) = presented.split_once('.')?;
    hmac::verify(&key(secret), label.as_bytes(), &hex::decode(tag).ok()?).ok()?;
    match label.split_at_checked(1)? {
        ("m", number) => Some(WorkerId::Machine(MachineId(number.parse().ok()?))),
        ("h", number) => Some(WorkerId::Host(HostId(number.parse().ok()?))),
        ("c", "") => Some(WorkerId::ThisHost),
        _ => None,
    }
}

/// The Ed25519 seed of the key that logs in to this one machine.
pub fn ssh_seed(secret: &str, machine: MachineId) -> [u8; 32] {
    let mut seed = [0; 32];
    seed.copy_from_slice(
        hmac::sign(&key(secret), format!("ssh {}", machine.0).as_bytes()).as_ref(),
    );
    seed
}

/// The machine's public key, as a line of `authorized_keys`.
pub fn ssh_public_key(secret: &str, machine: MachineId) -> Option<String> {
    const HEADER: &[u8] = b"\0\0\0\x0bssh-ed25519\0\0\0\x20";
    let pair = Ed25519KeyPair::from_seed_unchecked(&ssh_seed(secret, machine)).ok()?;
    let blob = [HEADER, pair.public_key().as_ref()].concat();
    Some(format!("ssh-ed25519 {}", BASE64_STANDARD.encode(blob)))
}

/// The secret part of whatever in `text` looks like a token, even a truncated one.
pub(crate) fn tokens_in(text: &str) -> impl Iterator<Item = &str> {
    text.split('.').skip(1).filter_map(|rest| {
        let digits = rest.bytes().take_while(u8::is_ascii_hexdigit).count();
        (digits >= 32).then(|| &rest[..digits])
    })
}

pub(crate) fn without_tokens(text: &str) -> String {
    tokens_in(text).fold(text.to_owned(), |text, token| text::redact(&text, token))
}

fn key(secret: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_authenticates_only_its_own_worker_in_its_own_deployment() {
        let machine = WorkerId::Machine(MachineId(7));
        let host = WorkerId::Host(HostId(7));
        assert_eq!(worker_of("secret", &token("secret", host)), Some(host));
        assert_eq!(
            worker_of("secret", &token("secret", WorkerId::ThisHost)),
            Some(WorkerId::ThisHost)
        );
        let token = token("secret", machine);
        assert_eq!(worker_of("secret", &token), Some(machine));
        assert_eq!(worker_of("another", &token), None);
        let edited = [token.replacen('7', "8", 1), token.replacen('m', "h", 1)];
        for forged in [&edited[0], &edited[1], &token[..20], "m7.", "m7", ""] {
            assert_eq!(worker_of("secret", forged), None, "{forged}");
        }
    }

    #[test]
    fn each_machine_has_an_ssh_key_of_its_own_that_its_token_does_not_reveal() {
        let [first, second] = [1, 2].map(|id| ssh_public_key("secret", MachineId(id)).unwrap());
        assert!(first.starts_with("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI") && first != second);
        let token = token("secret", WorkerId::Machine(MachineId(1)));
        assert!(!token.contains(&hex::encode(ssh_seed("secret", MachineId(1)))));
    }
}
