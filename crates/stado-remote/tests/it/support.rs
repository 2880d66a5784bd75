//! A profile whose every endpoint is on loopback, and a machine's side of a transfer.

use std::collections::HashMap;
use std::fmt::Debug;
use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use stado_config::DataSettings;
use stado_core::async_trait;
use stado_core::credential::Credential;
use stado_model::{Bucket, RemoteUrl, Service, SignedRequest, Storage};
use stado_remote::{Download, KeyStore, Listing, RemoteError, RemoteFile, Remotes};
use stado_vault::VaultError;
use wiremock::{MockServer, ResponseTemplate};

pub const ALICE: Option<&str> = Some("alice");
pub const TOKEN: &str = "hf_secret";

#[derive(Clone, Default)]
pub struct Keys {
    items: HashMap<String, Credential>,
    pub is_down: bool,
}

#[async_trait]
impl KeyStore for Keys {
    async fn read(&self, role: &str, _: &[&str]) -> Result<Credential, VaultError> {
        if self.is_down {
            return Err(VaultError::unavailable(std::io::Error::other("the store is down")));
        }
        Ok(self.items.get(role).cloned().unwrap_or_else(|| Credential::new(role)))
    }
}

pub struct Setup {
    pub settings: DataSettings,
    pub storage: Storage,
    pub keys: Keys,
}

impl Setup {
    pub fn at(origin: &str) -> Self {
        let endpoint = || origin.parse().unwrap();
        let settings = DataSettings {
            s3_endpoint: Some(endpoint()),
            s3_region: Some("us-east-1".into()),
            gcs_endpoint: Some(endpoint()),
            azure_endpoint: Some(endpoint()),
            hugging_face_endpoint: endpoint(),
            allow_read: Vec::new(),
            allow_write: Vec::new(),
            url_lifetime: Duration::from_mins(15),
            max_files: 1000,
        };
        Self { settings, storage: Storage::Folder("unused".into()), keys: Keys::default() }
    }

    pub fn key(mut self, role: &str, fields: &[(&str, &str)]) -> Self {
        let with = |key: Credential, (name, value): &(&str, &str)| key.with_field(name, value);
        self.keys.items.insert(role.into(), fields.iter().fold(Credential::new(role), with));
        self
    }

    /// The key's id is its role, so that a request shows which key signed it.
    pub fn s3_key(self, role: &str) -> Self {
        self.key(role, &[("access_key_id", role), ("secret_access_key", "s3-secret")])
    }

    pub fn token(self) -> Self {
        self.key("data-huggingface", &[("token", TOKEN)])
    }

    pub fn allow(mut self, read: &[&str], write: &[&str]) -> Self {
        self.settings.allow_read = read.iter().copied().map(url).collect();
        self.settings.allow_write = write.iter().copied().map(url).collect();
        self
    }

    pub fn store(self, endpoint: &str, name: &str, prefix: &str) -> Self {
        let bucket = Bucket {
            service: Service::S3,
            endpoint: Some(endpoint.into()),
            name: name.into(),
            prefix: prefix.into(),
            region: "store-region".into(),
        };
        Self { storage: Storage::Bucket(bucket), ..self }
    }

    pub fn open(&self) -> Remotes {
        Remotes::new(&self.settings, &self.storage, self.keys.clone())
    }
}

pub async fn mock() -> (MockServer, Setup) {
    let server = MockServer::builder().start().await;
    let setup = Setup::at(&server.uri());
    (server, setup)
}

pub fn url(text: &str) -> RemoteUrl {
    text.parse().unwrap()
}

pub fn file(path: &str, bytes: u64, version: &str) -> RemoteFile {
    RemoteFile { path: path.into(), bytes: Some(bytes), version: version.into() }
}

pub fn paths(listing: &Listing) -> Vec<&str> {
    listing.files.iter().map(|file| file.path.as_str()).collect()
}

#[track_caller]
pub fn direct(download: Result<Download, RemoteError>) -> SignedRequest {
    match download.unwrap() {
        Download::Direct(request) => request,
        Download::Relay => panic!("it is relayed"),
    }
}

pub fn request(method: Method, signed: &SignedRequest) -> RequestBuilder {
    let request = stado_store::http_client(true).build().unwrap().request(method, &signed.url);
    signed.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
}

/// Also checks that the message has no secret.
#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T, RemoteError>, part: &str) -> RemoteError {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(part), "{error}\nlacks {part:?}");
    let shown = format!("{error} {error:?}");
    for secret in [TOKEN, "s3-secret", "Signature=", "sig="] {
        assert!(!shown.contains(secret), "{shown}");
    }
    error
}

/// Modelled on the ListObjectsV2 examples of S3's API reference.
pub fn s3_page(objects: &[(&str, u64)], next: Option<&str>) -> ResponseTemplate {
    let mut xml = format!("<ListBucketResult><IsTruncated>{}</IsTruncated>", next.is_some());
    for (key, size) in objects {
        xml += &format!(
            "<Contents><Key>{key}</Key><ETag>&quot;v1&quot;</ETag><Size>{size}</Size></Contents>"
        );
    }
    if let Some(next) = next {
        xml += &format!("<NextContinuationToken>{next}</NextContinuationToken>");
    }
    ResponseTemplate::new(200).set_body_string(xml + "</ListBucketResult>")
}

pub fn s3_error(status: u16, code: &str) -> ResponseTemplate {
    let xml = format!("<Error><Code>{code}</Code><Message>X-Amz-Signature=1</Message></Error>");
    ResponseTemplate::new(status).set_body_string(xml)
}
