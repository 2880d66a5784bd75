//! Where the object store is. No error quotes a URL, which can hold a password.

use std::path::PathBuf;

use stado_model::{Bucket, Service, Storage};
use url::{Host, Url};

use crate::secret_url::encrypted_origin;
use crate::{ConfigError, Settings};

/// Refuses what can be the URL of no service's bucket, and returns it in one spelling.
pub(crate) fn bucket_url(text: &str) -> Result<String, String> {
    let fix = "write a folder's path, or a bucket's URL such as s3://bucket/folder, \
               gs://bucket/folder, az://container/folder or https://host/bucket/folder";
    let url = Url::parse(text).map_err(|_| fix)?;
    if url.password().is_some() || !url.username().is_empty() || url.query().is_some() {
        return Err("the profile holds no credential; leave it out of the URL, and store it with \
                    `stado credentials item put`"
            .to_owned());
    }
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    if matches!(url.scheme(), "http" | "https") {
        encrypted_origin(&url)?;
    } else if !Service::ALL.iter().any(|it| it.scheme() == url.scheme())
        || url.port().is_some()
        || !url.host_str().is_some_and(|name| name.chars().all(is_plain))
    {
        return Err(fix.to_owned());
    }
    if !url.path().chars().all(is_plain) || url.fragment().is_some() {
        return Err("write the bucket and its folder in letters, digits, `-`, `_` and `.`".into());
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

pub(crate) fn of(settings: &Settings) -> Result<Storage, ConfigError> {
    const URL: &str = "storage.url";
    let [backend, place, region] =
        ["storage.backend", URL, "storage.region"].map(|it| settings.text(it).unwrap_or_default());
    let service = Service::ALL.into_iter().find(|service| service.word() == backend);
    match (service, Url::parse(&place)) {
        (None, Err(_)) => Ok(Storage::Folder(PathBuf::from(place))),
        (None, Ok(_)) => {
            Err(settings.blame(URL, "it names a bucket; set storage.backend to s3, gcs or azure"))
        }
        (Some(service), Ok(url)) => bucket(service, &url, region)
            .map(Storage::Bucket)
            .map_err(|problem| settings.blame(URL, problem)),
        (Some(service), Err(_)) => {
            let fix = format!(
                "the {backend} backend needs a bucket; set {URL} to one, such as {}://NAME/stado",
                service.scheme()
            );
            Err(settings.blame(if settings.is_set(URL) { URL } else { "storage.backend" }, fix))
        }
    }
}

fn bucket(service: Service, url: &Url, region: String) -> Result<Bucket, String> {
    let mut path = url.path().split('/').filter(|part| !part.is_empty());
    let (endpoint, name) = if url.scheme() == service.scheme() {
        (None, url.host_str())
    } else if url.origin().is_tuple() {
        let mut endpoint = url.origin().ascii_serialization();
        // An Azure address with no name of its own has the account in its path.
        let is_named = matches!(url.host(), Some(Host::Domain(name)) if name != "localhost");
        if service == Service::Azure && !is_named {
            endpoint = format!("{endpoint}/{}", path.next().unwrap_or_default());
        }
        (Some(endpoint), path.next())
    } else {
        let (backend, scheme) = (service.word(), service.scheme());
        return Err(format!("the {backend} backend takes a {scheme}:// or https:// URL"));
    };
    let name = name.ok_or("it names no bucket; write it as https://host/bucket/folder")?.to_owned();
    Ok(Bucket { service, endpoint, name, prefix: Vec::from_iter(path).join("/"), region })
}
