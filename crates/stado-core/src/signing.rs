//! RSA signatures, JSON Web Tokens and deterministic UUIDs.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustls_pki_types::PrivateKeyDer;
use rustls_pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::{Descriptor, ErrorKind, Result};

/// Signs `message` with RSA PKCS#1 v1.5 over SHA-256. The key is PEM, in PKCS#1 or PKCS#8.
pub fn rsa_sha256(vendor: &Descriptor, private_key: &str, message: &[u8]) -> Result<Vec<u8>> {
    // A key that has passed through a variable or a second JSON encoding has `\n` for its breaks.
    let sign = || {
        let key = match PrivateKeyDer::from_pem_slice(private_key.replace("\\n", "\n").as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok()?,
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok()?,
            _ => return None,
        };
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature).ok()?;
        Some(signature)
    };
    sign().ok_or_else(|| {
        vendor.error(
            ErrorKind::CredentialRefused,
            "the credential's private_key is not an RSA key of 2048 bits or more, in PEM and \
             without a passphrase; store it again, from its BEGIN line to its END line",
        )
    })
}

/// A JSON Web Token of `claims`, signed with RS256 by the key that the vendor knows as `key_id`.
pub fn jwt(vendor: &Descriptor, private_key: &str, key_id: &str, claims: &Value) -> Result<String> {
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": key_id});
    let signed = [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = rsa_sha256(vendor, private_key, signed.as_bytes())?;
    Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}

/// A UUID that depends on `parts` alone, for use as an idempotency key.
pub fn derived_uuid(parts: &[&str]) -> String {
    let mut bytes = digest(&SHA256, parts.join("\0").as_bytes()).as_ref()[..16].to_vec();
    // Marked as version 4, which every vendor's check accepts.
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group])).join("-")
}
