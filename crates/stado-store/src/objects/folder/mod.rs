//! Objects as files in a folder.

mod chunks;

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfs;
use tempfile::NamedTempFile;

use super::{Edit, Key, MAX_EDIT_BYTES};

#[derive(Debug, Clone)]
pub(super) struct Folder {
    root: PathBuf,
}

impl Folder {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn location(&self, key: &Key) -> PathBuf {
        self.root.join(&key.0)
    }

    pub async fn size(&self, key: &Key) -> io::Result<u64> {
        self.blocking(key, |path| or_empty(fs::metadata(path).map(|metadata| metadata.len()))).await
    }

    pub async fn read(&self, key: &Key, offset: u64, limit: usize) -> io::Result<Vec<u8>> {
        self.blocking(key, move |path| or_empty(read_range(path, offset, limit))).await
    }

    /// The start of an object, or none if it does not exist.
    pub async fn read_existing(&self, key: &Key, limit: usize) -> io::Result<Option<Vec<u8>>> {
        self.blocking(key, move |path| or_empty(read_range(path, 0, limit).map(Some))).await
    }

    pub async fn write_at<B>(&self, key: &Key, offset: u64, bytes: B) -> io::Result<()>
    where
        B: AsRef<[u8]> + Send + 'static,
    {
        self.blocking(key, move |path| {
            if offset == 0 {
                fs::create_dir_all(folder_of(path))?;
            }
            let file = OpenOptions::new().create(true).truncate(false).write(true).open(path)?;
            if offset > file.metadata()?.len() {
                return Err(io::Error::new(ErrorKind::InvalidInput, "a part is missing"));
            }
            check_free_space(&file)?;
            file.write_all_at(bytes.as_ref(), offset)
        })
        .await
    }

    pub async fn sync(&self, key: &Key) -> io::Result<u64> {
        let root = self.root.clone();
        let sync = move |path: &Path| {
            let file = File::open(path)?;
            file.sync_all()?;
            sync_folders(path, &root)?;
            Ok(file.metadata()?.len())
        };
        self.blocking(key, move |path| or_empty(sync(path))).await
    }

    pub async fn put<F>(&self, key: &Key, fill: F) -> io::Result<()>
    where
        F: FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    {
        let root = self.root.clone();
        self.blocking(key, move |path| {
            fs::create_dir_all(folder_of(path))?;
            let mut temporary = NamedTempFile::new_in(folder_of(path))?;
            fill(&mut temporary)?;
            temporary.as_file().sync_all()?;
            temporary.persist(path)?;
            sync_folders(path, &root)
        })
        .await
    }

    pub async fn delete(&self, key: &Key) -> io::Result<()> {
        self.blocking(key, |path| or_empty(fs::remove_file(path))).await
    }

    pub async fn delete_all(&self, prefix: &Key) -> io::Result<()> {
        self.blocking(prefix, |path| or_empty(fs::remove_dir_all(path))).await
    }

    pub async fn list_below(&self, prefix: &Key) -> io::Result<Vec<String>> {
        let names = |path: &Path| {
            let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
            fs::read_dir(path)?.map(|entry| entry.map(name)).collect()
        };
        self.blocking(prefix, move |path| or_empty(names(path))).await
    }

    pub async fn check(&self) -> io::Result<()> {
        self.blocking(&Key::root(), |root| {
            let nearest = root.components().as_path().ancestors().find(|folder| folder.exists());
            check_free_space(&tempfile::tempfile_in(nearest.unwrap_or(root))?)
        })
        .await
    }

    /// A lock on the object's folder keeps other editors waiting.
    pub async fn edit<T>(&self, key: &Key, change: impl FnOnce(&[u8]) -> Edit<T>) -> io::Result<T> {
        let lock = |path: &Path| {
            fs::create_dir_all(folder_of(path))?;
            let folder = File::open(folder_of(path))?;
            folder.lock().map(|()| folder)
        };
        let _lock = self.blocking(key, lock).await?;
        let (new, answer) = change(&self.read(key, 0, MAX_EDIT_BYTES + 1).await?);
        if let Some(new) = new {
            self.put(key, move |to| to.write_all(&new)).await?;
        }
        Ok(answer)
    }

    /// Runs `work` on a blocking thread, and adds the path to its error.
    async fn blocking<T, F>(&self, key: &Key, work: F) -> io::Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Path) -> io::Result<T> + Send + 'static,
    {
        let path = self.location(key);
        let named = move || {
            work(&path).map_err(|e| io::Error::new(e.kind(), format!("{}: {e}", path.display())))
        };
        tokio::task::spawn_blocking(named).await?
    }
}

fn read_range(path: &Path, offset: u64, limit: usize) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn check_free_space(file: &File) -> io::Result<()> {
    if is_nearly_full(&rustix::fs::fstatvfs(file)?) {
        return Err(io::Error::new(ErrorKind::StorageFull, "its disk is nearly full"));
    }
    Ok(())
}

/// The database is usually on the same disk, and no machine is released while it cannot commit.
fn is_nearly_full(disk: &StatVfs) -> bool {
    const RESERVE: u64 = 256 << 20;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    bytes(disk.f_bavail) < RESERVE.min(bytes(disk.f_blocks) / 20)
}

/// Treats a missing file as the default value.
fn or_empty<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        other => other,
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// A new file survives a power cut only if the folders that lead to it do.
fn sync_folders(path: &Path, root: &Path) -> io::Result<()> {
    let mut folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(root));
    folders.try_for_each(|folder| File::open(folder)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_appended_object_accepts_a_repeated_part_and_refuses_a_gap() {
        let folder = tempfile::tempdir().unwrap();
        let objects = Folder::new(folder.path().join("store"));
        let key = Key::log("n", "b1.0.1".parse().unwrap());
        assert_eq!(objects.sync(&key).await.unwrap(), 0);
        for (offset, part) in [(0, "one "), (4, "two"), (4, "two ")] {
            objects.write_at(&key, offset, part).await.unwrap();
        }
        assert!(objects.write_at(&key, 9, "late").await.is_err());
        assert_eq!(objects.sync(&key).await.unwrap(), 8);
        assert_eq!(objects.read(&key, 2, 4).await.unwrap(), b"e tw");
    }

    #[tokio::test]
    async fn a_put_that_fails_leaves_the_old_object_and_no_temporary_file() {
        let folder = tempfile::tempdir().unwrap();
        let objects = Folder::new(folder.path().into());
        let key = Key::overlay();
        objects.put(&key, |to| to.write_all(b"old")).await.unwrap();
        let cut = |to: &mut dyn Write| to.write_all(b"ne").and(Err(io::Error::other("cut")));
        assert!(objects.put(&key, cut).await.unwrap_err().to_string().contains("quotas.json: cut"));
        assert_eq!(objects.read(&key, 0, 99).await.unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path().join("config")).unwrap().count(), 1);
    }

    #[test]
    fn some_disk_space_is_reserved_for_the_database() {
        let is_full = |size_mib, free_mib| {
            let disk = rustix::fs::statvfs("/").unwrap();
            is_nearly_full(&StatVfs {
                f_frsize: 1 << 20,
                f_blocks: size_mib,
                f_bavail: free_mib,
                ..disk
            })
        };
        assert_eq!([is_full(500_000, 255), is_full(500_000, 256)], [true, false]);
        assert_eq!([is_full(100, 4), is_full(100, 5)], [true, false]);
    }
}
