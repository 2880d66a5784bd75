//! Combines `storage.backend` and `storage.url` into the location of the object store.

use stado_model::{Bucket, Service, Storage};
use url::{Host, Url};

use crate::sections::StorageSection;
use crate::{Problem, Result, Settings};

pub(crate) fn locate_storage(section: &StorageSection, settings: &Settings) -> Result<Storage> {
    const URL: &str = "storage.url";
    let service = Service::ALL.into_iter().find(|service| service.as_str() == section.backend);
    match (service, Url::parse(&section.url)) {
        (None, Err(_)) => Ok(Storage::Folder(section.url.clone().into())),
        (None, Ok(_)) => Err(settings.error(URL, Problem::BucketWithoutBackend)),
        (Some(service), Ok(url)) => bucket(service, &url, section.region.clone())
            .map(Storage::Bucket)
            .map_err(|problem| settings.error(URL, problem)),
        (Some(service), Err(_)) => {
            let path = if settings.is_set(URL) { URL } else { "storage.backend" };
            Err(settings.error(path, Problem::BackendWithoutBucket(service)))
        }
    }
}

fn bucket(service: Service, url: &Url, region: String) -> Result<Bucket, Problem> {
    let mut path = url.path().split('/').filter(|part| !part.is_empty());
    let (endpoint, name) = if url.scheme() == service.scheme() {
        (None, url.host_str())
    } else if url.origin().is_tuple() {
        let mut endpoint = url.origin().ascii_serialization();
        // An Azure URL without a domain name has the account in its path.
        let has_domain = matches!(url.host(), Some(Host::Domain(name)) if name != "localhost");
        if service == Service::Azure && !has_domain {
            endpoint = format!("{endpoint}/{}", path.next().unwrap_or_default());
        }
        (Some(endpoint), path.next())
    } else {
        return Err(Problem::WrongScheme(service));
    };
    let name = name.ok_or(Problem::NoBucketName)?.to_owned();
    Ok(Bucket { service, endpoint, name, prefix: Vec::from_iter(path).join("/"), region })
}
