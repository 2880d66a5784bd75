//! A real S3 or Azure server on loopback, which checks every signature.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use reqwest::Method;
use stado_model::{DataRole, MultipartUpload, RemoteUrl, Service, SignedRequest};
use stado_remote::{Remotes, Upload};

use crate::support::*;

/// A new folder in the server's bucket.
struct Folder {
    service: Service,
    url: RemoteUrl,
    setup: Setup,
}

impl Folder {
    fn new() -> Self {
        Self::with_key(|value| value)
    }

    fn with_key(change_secret: impl Fn(String) -> String) -> Self {
        let variable = |name| std::env::var(name).expect(name);
        let bucket: url::Url = variable("STADO_TEST_BUCKET").parse().unwrap();
        assert_eq!(bucket.host_str(), Some("127.0.0.1"), "the bucket must be on loopback");
        let backend = variable("STADO_TEST_BUCKET_BACKEND");
        let service = Service::ALL.into_iter().find(|it| it.as_str() == backend).unwrap();
        let mut key: BTreeMap<String, String> =
            serde_json::from_str(&variable("STADO_TEST_BUCKET_KEY")).unwrap();
        let secret = key.get_mut(service.fields()[1]).unwrap();
        *secret = change_secret(secret.clone());
        let fields =
            Vec::from_iter(key.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let mut setup = Setup::at(&bucket.origin().ascii_serialization())
            .key(&DataRole::Bucket(service).name(), &fields);
        setup.settings.s3_region = None;
        let name = bucket.path_segments().unwrap().next_back().unwrap();
        let url = url(&format!("{}://{name}/{:x}", service.scheme(), fastrand::u64(..)));
        Self { service, url, setup }
    }

    /// It remembers nothing, like a coordinator that has just started.
    fn remotes(&self) -> Remotes {
        self.setup.open()
    }

    fn at(&self, path: &str) -> RemoteUrl {
        self.url.join(path).unwrap()
    }

    async fn signed_put(&self, path: &str, bytes: usize) -> SignedRequest {
        match self.remotes().begin_upload(&self.at(path), None, bytes as u64).await.unwrap() {
            Upload::Single(request) => request,
            parts => panic!("{parts:?}"),
        }
    }

    async fn put(&self, path: &str, content: &str) {
        send(&self.signed_put(path, content.len()).await, content.as_bytes()).await;
    }

    async fn signed_get(&self, path: &str) -> SignedRequest {
        let listing = self.remotes().list(&self.at(path), None).await.unwrap();
        assert_eq!(paths(&listing), [""], "{path}");
        direct(self.remotes().download(&self.at(path), None, None, &listing.files[0]).await)
    }

    /// Sends all the parts of `content`, the last one first.
    async fn send_parts(&self, path: &str, content: &[u8]) -> (MultipartUpload, Vec<String>) {
        let object = self.at(path);
        let begun = self.remotes().begin_upload(&object, None, content.len() as u64).await;
        let Upload::Parts(upload) = begun.unwrap() else { panic!("it is one request") };
        let mut etags = Vec::new();
        for index in (0..upload.part_count()).rev() {
            let signed = self.remotes().sign_part(&object, None, &upload, index).await.unwrap();
            let range = upload.part(index).unwrap();
            etags
                .insert(0, send(&signed, &content[range.start as usize..range.end as usize]).await);
        }
        (upload, etags)
    }
}

/// Returns the ETag. SeaweedFS answers 500 for a while after it starts.
async fn send(signed: &SignedRequest, body: &[u8]) -> String {
    let put =
        async || request(Method::PUT, signed).body(body.to_vec()).send().await?.error_for_status();
    let is_starting =
        |error: &reqwest::Error| error.status().is_some_and(|it| it.is_server_error());
    let sent =
        put.retry(ConstantBuilder::new().with_max_times(30)).when(is_starting).await.unwrap();
    sent.headers().get("etag").map_or(String::new(), |etag| etag.to_str().unwrap().into())
}

async fn status(signed: &SignedRequest) -> u16 {
    request(Method::GET, signed).send().await.unwrap().status().as_u16()
}

fn large_content() -> Vec<u8> {
    Vec::from_iter((0..MultipartUpload::MIN_PART_BYTES + 1000).map(|n| (n % 251) as u8))
}

#[tokio::test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
async fn odd_keys_are_written_listed_read_and_deleted() {
    let folder = Folder::new();
    let mut names =
        ["a b", "a+b", "100%", "a%20b", "a#b?c", "é/日本.txt", "a&b=<c>'\"", "x/(y)~*!@:,;[z]"];
    names.sort_unstable();
    for name in names {
        folder.put(&format!("d +%é/{name}"), name).await;
    }
    folder.put("d +%é2/neighbour", "x").await;
    let (remotes, source) = (folder.remotes(), folder.at("d +%é"));
    let listing = remotes.list(&source, None).await.unwrap();
    assert_eq!(paths(&listing), names);
    for file in &listing.files {
        assert_eq!(file.bytes, Some(file.path.len() as u64));
        let get = direct(remotes.download(&source, None, None, file).await);
        assert_eq!(
            request(Method::GET, &get).send().await.unwrap().text().await.unwrap(),
            file.path
        );
        for _ in 0..2 {
            remotes.delete(&source.join(&file.path).unwrap(), None).await.unwrap();
        }
    }
    assert!(remotes.list(&source, None).await.unwrap_err().is_not_found());
    assert_eq!(paths(&remotes.list(&folder.url, None).await.unwrap()), ["d +%é2/neighbour"]);
}

#[tokio::test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
async fn a_download_takes_ranges_and_fails_once_the_object_has_changed() {
    let folder = Folder::new();
    folder.put("empty", "").await;
    assert_eq!(status(&folder.signed_get("empty").await).await, 200);
    folder.put("a", "0123456789").await;
    let get = folder.signed_get("a").await;
    let part = request(Method::GET, &get).header("range", "bytes=3-5").send().await.unwrap();
    assert_eq!((part.status().as_u16(), part.text().await.unwrap()), (206, "345".to_owned()));
    let other = SignedRequest { url: get.url.replace("/a?", "/empty?"), ..get.clone() };
    assert_eq!(status(&other).await, 403);
    folder.put("a", "9876543210").await;
    assert_eq!(status(&get).await, 412);
}

#[tokio::test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
async fn a_url_expires_and_is_renewed() {
    let mut folder = Folder::new();
    folder.put("a", "x").await;
    folder.setup.settings.url_lifetime = Duration::from_secs(1);
    let get = folder.signed_get("a").await;
    let expiry = async {
        while status(&get).await == 200 {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_mins(2), expiry).await.unwrap();
    assert_eq!(status(&get).await, 403);
    folder.setup.settings.url_lifetime = Duration::from_mins(15);
    assert_eq!(status(&folder.signed_get("a").await).await, 200);
}

#[tokio::test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
async fn an_upload_in_parts_survives_restarts_and_a_repeated_completion() {
    let folder = Folder::new();
    let (object, content) = (folder.at("large é+%"), large_content());
    let (upload, etags) = folder.send_parts("large é+%", &content).await;
    assert!(folder.remotes().list(&object, None).await.unwrap_err().is_not_found());
    for _ in 0..2 {
        folder.remotes().complete_upload(&object, None, &upload, &etags).await.unwrap();
    }
    let get = request(Method::GET, &folder.signed_get("large é+%").await).send().await.unwrap();
    assert!(get.bytes().await.unwrap() == content);
}

#[tokio::test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
async fn an_aborted_upload_leaves_the_old_object() {
    let folder = Folder::new();
    let object = folder.at("a");
    folder.put("a", "old").await;
    let (upload, etags) = folder.send_parts("a", &large_content()).await;
    for _ in 0..2 {
        folder.remotes().abort_upload(&object, None, &upload).await.unwrap();
    }
    if folder.service == Service::S3 {
        assert_error(
            folder.remotes().complete_upload(&object, None, &upload, &etags).await,
            "begin it again",
        );
    }
    assert_eq!(folder.remotes().list(&object, None).await.unwrap().files[0].bytes, Some(3));
}

#[tokio::test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
async fn a_wrong_key_a_missing_key_and_a_missing_bucket_are_told_apart() {
    let folder = Folder::new();
    folder.remotes().check_writable(&folder.url, None).await.unwrap();
    assert!(folder.remotes().list(&folder.url, None).await.unwrap_err().is_not_found());
    let missing = url(&format!("{}://no-such-bucket/a", folder.service.scheme()));
    assert_error(folder.remotes().list(&missing, None).await, "the bucket does not exist");

    let wrong = Folder::with_key(|secret| format!("AAAA{secret}"));
    assert_error(wrong.remotes().list(&wrong.url, None).await, "refused the key");
    assert_error(wrong.remotes().check_writable(&wrong.url, None).await, "refused the key");
    if folder.service == Service::S3 {
        let without_key = Setup { keys: Keys::default(), ..folder.setup }.open();
        assert_error(without_key.list(&folder.url, None).await, "--role data-s3");
    }
}
