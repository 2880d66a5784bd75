//! Objects that are named by their content: they arrive over several tries, and go when unused.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use stado_model::Bundle;
use tokio::io::{AsyncRead, AsyncReadExt, sink};

use super::draft::{self, Draft};
use super::{Folder, or_empty};
use crate::objects::key::{BUNDLES, Key};

const CHUNK_BYTES: u64 = 256 << 10;
/// How long an upload that was cut can be resumed.
const DRAFT_RETENTION: Duration = Duration::from_hours(24);

impl Folder {
    pub async fn progress_of(&self, bundles: Vec<Bundle>) -> io::Result<Vec<Option<u64>>> {
        let objects = self.clone();
        self.with(&Key(BUNDLES.to_owned()), move |folder| {
            fs::create_dir_all(folder)?;
            let no_expiry = File::open(folder)?;
            no_expiry.lock_shared()?;
            let progress = |bundle: &Bundle| {
                let path = objects.place(&Key::bundle(bundle));
                match or_empty(File::open(&path).map(Some))? {
                    Some(file) if file.metadata()?.len() == bundle.bytes => {
                        file.set_modified(SystemTime::now()).map(|()| None)
                    }
                    _ => {
                        let draft = fs::metadata(path.with_extension(draft::EXTENSION));
                        Ok(Some(draft.map_or(0, |draft| draft.len().min(bundle.bytes))))
                    }
                }
            };
            bundles.iter().map(progress).collect()
        })
        .await
    }

    pub async fn receive(
        &self,
        bundle: &Bundle,
        offset: u64,
        mut rest: impl AsyncRead + Unpin,
        is_right: impl FnOnce(&Path) -> io::Result<bool> + Send + 'static,
    ) -> io::Result<bool> {
        let (key, bytes) = (Key::bundle(bundle), bundle.bytes);
        let mut draft = self.with(&key, move |path| Draft::open(path, offset)).await?;
        if let Some(repeated) = draft.bytes().checked_sub(offset) {
            tokio::io::copy(&mut (&mut rest).take(repeated), &mut sink()).await?;
            draft = self.fill(&key, draft, bytes, &mut rest).await?;
        }
        // A sender that is cut off would not hear the answer.
        tokio::io::copy(&mut (&mut rest).take(bytes), &mut sink()).await?;
        let root = self.root.clone();
        self.with(&key, move |path| {
            // Another client may be sending the same, and may finish it at any time.
            let is_whole = || fs::metadata(path).is_ok_and(|whole| whole.len() == bytes);
            if is_whole() {
                return draft.delete().map(|()| true);
            }
            Ok(draft.finish(path, &root, is_right)? || is_whole())
        })
        .await
    }

