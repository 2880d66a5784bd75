//! Downloads the remote files of a manifest: many at once, and a large one in several ranges.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use stado_content::{Download, Entry, Kind, NewFile, make_folders};
use stado_model::SignedRequest;
use stado_protocol::remote::{FileAccess, MAX_FILES, RelayRequest, Version};
use tokio::sync::{Mutex, Semaphore};

use super::fetch::Fetch;
use super::http::Http;
use super::retry::Retries;
use super::{CONCURRENT_REQUESTS, ask, blocking};
use crate::data::transfer::{Client, Progress, TransferError};

const RANGE_BYTES: u64 = 32 << 20;

type Result<T> = std::result::Result<T, TransferError>;

pub struct RemoteDownload<'a> {
    client: &'a Client,
    /// The manifest's route.
    path: &'a str,
    progress: &'a Progress,
    download: &'a Download,
    http: Http,
    requests: Semaphore,
}

/// A file that is being downloaded.
struct Target<'a> {
    name: String,
    bytes: Option<u64>,
    file: Arc<File>,
    /// All of its ranges share one, and renew it once.
    url: &'a Mutex<SignedRequest>,
}

impl<'a> RemoteDownload<'a> {
    pub fn new(
        client: &'a Client,
        path: &'a str,
        progress: &'a Progress,
        download: &'a Download,
    ) -> Self {
        let requests = Semaphore::new(CONCURRENT_REQUESTS);
        Self { client, path, progress, download, http: Http::default(), requests }
    }

    /// Each file appears complete or not at all.
    pub async fn run(&self) -> Result<()> {
        let entries = self.download.manifest.entries();
        let is_remote = |index: &usize| matches!(entries[*index].kind, Kind::Remote { .. });
        let indexes = Vec::from_iter((0..entries.len()).filter(is_remote));
        self.progress.add_total(indexes.iter().map(|index| entries[*index].bytes()).sum());
        let batches = Vec::from_iter(indexes.chunks(MAX_FILES).map(<[usize]>::to_vec));
        let sign = |batch: Vec<usize>| async move {
            let names = Vec::from_iter(batch.iter().map(|index| name_of(&entries[*index])));
            let signed = batch.into_iter().zip(self.sign(&names).await?);
            Result::Ok(stream::iter(signed).map(Result::Ok))
        };
        // A batch is signed only when its turn is near, since its URLs expire.
        let files = stream::iter(batches).then(sign).try_flatten().boxed();
        let download = |(index, access): (usize, FileAccess)| self.file(&entries[index], access);
        files.try_for_each_concurrent(CONCURRENT_REQUESTS, download).boxed().await
    }

    async fn sign(&self, names: &[String]) -> Result<Vec<FileAccess>> {
        let signed: Vec<_> = ask(self.client, format!("{}/urls", self.path), &names).await?;
        (signed.len() == names.len()).then_some(signed).ok_or(TransferError::BadAnswer)
    }

    async fn file(&self, entry: &Entry, access: FileAccess) -> Result<()> {
        let Kind::Remote { bytes, version } = &entry.kind else { return Ok(()) };
        let (root, owned) = (self.download.root.clone(), entry.clone());
        let (new, file) = blocking(move || create(&root, &owned)).await?;
        match access {
            FileAccess::Relay => self.relay(entry, &file).await?,
            FileAccess::Direct(url) => {
                let url = &Mutex::new(url);
                let target = Target { name: name_of(entry), bytes: *bytes, file, url };
                self.direct(&target, !Version::parse(version).etag.is_empty()).await?;
            }
        }
        let (entry, modes) = (entry.clone(), self.download.modes);
        blocking(move || new.finish(&entry, modes)).await
    }

    /// Ranges of a file that is not pinned to a version could mix two versions.
    async fn direct(&self, target: &Target<'_>, is_pinned: bool) -> Result<()> {
        let Some(bytes) = target.bytes.filter(|bytes| is_pinned && *bytes > RANGE_BYTES) else {
            return self.fetch(target, None, is_pinned).await.map(|_| ());
        };
        // A server that has no ranges answers the first with the whole file.
        let first = self.fetch(target, Some(0..1 << 20), is_pinned).await?;
        let starts = stream::iter((first..bytes).step_by(RANGE_BYTES as usize));
        let fetch = |start: u64| {
            self.fetch(target, Some(start..bytes.min(start.saturating_add(RANGE_BYTES))), is_pinned)
        };
        let mut ranges = starts.map(fetch).buffer_unordered(CONCURRENT_REQUESTS).boxed();
        while ranges.try_next().await?.is_some() {}
        Ok(())
    }

    /// Fetches a range or the whole file, and continues after a cut. Returns where it ended.
    async fn fetch(
        &self,
        target: &Target<'_>,
        range: Option<Range<u64>>,
        is_pinned: bool,
    ) -> Result<u64> {
        let _request = self.requests.acquire().await;
        let mut fetch = Fetch::new(target.file.clone(), target.bytes, range, is_pinned);
        let mut retries = Retries::default();
        loop {
            let url = target.url.lock().await.clone();
            let furthest = fetch.furthest();
            let failure = match fetch.run(&self.http, &url, self.progress).await {
                Ok(end) => return Ok(end),
                Err(failure) => failure,
            };
            if fetch.furthest() > furthest {
                retries = Retries::default();
            }
            let needs_new_url = failure.needs_new_url();
            retries.wait(failure).await?;
            if needs_new_url {
                self.renew(target, &url).await?;
            }
        }
    }

    async fn renew(&self, target: &Target<'_>, expired: &SignedRequest) -> Result<()> {
        let mut url = target.url.lock().await;
        if *url == *expired {
            match self.sign(std::slice::from_ref(&target.name)).await?.pop() {
                Some(FileAccess::Direct(renewed)) => *url = renewed,
                _ => return Err(TransferError::BadAnswer),
            }
        }
        Ok(())
    }

    async fn relay(&self, entry: &Entry, file: &Arc<File>) -> Result<()> {
        let mut position = 0;
        while position < entry.bytes() {
            let request = RelayRequest { path: name_of(entry), range: position..entry.bytes() };
            let _turn = self.client.turn().await;
            let text: String = ask(self.client, format!("{}/relay", self.path), &request).await?;
            let piece = BASE64_STANDARD.decode(text).ok().filter(|piece| !piece.is_empty());
            let piece = piece.ok_or(TransferError::BadAnswer)?;
            let (file, length) = (file.clone(), piece.len() as u64);
            blocking(move || file.write_all_at(&piece, position)).await?;
            self.progress.add_done(length);
            position += length;
        }
        Ok(())
    }
}

fn name_of(entry: &Entry) -> String {
    entry.path.to_string_lossy().into_owned()
}

/// It blocks.
fn create(root: &Path, entry: &Entry) -> io::Result<(NewFile, Arc<File>)> {
    if let Some(folder) = entry.path.parent() {
        fs::create_dir_all(root)?;
        make_folders(root, folder)?;
    }
    let new = NewFile::create(&entry.path_in(root), entry, true)?;
    let file = new.file.try_clone()?;
    Ok((new, file.into()))
}
