//! Checks that a bucket and its key allow every operation that Stado needs.

use std::io;

use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutMode};

use super::client::Client;
use super::{Bucket, REFUSED};
use crate::objects::Key;

const ADVICE: &str = "use a service, or a release of it, that has conditional writes";

#[derive(Debug, thiserror::Error)]
enum Unsupported {
    #[error(
        "it cannot be listed, so a missing object looks like a refusal; allow the key to \
         list the bucket (s3:ListBucket on S3): {0}"
    )]
    List(Error),
    #[error("an object cannot be read; allow the key to read: {0}")]
    Read(Error),
    #[error("a conditional write failed; {ADVICE}: {0}")]
    ConditionalWrite(Error),
    #[error("it ignores a write's condition, so edits can be lost; {ADVICE}")]
    ConditionIgnored,
}

impl Bucket {
    pub async fn check(&self) -> io::Result<()> {
        let key = Key("probe".to_owned());
        let put = self.client(&key).await?.put(&self.path(&key), "stado".into()).await;
        put.map_err(self.map_error(&key))?;
        self.delete(&key).await
    }

    /// Checks the list, the read and the conditional write, which [`check`](Self::check) does not.
    pub async fn check_operations(&self) -> io::Result<()> {
        // A unique key, so that concurrent checks do not interfere.
        let key = Key(format!("probe-{}", jiff::Timestamp::now().as_nanosecond()));
        let client = self.client(&key).await?;
        let path = self.path(&key);
        let refusal = |problem| io::Error::new(REFUSED, format!("{}: {problem}", self.place));
        let listed = client.list_with_delimiter(Some(&path)).await;
        listed.map_err(Unsupported::List).map_err(refusal)?;
        let checked = write_conditionally(&*client, &path).await;
        let deleted = self.delete(&key).await;
        checked.map_err(refusal).and(deleted)
    }
}

async fn write_conditionally(client: &dyn Client, path: &Path) -> Result<(), Unsupported> {
    let put = |text: &'static str, mode: PutMode| client.put_opts(path, text.into(), mode.into());
    let first = put("first", PutMode::Create).await.map_err(Unsupported::ConditionalWrite)?;
    client.get(path).await.map_err(Unsupported::Read)?;
    let over_first = PutMode::Update(first.into());
    put("second", over_first.clone()).await.map_err(Unsupported::ConditionalWrite)?;
    for outdated in [PutMode::Create, over_first] {
        match put("third", outdated).await {
            Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => {}
            Err(error) => return Err(Unsupported::ConditionalWrite(error)),
            Ok(_) => return Err(Unsupported::ConditionIgnored),
        }
    }
    Ok(())
}
