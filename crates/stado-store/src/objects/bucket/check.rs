//! Whether a bucket, and its key, allow all that Stado does with it.

use std::io;

use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutMode};

use super::client::Client;
use super::{Bucket, REFUSED};
use crate::objects::Key;

impl Bucket {
    pub async fn check(&self) -> io::Result<()> {
        let key = Key("probe".to_owned());
        let put = self.client(&key).await?.put(&self.path(&key), "stado".into()).await;
        put.map_err(self.naming(&key))?;
        self.delete(&key).await
    }

    /// Checks the list, the read and the conditional write, which [`check`](Self::check) does not.
    pub async fn check_operations(&self) -> io::Result<()> {
        // Its own, so that two checks at once do not fail each other.
        let key = Key(format!("probe-{}", jiff::Timestamp::now().as_nanosecond()));
        let (client, path) = (self.client(&key).await?, self.path(&key));
        let refusal = |problem| io::Error::new(REFUSED, format!("{}: {problem}", self.place));
        client.list_with_delimiter(Some(&path)).await.map_err(|error| {
            refusal(format!(
                "it cannot be listed, so a missing object cannot be told from a refusal; allow the \
                 key to list the bucket (s3:ListBucket on S3): {error}"
            ))
        })?;
        let checked = write_conditionally(&*client, &path).await;
        let deleted = self.delete(&key).await;
        checked.map_err(refusal).and(deleted)
    }
}

async fn write_conditionally(client: &dyn Client, path: &Path) -> Result<(), String> {
    const REMEDY: &str = "use a service, or a release of it, that has conditional writes";
    let put = |text: &'static str, mode: PutMode| client.put_opts(path, text.into(), mode.into());
    let failed = |error| format!("a conditional write failed; {REMEDY}: {error}");
    let first = put("first", PutMode::Create).await.map_err(failed)?;
    let unreadable = |error| format!("an object cannot be read; allow the key to read: {error}");
    client.get(path).await.map_err(unreadable)?;
    let over_first = PutMode::Update(first.into());
    put("second", over_first.clone()).await.map_err(failed)?;
    for outdated in [PutMode::Create, over_first] {
        match put("third", outdated).await {
            Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => {}
            Err(error) => return Err(failed(error)),
            Ok(_) => {
                return Err(format!(
                    "it ignores a write's condition, so edits can be lost; {REMEDY}"
                ));
            }
        }
    }
    Ok(())
}
