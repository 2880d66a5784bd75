//! A check of Signature Version 4, for a `POST /` with no query.

use aws_lc_rs::{digest, hmac};
use axum::http::HeaderMap;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::secret_of;
use crate::server::header_text;

pub(super) struct Signer<'a> {
    pub key: &'a str,
    pub region: &'a str,
    pub service: &'a str,
}

pub(super) fn verify<'a>(headers: &'a HeaderMap, body: &[u8]) -> Result<Signer<'a>, &'static str> {
    let header = |name: &str| header_text(headers, name);
    let fields = header("authorization").strip_prefix("AWS4-HMAC-SHA256 ").ok_or("not signed")?;
    let field = |name| {
        let mut fields = fields.split(',').map(str::trim);
        fields.find_map(|field| field.strip_prefix(name)).ok_or("the signature lacks a field")
    };
    let (key, scope) = field("Credential=")?.split_once('/').ok_or("there is no scope")?;
    let [day, region, service, "aws4_request"] = scope.split('/').collect::<Vec<_>>()[..] else {
        return Err("the scope is malformed");
    };
    let prefix = if service == "pricing" { "api." } else { "" };
    if header("host") != format!("{prefix}{service}.{region}.amazonaws.com") {
        return Err("the scope is not this host's");
    }
    let date = header("x-amz-date");
    if !date.starts_with(day) || !is_recent(date) {
        return Err("the request has expired");
    }
    // Temporary keys are told by these letters.
    if key.starts_with("ASIA") == header("x-amz-security-token").is_empty() {
        return Err("a session token goes with a temporary key, and with no other");
    }
    let signed = field("SignedHeaders=")?;
    let mut names = headers.keys().map(|name| name.as_str());
    let is_unsigned = |name| !signed.split(';').any(|it| it == name);
    if names.any(|name| (name == "host" || name.starts_with("x-amz-")) && is_unsigned(name)) {
        return Err("a header is not signed");
    }

    let lines: String = signed.split(';').map(|it| format!("{it}:{}\n", header(it))).collect();
    let canonical = format!("POST\n/\n\n{lines}\n{signed}\n{}", sha256(body));
    let text = format!("AWS4-HMAC-SHA256\n{date}\n{scope}\n{}", sha256(canonical.as_bytes()));
    let mac = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let signing_key = scope.split('/').fold(format!("AWS4{}", secret_of(key)).into_bytes(), mac);
    if hex(&mac(signing_key, &text)) != field("Signature=")? {
        return Err("the signature does not match");
    }
    Ok(Signer { key, region, service })
}

/// By the real clock, which is the caller's, and not the vendor's.
fn is_recent(date: &str) -> bool {
    let signed_at = DateTime::strptime("%Y%m%dT%H%M%SZ", date);
    signed_at.and_then(|civil| TimeZone::UTC.to_timestamp(civil)).is_ok_and(|signed_at| {
        signed_at.duration_since(Timestamp::now()).abs() <= SignedDuration::from_mins(5)
    })
}

pub(super) fn sha256(bytes: &[u8]) -> String {
    hex(digest::digest(&digest::SHA256, bytes).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
