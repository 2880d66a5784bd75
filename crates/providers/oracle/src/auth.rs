//! Oracle's request signature, version 1.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use stado_core::prelude::*;
use stado_core::signing;
use url::Position;

use crate::{descriptor, wire};

const BODY_HASH: &str = "x-content-sha256";

pub(crate) struct OracleApi;

#[async_trait]
impl VendorApi for OracleApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        let key_id = ["tenancy", "user", "fingerprint"].map(|field| credential.expose(field));
        if key_id.iter().any(|part| part.contains(['"', '\\', '/'])) {
            let problem = format!(
                "the tenancy, user or fingerprint of {credential:?} contains a quote or a slash; \
                 store the two OCIDs and the fingerprint alone"
            );
            return Err(descriptor().error(ErrorKind::CredentialRefused, problem));
        }
        let date = Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
        let message = signing_string(request, &date);
        let headers = signed_headers(request, &date);
        let private_key = credential.expose("private_key");
        let signature = signing::rsa_sha256(descriptor(), private_key, message.as_bytes())?;
        let authorization = format!(
            "Signature version=\"1\",headers=\"{}\",keyId=\"{}\",algorithm=\"rsa-sha256\",\
             signature=\"{}\"",
            Vec::from_iter(headers.iter().map(|(name, _)| *name)).join(" "),
            key_id.join("/"),
            BASE64_STANDARD.encode(signature),
        );
        // The HTTP client sets the other headers.
        for (name, value) in headers.iter().filter(|(name, _)| ["date", BODY_HASH].contains(name)) {
            *request = request.clone().with_header(descriptor(), name, value)?;
        }
        request.set_secret_header(descriptor(), AUTHORIZATION, &authorization)
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        wire::classify(request, response)
    }
}

/// The text that is signed for `request` when it is sent at `date`.
pub fn signing_string(request: &Request, date: &str) -> String {
    let headers = signed_headers(request, date).into_iter();
    Vec::from_iter(headers.map(|(name, value)| format!("{name}: {value}"))).join("\n")
}

fn signed_headers(request: &Request, date: &str) -> Vec<(&'static str, String)> {
    let method = request.method();
    let url = request.url();
    let body = request.body();
    let target = &url[Position::BeforePath..Position::AfterQuery];
    let mut headers = vec![
        ("date", date.to_owned()),
        ("(request-target)", format!("{} {target}", method.as_str().to_lowercase())),
        ("host", url.authority().to_owned()),
    ];
    if method == Method::POST {
        let content_type = request.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        headers.extend([
            ("content-length", body.len().to_string()),
            ("content-type", content_type.unwrap_or_default().to_owned()),
            (BODY_HASH, BASE64_STANDARD.encode(digest(&SHA256, body))),
        ]);
    }
    headers
}
