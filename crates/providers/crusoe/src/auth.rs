//! Crusoe's request signature.

use aws_lc_rs::hmac;
use base64::prelude::*;
use stado_core::prelude::*;
use url::form_urlencoded;

use crate::descriptor;

pub(crate) fn sign(request: &mut Request, credential: &Credential, now: Timestamp) -> Result<()> {
    let secret = credential.expose("secret_key").trim_end_matches('=');
    let secret = BASE64_URL_SAFE_NO_PAD.decode(secret).map_err(|_| {
        let problem = format!(
            "the secret_key of {credential:?} is not URL-safe base64; store it again, as Crusoe \
             showed it"
        );
        descriptor().error(ErrorKind::CredentialRefused, problem)
    })?;
    let timestamp = format!("{now:.0}");
    let signature = signature(&secret, request.method().as_str(), request.url(), &timestamp);
    *request = request.clone().with_header(descriptor(), "x-crusoe-timestamp", &timestamp)?;
    let key_id = credential.expose("access_key_id");
    request.set_bearer(descriptor(), &format!("1.0:{key_id}:{signature}"))
}

fn signature(secret: &[u8], method: &str, url: &Url, timestamp: &str) -> String {
    let message = format!("{}\n{}\n{method}\n{timestamp}\n", url.path(), canonical_query(url));
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
    BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&key, message.as_bytes()))
}

fn canonical_query(url: &Url) -> String {
    let mut pairs: Vec<_> = url.query_pairs().collect();
    // The sort is stable: the values of one name keep their order.
    pairs.sort_by(|a, b| a.0.cmp(&b.0));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    // Crusoe escapes as Go does, which differs from a form in these two characters.
    query.replace('*', "%2A").replace("%7E", "~")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sample secret from Crusoe's API reference.
    const SECRET: &str = "uZFGf918DmiBUwBWv8lnEg";
    const TIME: &str = "2026-11-01T20:00:00Z";

    fn url(target: &str) -> Url {
        format!("https://api.cloud.crusoe.ai/v1/{target}").parse().unwrap()
    }

    #[test]
    fn signatures_match_the_published_vectors() {
        let secret = BASE64_URL_SAFE_NO_PAD.decode(SECRET).unwrap();
        for (method, target, time, expected) in [
            (
                "GET",
                "capacities?product_name=a100.8x&location=us-northcentral1-a",
                "2022-03-01T01:23:45+09:00",
                "iKuNhKlbPR3_RUNRTQJhikY-HNtmGKACr3_GV2LbEJM",
            ),
            ("GET", "capacities", TIME, "kmM-w48t1ZcjJuMYIaW8x5Hqt-Gbdt9Qrj5tYqNTNAI"),
            (
                "GET",
                "capacities?product_name=l40s-48gb.1x&location=us%20east&product_name=a100-80gb.8x",
                TIME,
                "vrq83Xj-sGcfkS4pGKerMqFynZ8T6kbJaD-1fgoxwsY",
            ),
        ] {
            assert_eq!(signature(&secret, method, &url(target), time), expected, "{target}");
        }
    }

    #[test]
    fn a_padded_secret_signs_a_launch_as_openssl_does_in_whole_seconds() {
        let credential = Credential::new("the test")
            .with_field("access_key_id", "id")
            .with_field("secret_key", &format!("{SECRET}=="));
        let instances = url("projects/p1/compute/vms/instances");
        let mut request = Request::new("launch", Method::POST, &instances, &[]);
        sign(&mut request, &credential, "2026-11-01T20:00:00.25Z".parse().unwrap()).unwrap();
        assert_eq!(request.headers()["x-crusoe-timestamp"], TIME);
        assert_eq!(
            request.headers()["authorization"],
            "Bearer 1.0:id:E1myfgpsknzbPXBniwFSbyKtfF_qqOEnK6Vq8pQeIpc"
        );
    }

    #[test]
    fn a_page_token_is_escaped_as_go_escapes_it() {
        let query = canonical_query(&url("x?next_token=a%2Bb/c%3d*~%257E&limit=1"));
        assert_eq!(query, "limit=1&next_token=a%2Bb%2Fc%3D%2A~%257E");
    }
}
