//! Bundles in a folder: content-addressed objects with resumable uploads, deleted when unused.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use stado_model::Bundle;
use tempfile::TempPath;
use tokio::io::{AsyncRead, AsyncReadExt, sink};

use super::{Folder, check_free_space, folder_of, or_empty, sync_folders};
use crate::objects::key::{BUNDLES, Key};

const CHUNK_BYTES: u64 = 256 << 10;
const PARTIAL_EXTENSION: &str = "part";
/// How long an interrupted upload can be resumed.
const PARTIAL_RETENTION: Duration = Duration::from_hours(24);

impl Folder {
    pub async fn progress_of(&self, bundles: Vec<Bundle>) -> io::Result<Vec<Option<u64>>> {
        let objects = self.clone();
        self.blocking(&Key(BUNDLES.to_owned()), move |folder| {
            fs::create_dir_all(folder)?;
            let shared_lock = File::open(folder)?;
            shared_lock.lock_shared()?;
            let progress = |bundle: &Bundle| {
                let path = objects.location(&Key::bundle(bundle));
                match or_empty(File::open(&path).map(Some))? {
                    Some(file) if file.metadata()?.len() == bundle.bytes => {
                        file.set_modified(SystemTime::now()).map(|()| None)
                    }
                    _ => {
                        let partial = fs::metadata(path.with_extension(PARTIAL_EXTENSION));
                        Ok(Some(partial.map_or(0, |partial| partial.len().min(bundle.bytes))))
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
        verify: impl FnOnce(&Path) -> io::Result<bool> + Send + 'static,
    ) -> io::Result<bool> {
        let key = Key::bundle(bundle);
        let bytes = bundle.bytes;
        let mut partial = self.blocking(&key, move |path| PartialFile::open(path, offset)).await?;
        if let Some(repeated) = partial.bytes.checked_sub(offset) {
            tokio::io::copy(&mut (&mut rest).take(repeated), &mut sink()).await?;
            partial = self.fill(&key, partial, bytes, &mut rest).await?;
        }
        // Read the entire request, or the sender would not get the response.
        tokio::io::copy(&mut (&mut rest).take(bytes), &mut sink()).await?;
        let root = self.root.clone();
        self.blocking(&key, move |path| {
            // Another client may be sending the same, and may finish it at any time.
            let is_complete = || fs::metadata(path).is_ok_and(|file| file.len() == bytes);
            if is_complete() {
                return partial.delete().map(|()| true);
            }
            Ok(partial.finish(path, &root, verify)? || is_complete())
        })
        .await
    }

    /// Appends the upload to `partial`, without blocking a thread while waiting for the sender.
    async fn fill(
        &self,
        key: &Key,
        mut partial: PartialFile,
        bytes: u64,
        rest: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<PartialFile> {
        loop {
            let wanted = bytes.saturating_sub(partial.bytes).min(CHUNK_BYTES);
            let mut chunk = Vec::with_capacity(wanted as usize);
            let read = (&mut *rest).take(wanted).read_to_end(&mut chunk).await;
            if chunk.is_empty() {
                return read.map(|_| partial);
            }
            let appended =
                self.blocking(key, move |_| partial.append(&chunk).map(|()| partial)).await;
            if appended.is_err() {
                tokio::io::copy(&mut (&mut *rest).take(bytes), &mut sink()).await?;
            }
            partial = appended?;
            read?;
        }
    }

    pub async fn expire(&self, since: SystemTime, needed: &[Bundle]) -> io::Result<()> {
        let needed: HashSet<_> = needed.iter().map(|it| self.location(&Key::bundle(it))).collect();
        let partials_since = since.max(SystemTime::now() - PARTIAL_RETENTION);
        let expire = move |folder: &Path| {
            let exclusive_lock = File::open(folder)?;
            exclusive_lock.lock()?;
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                let used = fs::metadata(&path).and_then(|found| found.modified());
                let is_partial = path.extension().is_some_and(|it| it == PARTIAL_EXTENSION);
                let since = if is_partial { partials_since } else { since };
                if used.is_ok_and(|used| used < since) && !needed.contains(&path) {
                    or_empty(fs::remove_file(path))?;
                }
            }
            Ok(())
        };
        self.blocking(&Key(BUNDLES.to_owned()), move |folder| or_empty(expire(folder))).await
    }
}

/// The file that receives a bundle until its upload is complete.
///
/// A bundle has one shared partial file, which survives an interruption so that the upload can
/// resume. Its writer locks it. Nobody waits for that lock, since the sender may be suspended: a
/// second sender gets a private partial file instead.
struct PartialFile {
    file: File,
    path: PathBuf,
    bytes: u64,
    /// Deletes a private file when its upload ends.
    _private: Option<TempPath>,
}

impl PartialFile {
    /// Opens a partial file of the object at `target`, for a sender that starts at `offset`.
    fn open(target: &Path, offset: u64) -> io::Result<Self> {
        fs::create_dir_all(folder_of(target))?;
        let path = target.with_extension(PARTIAL_EXTENSION);
        let shared = File::options().create(true).read(true).append(true).open(&path)?;
        match shared.try_lock() {
            // Its last writer may have renamed or deleted it just before unlocking it.
            Ok(()) if is_at(&shared, &path) => {
                let bytes = shared.metadata()?.len();
                Ok(Self { file: shared, path, bytes, _private: None })
            }
            Ok(()) | Err(TryLockError::WouldBlock) => {
                let suffix = format!(".{PARTIAL_EXTENSION}");
                let private =
                    tempfile::Builder::new().suffix(&suffix).tempfile_in(folder_of(target));
                let (mut file, private) = private?.into_parts();
                let bytes = io::copy(&mut shared.take(offset), &mut file)?;
                Ok(Self { file, path: private.to_path_buf(), bytes, _private: Some(private) })
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Err(error) = check_free_space(&self.file) {
            self.delete()?;
            return Err(error);
        }
        self.file.write_all(bytes)?;
        self.bytes += bytes.len() as u64;
        Ok(())
    }

    /// Renames the file to `target` if `verify` accepts it, and returns whether it did.
    fn finish(
        self,
        target: &Path,
        root: &Path,
        verify: impl FnOnce(&Path) -> io::Result<bool>,
    ) -> io::Result<bool> {
        if !is_at(&self.file, &self.path) || !or_empty(verify(&self.path))? {
            return self.delete().map(|()| false);
        }
        self.file.sync_all()?;
        if !or_empty(fs::rename(&self.path, target).map(|()| true))? {
            return Ok(false);
        }
        // A sender that has stalled may never come back for its partial file.
        or_empty(fs::remove_file(target.with_extension(PARTIAL_EXTENSION)))?;
        sync_folders(target, root).map(|()| true)
    }

    fn delete(&self) -> io::Result<()> {
        if is_at(&self.file, &self.path) { or_empty(fs::remove_file(&self.path)) } else { Ok(()) }
    }
}

/// Whether `path` still names the open `file`.
fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(open), Ok(named)) if open.ino() == named.ino())
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use tokio::io::{AsyncWriteExt, ReadBuf};

    use super::*;

    struct ConnectionReset;

    impl AsyncRead for ConnectionReset {
        fn poll_read(
            self: Pin<&mut Self>,
            _: &mut Context,
            _: &mut ReadBuf,
        ) -> Poll<io::Result<()>> {
            Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()))
        }
    }

    fn then_reset(bytes: &[u8]) -> impl AsyncRead + Unpin {
        AsyncReadExt::chain(bytes, ConnectionReset)
    }

    fn verify(path: &Path) -> io::Result<bool> {
        Ok(fs::read(path)? == b"abcdef")
    }

    #[tokio::test]
    async fn a_bundle_resumes_after_an_interruption_is_checked_and_expires_unless_needed() {
        let folder = tempfile::tempdir().unwrap();
        let objects = Folder::new(folder.path().into());
        let bundle = Bundle { sha256: "12".into(), bytes: 6 };
        let progress = async || objects.progress_of(vec![bundle.clone()]).await.unwrap()[0];

        assert!(!objects.receive(&bundle, 0, &b"abcxyz"[..], verify).await.unwrap());
        assert_eq!(progress().await, Some(0));
        assert!(objects.receive(&bundle, 0, then_reset(b"abcd"), verify).await.is_err());
        assert_eq!(progress().await, Some(4));
        assert!(objects.receive(&bundle, 3, &b"def"[..], verify).await.unwrap());
        assert_eq!(progress().await, None);

        let (now, hour) = (SystemTime::now(), Duration::from_hours(1));
        objects.expire(now - hour, &[]).await.unwrap();
        objects.expire(now + hour, std::slice::from_ref(&bundle)).await.unwrap();
        assert_eq!(progress().await, None);
        objects.expire(now + hour, &[]).await.unwrap();
        assert_eq!(progress().await, Some(0));
    }

    #[tokio::test]
    async fn a_stalled_sender_blocks_no_other_and_both_leave_one_file() {
        let folder = tempfile::tempdir().unwrap();
        let objects = Folder::new(folder.path().into());
        let bundle = Bundle { sha256: "12".into(), bytes: 6 };
        assert!(objects.receive(&bundle, 0, then_reset(b"ab"), verify).await.is_err());

        let (mut stalled, rest) = tokio::io::duplex(1);
        let others = async {
            // The second byte fits only once the first has been read, with the file locked.
            stalled.write_all(b"cd").await.unwrap();
            assert!(!objects.receive(&bundle, 2, &b"wxyz"[..], verify).await.unwrap());
            assert!(objects.receive(&bundle, 2, &b"cdef"[..], verify).await.unwrap());
            stalled.write_all(b"??").await.unwrap();
            stalled.shutdown().await.unwrap();
        };
        let (first, ()) = tokio::join!(objects.receive(&bundle, 2, rest, verify), others);
        assert!(first.unwrap());
        assert_eq!(fs::read(folder.path().join("bundles/12")).unwrap(), b"abcdef");
        assert_eq!(fs::read_dir(folder.path().join("bundles")).unwrap().count(), 1);
    }

    #[tokio::test]
    async fn an_abandoned_upload_expires_after_a_day() {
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
