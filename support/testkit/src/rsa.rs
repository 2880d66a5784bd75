//! One RSA key, made for this process, and the checks that a vendor makes of its signatures.

use std::sync::LazyLock;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::Value;

static KEY: LazyLock<RsaKeyPair> =
    LazyLock::new(|| RsaKeyPair::generate(KeySize::Rsa2048).unwrap());

/// The private key as PKCS#8 PEM.
pub fn private_key() -> String {
    pem("PRIVATE KEY", KEY.as_der().unwrap().as_ref())
}

/// The same key as PKCS#1 PEM.
pub fn private_key_in_pkcs1() -> String {
    // What PKCS#8 puts before an RSA key of this size.
    const WRAPPING_BYTES: usize = 26;
    pem("RSA PRIVATE KEY", &KEY.as_der().unwrap().as_ref()[WRAPPING_BYTES..])
}

/// Whether the key made `signature`, with PKCS#1 v1.5 over SHA-256.
pub fn signed(message: &[u8], signature: &[u8]) -> bool {
    let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, KEY.public_key().as_ref());
    public.verify(message, signature).is_ok()
}

/// The header and the claims of a JSON Web Token, if the key signed it with RS256.
pub fn read_jwt(token: &str) -> Option<(Value, Value)> {
    let (message, signature) = token.rsplit_once('.')?;
    let (header, claims) = message.split_once('.')?;
    let part = |text| serde_json::from_slice::<Value>(&URL_SAFE_NO_PAD.decode(text).ok()?).ok();
    let header = part(header)?;
    let claims = part(claims)?;
    let is_signed = signed(message.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?);
    (is_signed && header["alg"] == "RS256").then_some((header, claims))
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
