//! Lists a repository at one commit.

use reqwest::{Method, Response};
use serde::Deserialize;
use url::{Url, form_urlencoded};

use super::HubClient;
use super::client::{HubRequest, is_commit, json};
use crate::listing::FolderListing;
use crate::{Listing, Problem, Result, http};

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Entry {
    File(File),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct File {
    path: String,
    size: u64,
    oid: String,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

impl File {
    fn version(&self) -> String {
        self.lfs.as_ref().map_or(&self.oid, |lfs| &lfs.oid).clone()
    }
}

impl HubClient<'_> {
    pub async fn list(&self, max_files: u32) -> Result<Listing> {
        let commit = self.commit().await?;
        let listing = match self.find_file(&commit).await? {
            Some(file) => Listing::of_file(Some(file.size), file.version()),
            None => self.list_folder(&commit, max_files).await?,
        };
        // Anyone may list a gated repository, and read its README. Only a large file tells.
        if let Some(largest) = listing.files.iter().max_by_key(|file| file.bytes) {
            let path = format!("{}{}", self.url.path.folder_prefix(), largest.path);
            let url = self.file_url(&commit, path.trim_end_matches('/'));
            self.send(&HubRequest::new(Method::HEAD, url)).await?;
        }
        Ok(Listing { revision: Some(commit), ..listing })
    }

    async fn commit(&self) -> Result<String> {
        let mut url = self.api_url(["revision", self.url.revision.as_deref().unwrap_or("main")]);
        // Otherwise the answer names every file.
        url.set_query(Some("expand=sha"));
        let Revision { sha } = json(self.call(&HubRequest::new(Method::GET, url)).await?).await?;
        if is_commit(&sha) { Ok(sha) } else { Err(Problem::InvalidAnswer("a malformed commit id")) }
    }

    async fn find_file(&self, commit: &str) -> Result<Option<File>> {
        if self.url.path.is_folder() {
            return Ok(None);
        }
        let path = self.url.path.as_str();
        let mut request = HubRequest::new(Method::POST, self.api_url(["paths-info", commit]));
        request.form = Some(
            form_urlencoded::Serializer::new(String::new()).append_pair("paths", path).finish(),
        );
        let entries: Vec<Entry> = json(self.call(&request).await?).await?;
        Ok(files(entries).find(|file| file.path == path))
    }

    async fn list_folder(&self, commit: &str, max_files: u32) -> Result<Listing> {
        let folder = Some(self.url.path.as_str()).filter(|path| !path.is_empty());
        let mut url = self.api_url(["tree", commit].into_iter().chain(folder));
        url.set_query(Some("recursive=true"));
        let mut listing = FolderListing::new(&self.url.path, max_files);
        loop {
            listing.begin_page()?;
            let response = self.call(&HubRequest::new(Method::GET, url.clone())).await?;
            let next = next_page(&response)?;
            for file in files(json(response).await?) {
                listing.add(&file.path, file.size, file.version())?;
            }
            match next {
                // Only the query is taken, since a mirror's links lead to the original hub.
                Some(next) => url.set_query(next.query()),
                None => return listing.finish(),
            }
        }
    }
}

fn files(entries: Vec<Entry>) -> impl Iterator<Item = File> {
    entries.into_iter().filter_map(|entry| match entry {
        Entry::File(file) => Some(file),
        Entry::Other => None,
    })
}

/// Reads a header such as `Link: <https://hub/tree?cursor=x>; rel="next"`.
fn next_page(response: &Response) -> Result<Option<Url>> {
    let links = http::header(response, "link").unwrap_or_default().split('<');
    let mut links = links.filter_map(|link| link.split_once('>'));
    let next = links.find(|(_, parameters)| parameters.replace('"', "").contains("rel=next"));
    let next = next.map(|(url, _)| response.url().join(url)).transpose();
    next.map_err(|_| Problem::InvalidAnswer("part of a listing, and no way to get the rest"))
}
