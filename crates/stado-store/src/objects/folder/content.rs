//! Objects that are named by their content: they arrive over several tries, and go when unused.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use stado_model::Bundle;

use super::{Folder, check_room, folder_of, or_empty, sync_folders};
use crate::objects::key::{BUNDLES, Key};

const DRAFT: &str = "part";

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
                        let draft = fs::metadata(path.with_extension(DRAFT));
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
        mut rest: impl Read + Send + 'static,
        is_right: impl FnOnce(&Path) -> io::Result<bool> + Send + 'static,
    ) -> io::Result<bool> {
        let (root, bytes) = (self.root.clone(), bundle.bytes);
        self.with(&Key::bundle(bundle), move |path| {
            fs::create_dir_all(folder_of(path))?;
            let draft = path.with_extension(DRAFT);
            let mut file = File::options().create(true).append(true).open(&draft)?;
            // Another client may be sending the same, and may finish it meanwhile.
            file.lock()?;
            if fs::metadata(path).is_ok_and(|whole| whole.len() == bytes) {
                io::copy(&mut rest, &mut io::sink())?;
                return or_empty(fs::remove_file(&draft)).map(|()| true);
            }
            let had = file.metadata()?.len();
            let Some(repeated) = had.checked_sub(offset) else { return Ok(false) };
            io::copy(&mut rest.by_ref().take(repeated), &mut io::sink())?;
            let (mut rest, mut buffer) = (rest.take(bytes.saturating_sub(had)), vec![0; 256 << 10]);
            while let length @ 1.. = rest.read(&mut buffer)? {
                if let Err(error) = check_room(&file) {
                    fs::remove_file(&draft)?;
                    // A sender that is cut off would not hear why.
                    io::copy(&mut rest, &mut io::sink())?;
                    return Err(error);
                }
                file.write_all(&buffer[..length])?;
            }
            if !or_empty(is_right(&draft))? {
                return or_empty(fs::remove_file(&draft)).map(|()| false);
            }
            file.sync_all()?;
            fs::rename(&draft, path)?;
            sync_folders(path, &root).map(|()| true)
        })
        .await
    }

    pub async fn expire(&self, since: SystemTime, needed: &[Bundle]) -> io::Result<()> {
        let needed: HashSet<_> = needed.iter().map(|it| self.place(&Key::bundle(it))).collect();
        let expire = move |folder: &Path| {
            let no_use = File::open(folder)?;
            no_use.lock()?;
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                let used = fs::metadata(&path).and_then(|found| found.modified());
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
    use std::time::Duration;

    use super::*;

    struct Cut;

    impl Read for Cut {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::ConnectionReset.into())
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
}