    /// No thread is held while the sender is waited for.
    async fn fill(
        &self,
        key: &Key,
        mut draft: Draft,
        bytes: u64,
        rest: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<Draft> {
        loop {
            let wanted = bytes.saturating_sub(draft.bytes()).min(CHUNK_BYTES);
            let mut chunk = Vec::with_capacity(wanted as usize);
            let read = (&mut *rest).take(wanted).read_to_end(&mut chunk).await;
            if chunk.is_empty() {
                return read.map(|_| draft);
            }
            draft = match self.with(key, move |_| draft.append(&chunk).map(|()| draft)).await {
                Ok(draft) => draft,
                Err(error) => {
                    tokio::io::copy(&mut rest.take(bytes), &mut sink()).await?;
                    return Err(error);
                }
            };
            read?;
        }
    }

    pub async fn expire(&self, since: SystemTime, needed: &[Bundle]) -> io::Result<()> {
        let needed: HashSet<_> = needed.iter().map(|it| self.place(&Key::bundle(it))).collect();
        let drafts_since = since.max(SystemTime::now() - DRAFT_RETENTION);
        let expire = move |folder: &Path| {
            let no_use = File::open(folder)?;
            no_use.lock()?;
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                let used = fs::metadata(&path).and_then(|found| found.modified());
                let is_draft = path.extension().is_some_and(|it| it == draft::EXTENSION);
                let since = if is_draft { drafts_since } else { since };
                if used.is_ok_and(|used| used < since) && !needed.contains(&path) {
                    or_empty(fs::remove_file(path))?;
                }
            }
            Ok(())
        };
        self.with(&Key(BUNDLES.to_owned()), move |folder| or_empty(expire(folder))).await
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use tokio::io::{AsyncWriteExt, ReadBuf};

    use super::*;

    struct Cut;

    impl AsyncRead for Cut {
        fn poll_read(
            self: Pin<&mut Self>,
            _: &mut Context,
            _: &mut ReadBuf,
        ) -> Poll<io::Result<()>> {
            Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()))
        }
    }

    fn is_right(path: &Path) -> io::Result<bool> {
        Ok(fs::read(path)? == b"abcdef")
    }

    #[tokio::test]
    async fn a_bundle_resumes_after_a_cut_is_checked_and_expires_unless_needed() {
        let folder = tempfile::tempdir().unwrap();
        let objects = Folder::new(folder.path().into());
        let bundle = Bundle { sha256: "12".into(), bytes: 6 };
        let progress = async || objects.progress_of(vec![bundle.clone()]).await.unwrap()[0];

        assert!(!objects.receive(&bundle, 0, &b"abcxyz"[..], is_right).await.unwrap());
        assert_eq!(progress().await, Some(0));
        assert!(objects.receive(&bundle, 0, b"abcd".chain(Cut), is_right).await.is_err());
        assert_eq!(progress().await, Some(4));
        assert!(objects.receive(&bundle, 3, &b"def"[..], is_right).await.unwrap());
        assert_eq!(progress().await, None);

        let (now, hour) = (SystemTime::now(), Duration::from_hours(1));
        objects.expire(now - hour, &[]).await.unwrap();
        objects.expire(now + hour, std::slice::from_ref(&bundle)).await.unwrap();
        assert_eq!(progress().await, None);
        objects.expire(now + hour, &[]).await.unwrap();
        assert_eq!(progress().await, Some(0));
    }

    #[tokio::test]
    async fn a_stalled_sender_holds_up_no_other_and_both_leave_one_file() {
        let folder = tempfile::tempdir().unwrap();
        let objects = Folder::new(folder.path().into());
        let bundle = Bundle { sha256: "12".into(), bytes: 6 };
        assert!(objects.receive(&bundle, 0, b"ab".chain(Cut), is_right).await.is_err());

        let (mut stalled, rest) = tokio::io::duplex(1);
        let others = async {
            // The second byte fits only once the first has been read, with the draft locked.
            stalled.write_all(b"cd").await.unwrap();
            assert!(!objects.receive(&bundle, 2, &b"wxyz"[..], is_right).await.unwrap());
            assert!(objects.receive(&bundle, 2, &b"cdef"[..], is_right).await.unwrap());
            stalled.write_all(b"??").await.unwrap();
            stalled.shutdown().await.unwrap();
        };
        let (first, ()) = tokio::join!(objects.receive(&bundle, 2, rest, is_right), others);
        assert!(first.unwrap());
        assert_eq!(fs::read(folder.path().join("bundles/12")).unwrap(), b"abcdef");
        assert_eq!(fs::read_dir(folder.path().join("bundles")).unwrap().count(), 1);
    }

    #[tokio::test]
    async fn an_abandoned_draft_expires_after_a_day() {
        let folder = tempfile::tempdir().unwrap();
        let objects = Folder::new(folder.path().into());
        let bundles = folder.path().join(BUNDLES);
        fs::create_dir(&bundles).unwrap();
        let ago = |hours| SystemTime::now() - Duration::from_hours(hours);
        let files = [("1.part", 25), ("2.part", 23), ("3", 25)];
        for (name, hours) in files {
            File::create(bundles.join(name)).unwrap().set_modified(ago(hours)).unwrap();
        }
        objects.expire(ago(720), &[]).await.unwrap();
        assert_eq!(files.map(|(name, _)| bundles.join(name).exists()), [false, true, true]);
    }
}
