//! What the coordinator calls. Each call checks the access rules before it does anything else.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use stado_config::DataSettings;
use stado_model::{
    DataRole, Location, MultipartUpload, RemotePath, RemoteUrl, RepositoryUrl, SignedRequest,
    Storage,
};

use crate::access::Rules;
use crate::bucket::{BucketClient, Buckets, UploadTerms};
use crate::http::{self, Http};
use crate::hugging_face::{HubClient, Token};
use crate::keys::Keys;
use crate::{Access, KeyStore, Listing, Problem, RemoteError, RemoteFile, Result, web};

pub type ByteStream = BoxStream<'static, Result<Bytes, RemoteError>>;

/// How a machine gets a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Download {
    /// A GET, which may redirect. The answer 412 means that the file changed after it was listed.
    Direct(SignedRequest),
    /// Only the coordinator can get it, with [`Remotes::read`].
    Relay,
}

/// How a machine sends a file. Either way, it replaces the object at once or not at all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Upload {
    /// One PUT of the whole file.
    Single(SignedRequest),
    Parts(MultipartUpload),
}

/// Buckets, repositories and the web, as one profile may use them. Clones share their caches.
///
/// In every call, `user` is the remote user who submitted the job, or none for the owner.
#[derive(Clone)]
pub struct Remotes {
    rules: Arc<Rules>,
    keys: Arc<Keys>,
    http: Arc<Http>,
    buckets: Arc<Buckets>,
}

impl Remotes {
    /// Nothing is read or requested yet.
    pub fn new(settings: &DataSettings, storage: &Storage, keys: impl KeyStore) -> Self {
        let store = match storage {
            Storage::Bucket(bucket) => Some(bucket.clone()),
            Storage::Folder(_) => None,
        };
        let rules = Arc::new(Rules { settings: settings.clone(), store });
        let keys = Arc::new(Keys::new(keys));
        let http = Arc::new(Http::default());
        let buckets = Arc::new(Buckets::new(rules.clone(), keys.clone(), http.clone()));
        Self { rules, keys, http, buckets }
    }

    /// How long the URLs that this signs are valid. Hugging Face sets the lifetime of its own.
    pub fn url_lifetime(&self) -> Duration {
        self.rules.settings.url_lifetime
    }

    /// Applies the profile's rules to `url` and all that is below it. It makes no request.
    pub fn check_access(
        &self,
        url: &RemoteUrl,
        user: Option<&str>,
        access: Access,
    ) -> Result<(), RemoteError> {
        self.rules.check(url, user, access).map_err(|problem| RemoteError::at(url, problem))
    }

    /// The file that `url` names, or else the files below it. It also checks that one can be read.
    pub async fn list(&self, url: &RemoteUrl, user: Option<&str>) -> Result<Listing, RemoteError> {
        let max_files = self.rules.settings.max_files;
        self.checked(url, user, Access::Read, async {
            match url.location() {
                Location::Bucket(url) => {
                    self.buckets.client(url).await?.list(&url.path, max_files).await
                }
                Location::HuggingFace(url) => self.hub(url, user).await?.list(max_files).await,
                Location::Web(url) if user.is_none() => web::list(&self.http, url).await,
                // A request would let the user probe the coordinator's network.
                Location::Web(_) => Ok(Listing::of_file(None, String::new())),
            }
        })
        .await
    }

    /// How to get a file of the listing of `url`, whose revision is `revision`. Call it again to
    /// renew a URL that has expired.
    pub async fn download(
        &self,
        url: &RemoteUrl,
        user: Option<&str>,
        revision: Option<&str>,
        file: &RemoteFile,
    ) -> Result<Download, RemoteError> {
        self.checked(url, user, Access::Read, async {
            let file_url = url.join(&file.path)?;
            match url.location() {
                Location::Bucket(url) => {
                    let client = self.buckets.client(url).await?;
                    let path = file_path(&file_url)?;
                    let signed =
                        client.sign_download(&url.path, path, &file.version, self.url_lifetime());
                    signed.await.map(Download::Direct)
                }
                Location::HuggingFace(url) => {
                    self.hub(url, user)
                        .await?
                        .download(revision, file_path(&file_url)?.as_str())
                        .await
                }
                Location::Web(url) => {
                    let headers = http::if_match(&file.version).into_iter().collect();
                    Ok(Download::Direct(SignedRequest { url: url.to_string(), headers }))
                }
            }
        })
        .await
    }

    /// Reads a file whose download is a [`Download::Relay`]. `range` is cut at the file's end, and
    /// the stream has exactly those bytes or ends with an error.
    pub async fn read(
        &self,
        url: &RemoteUrl,
        user: Option<&str>,
        revision: Option<&str>,
        file: &RemoteFile,
        range: Range<u64>,
    ) -> Result<ByteStream, RemoteError> {
        self.checked(url, user, Access::Read, async {
            let (Location::HuggingFace(repository), Some(bytes)) = (url.location(), file.bytes)
            else {
                return Err(Problem::InvalidRequest("only a repository's files are relayed"));
            };
            let file_url = url.join(&file.path)?;
            let range = range.start..range.end.min(bytes);
            if range.is_empty() {
                return Ok(stream::empty().boxed());
            }
            let hub = self.hub(repository, user).await?;
            let chunks = hub.read(revision, file_path(&file_url)?.as_str(), range).await?;
            Ok(chunks.map_err(move |problem| RemoteError::at(&file_url, problem)).boxed())
        })
        .await
    }

