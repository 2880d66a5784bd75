//! Checks the database, the object store and the credential store.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Access, access};
use stado_config::CredentialStore;
use stado_core::names::Mark;
use stado_model::Storage;
use stado_protocol::Check;
use stado_store::{LiveState, StoreError};

use super::{INSTALL, quoted_path};
use crate::Operator;

pub(super) struct Records {
    pub live: LiveState,
    pub mark: Option<Mark>,
}

impl Operator {
    pub(super) async fn database_check(&self) -> (Check, Option<Records>) {
        const ID: &str = "database";
        let path = self.home.database();
        let place = path.display();
        let files = quoted_path(&path) + "*";
        if self.profile.database.is_none()
            && path.exists()
            && let Err(error) = access(&path, Access::READ_OK | Access::WRITE_OK)
        {
            let detail = format!("{place} cannot be both read and written: {error}");
            return (Check::fail(ID, detail, format!("chmod u+rw {files}")), None);
        }
        let records = self.records().await;
        let check = match (&records, &self.profile.database) {
            (Ok(_), Some(url)) => Check::pass(ID, url),
            (Ok(_), None) if path.exists() => Check::pass(ID, place),
            (Ok(_), None) => Check::pass(ID, format!("{place} is made by the first job")),
            (Err(error), Some(_)) => Check::fail(ID, error, "stado config get database.url"),
            (Err(error @ StoreError::TooNew(_)), None) => Check::fail(ID, error, INSTALL),
            (Err(error), None) => {
                let detail = format!(
                    "{error}; without a backup, set it aside, which forgets every job and makes \
                     the machines that are still rented another deployment's"
                );
                Check::fail(
                    ID,
                    detail,
                    format!("stado coordinator stop; {}", self.set_aside(&files)),
                )
            }
        };
        (check, records.ok())
    }

    async fn records(&self) -> Result<Records, StoreError> {
        let store = self.try_store().await?;
        let mark = self.mark(&store).await?;
        Ok(Records { live: store.live().await?, mark })
    }

    pub(super) async fn object_store_check(&self) -> Check {
        const ID: &str = "object-store";
        let (root, error) = match (&self.profile.storage, self.objects().check().await) {
            (Storage::Folder(root), Ok(())) => return Check::pass(ID, root.display()),
            (Storage::Bucket(bucket), Ok(())) => {
                return match self.objects().check_operations().await {
                    Ok(()) => Check::pass(ID, bucket),
                    Err(error) => Check::fail(ID, error, "stado config get storage.url"),
                };
            }
            (Storage::Folder(root), Err(error)) => (root, error),
            (Storage::Bucket(bucket), Err(error)) => {
                let role = bucket.service.role();
                let remedy = format!("stado credentials item put --role {role} --type bundle");
                return Check::fail(ID, format!("nothing can be stored in {error}"), remedy);
            }
        };
        let folder = quoted_path(root);
        let remedy = match error.kind() {
            ErrorKind::StorageFull => format!("du -sh {folder}/*"),
            _ if !root.starts_with(self.home.root()) => self.setting_remedy("storage.url", ""),
            _ if root.is_file() => format!("mv {folder} {folder}.old"),
            _ => format!("mkdir -p {folder} && chmod -R u+rwX {folder}"),
        };
        Check::fail(ID, format!("nothing can be stored in {error}"), remedy)
    }

    pub(super) async fn credential_store_check(&self) -> Check {
        const ID: &str = "credential-store";
        let error = match self.check_credential_store().await {
            Ok(detail) => return Check::pass(ID, detail),
            Err(error) => error,
        };
        if self.profile.credential_store != CredentialStore::Builtin {
            return Check::fail(ID, error, "stado config show | grep skarbiec");
        }
        let is_private = |file: &Path| {
            file.metadata().ok().is_none_or(|metadata| metadata.mode() & 0o777 == 0o600)
        };
        let files = [self.home.vault(), self.home.vault_key()];
        if let Some(file) = files.iter().find(|file| !is_private(file)) {
            return Check::fail(ID, error, format!("chmod 600 {}", quoted_path(file)));
        }
        let present = files.iter().filter(|file| file.exists()).map(|file| quoted_path(file));
        let detail = format!("{error}; without a backup, set it aside and store each key again");
        Check::fail(ID, detail, self.set_aside(&Vec::from_iter(present).join(" ")))
    }

    /// The command that moves `files`, which are already quoted, to a new folder.
    fn set_aside(&self, files: &str) -> String {
        format!(r#"mv {files} "$(mktemp -d {}/damaged.XXXX)""#, quoted_path(self.home.root()))
    }
}