    /// Asks the service whether files can be written below `url`, so that a job does not find out
    /// when it ends. It creates no object.
    pub async fn check_writable(
        &self,
        url: &RemoteUrl,
        user: Option<&str>,
    ) -> Result<(), RemoteError> {
        self.checked(url, user, Access::Write, async {
            let Location::Bucket(url) = url.location() else { return Err(Problem::ReadOnly) };
            self.buckets.client(url).await?.check_writable(&url.path, self.terms(user)).await
        })
        .await
    }

    /// Begins to write the object at `url`. For a [`Upload::Single`], call it again to renew the URL.
    pub async fn begin_upload(
        &self,
        url: &RemoteUrl,
        user: Option<&str>,
        bytes: u64,
    ) -> Result<Upload, RemoteError> {
        self.checked(url, user, Access::Write, async {
            let (client, key) = self.object(url).await?;
            client.begin_upload(key, bytes, self.terms(user)).await
        })
        .await
    }

    /// The PUT of one part. Keep the `ETag` header of its answer, or an empty string if it has none.
    pub async fn sign_part(
        &self,
        url: &RemoteUrl,
        user: Option<&str>,
        upload: &MultipartUpload,
        index: u32,
    ) -> Result<SignedRequest, RemoteError> {
        self.checked(url, user, Access::Write, async {
            let (client, key) = self.object(url).await?;
            client.sign_part(key, upload, index, self.terms(user)).await
        })
        .await
    }

    /// Joins the parts, whose `etags` are in order. It is safe to repeat.
    pub async fn complete_upload(
        &self,
        url: &RemoteUrl,
        user: Option<&str>,
        upload: &MultipartUpload,
        etags: &[String],
    ) -> Result<(), RemoteError> {
        self.checked(url, user, Access::Write, async {
            let (client, key) = self.object(url).await?;
            client.complete(key, upload, etags).await
        })
        .await
    }

    /// Discards the parts, which are billed until then. It is safe to repeat.
    pub async fn abort_upload(
        &self,
        url: &RemoteUrl,
        user: Option<&str>,
        upload: &MultipartUpload,
    ) -> Result<(), RemoteError> {
        self.checked(url, user, Access::Write, async {
            let (client, key) = self.object(url).await?;
            client.abort(key, upload).await
        })
        .await
    }

    /// Deletes one object, and nothing below it. It is safe to repeat.
    pub async fn delete(&self, url: &RemoteUrl, user: Option<&str>) -> Result<(), RemoteError> {
        self.checked(url, user, Access::Write, async {
            let (client, key) = self.object(url).await?;
            client.delete(key).await
        })
        .await
    }

    async fn checked<T>(
        &self,
        url: &RemoteUrl,
        user: Option<&str>,
        access: Access,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T, RemoteError> {
        self.check_access(url, user, access)?;
        call.await.map_err(|problem| RemoteError::at(url, problem))
    }

    fn terms(&self, user: Option<&str>) -> UploadTerms {
        UploadTerms { ttl: self.url_lifetime(), is_owner: user.is_none() }
    }

    async fn object<'a>(&self, url: &'a RemoteUrl) -> Result<(Arc<BucketClient>, &'a str)> {
        let Location::Bucket(bucket) = url.location() else { return Err(Problem::ReadOnly) };
        let key = file_path(url)?.as_str();
        Ok((self.buckets.client(bucket).await?, key))
    }

    async fn hub<'a>(
        &'a self,
        url: &'a RepositoryUrl,
        user: Option<&str>,
    ) -> Result<HubClient<'a>> {
        let token = match self.rules.may_use_token(url, user) {
            true => {
                self.keys.get(DataRole::HuggingFace).await?.map_or(Token::Missing, Token::Stored)
            }
            false => Token::Withheld,
        };
        let hub = self.rules.settings.hugging_face_endpoint.to_string().parse();
        let hub = hub.map_err(|_| Problem::InvalidRequest("the hub's endpoint is malformed"))?;
        Ok(HubClient { http: &self.http, hub, url, token })
    }
}

/// A signed request without a key would list, create or delete the bucket itself.
fn file_path(url: &RemoteUrl) -> Result<&RemotePath> {
    let path = match url.location() {
        Location::Bucket(url) => Some(&url.path),
        Location::HuggingFace(url) => Some(&url.path),
        Location::Web(_) => None,
    };
    path.filter(|path| !path.is_folder())
        .ok_or(Problem::InvalidRequest("it names a folder, and not a file"))
}
