//! Tests of listing, splitting and rebuilding working folders and inputs.

mod legacy;
mod merges;
mod properties;
mod transfers;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytes::Bytes;
use stado_core::Size;
use tempfile::TempDir;

use super::*;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let dir = TempDir::new().unwrap();
    for (name, content) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    dir
}

fn names(dir: &Path) -> Vec<String> {
    let walk = ignore::WalkBuilder::new(dir).standard_filters(false).build().skip(1);
    let name = |path: &Path| path.strip_prefix(dir).unwrap().to_string_lossy().into_owned();
    let mut names: Vec<_> = walk.map(|found| name(found.unwrap().path())).collect();
    names.sort();
    names
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode()
}

fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

/// A store in memory, which counts the bytes that it is sent and asked for.
#[derive(Default)]
struct Store {
    chunks: Mutex<BTreeMap<ChunkId, Bytes>>,
    moved: Mutex<usize>,
}

impl ChunkSink for Store {
    type Error = ContentError;

    async fn missing(&self, ids: &[ChunkId]) -> Result<Vec<ChunkId>, ContentError> {
        let chunks = self.chunks.lock().unwrap();
        Ok(ids.iter().copied().filter(|id| !chunks.contains_key(id)).collect())
    }

    async fn put(&self, chunks: &[StoredChunk]) -> Result<(), ContentError> {
        let body = frames::encode(chunks).concat();
        assert!(body.len() <= frames::MAX_BYTES);
        for chunk in frames::decode(body.into()).unwrap() {
            assert!(chunk.decode().is_some());
            *self.moved.lock().unwrap() += chunk.data.len();
            self.chunks.lock().unwrap().insert(chunk.id, chunk.data);
        }
        Ok(())
    }
}

impl ChunkSource for Store {
    type Error = ContentError;

    async fn read(&self, ids: &[ChunkId], _: bool) -> Result<Vec<StoredChunk>, ContentError> {
        let chunks = self.chunks.lock().unwrap();
        let read = |id: &ChunkId| Some(StoredChunk { id: *id, data: chunks.get(id)?.clone() });
        let found: Vec<_> = ids.iter().filter_map(read).collect();
        *self.moved.lock().unwrap() += found.iter().map(|chunk| chunk.data.len()).sum::<usize>();
        Ok(found)
    }
}

impl Store {
    /// The manifest has been through its stored form.
    fn upload(&self, listing: Listing, cache: HashCache) -> Result<Split, ContentError> {
        let split = block_on(upload(listing.into(), cache, self))?;
        assert_eq!(Manifest::decode(&split.manifest.encode()?)?, split.manifest);
        Ok(split)
    }

    fn download(&self, manifest: &Manifest, to: &Path, modes: Modes) -> Result<u64, ContentError> {
        block_on(Download::new(Arc::new(manifest.clone()), to.to_owned(), modes).run(self))
    }

    fn take_moved(&self) -> usize {
        std::mem::take(&mut self.moved.lock().unwrap())
    }
}

struct Packed {
    manifest: Bytes,
    left_out: Vec<PathBuf>,
    chunks: BTreeSet<ChunkId>,
}

fn copy(listing: Listing) -> Result<(Packed, TempDir), ContentError> {
    let (store, copy, left_out) = (Store::default(), folder(&[]), listing.left_out.clone());
    let manifest = store.upload(listing, HashCache::default())?.manifest;
    store.download(&manifest, copy.path(), Modes::Exact)?;
    let chunks = store.chunks.into_inner().unwrap().into_keys().collect();
    Ok((Packed { manifest: manifest.encode()?, left_out, chunks }, copy))
}

fn copy_workdir(dir: &Path, exclude: &[PathBuf]) -> Result<(Packed, TempDir), ContentError> {
    copy(list_workdir(dir, exclude, DEFAULT_MAX_WORKDIR)?)
}

#[test]
fn a_working_folder_loses_what_is_ignored_excluded_or_secret() {
    let dir = folder(&[
        (".gitignore", "\u{feff}*.log\r\nbroken[\r\ndata/\r\n"),
        (".stadoignore", "notes.txt\n!kept.log\n"),
        (".env", "KEY=1"),
        (".envrc", ""),
        ("data/big", ""),
        ("home/vault", ""),
        ("kept.log", ""),
        ("notes.txt", ""),
        ("run.log", ""),
        ("src/.env.local", ""),
        ("src/.git/HEAD", ""),
        ("src/train.py", ""),
    ]);
    let (packed, copy) = copy_workdir(dir.path(), &[dir.path().join("src/../home")]).unwrap();
    let kept = [".envrc", ".gitignore", ".stadoignore", "kept.log", "src", "src/train.py"];
    assert_eq!(names(copy.path()), kept);
    assert_eq!(packed.left_out, [Path::new(".env"), Path::new("src/.env.local")]);
}

#[test]
fn rules_above_the_folder_count_only_inside_its_repository() {
    let dir = folder(&[
        (".gitignore", "*.py"),
        ("repo/.git/HEAD", ""),
        ("repo/.gitignore", "*.log"),
        ("repo/job/a.log", ""),
        ("repo/job/a.py", ""),
    ]);
    let (_, copy) = copy_workdir(&dir.path().join("repo/job"), &[]).unwrap();
    assert_eq!(names(copy.path()), ["a.py"]);
}

#[test]
fn rules_that_are_not_utf8_are_refused() {
    let dir = folder(&[]);
    fs::write(dir.path().join(".stadoignore"), b"\xff\xfek\0e\0y\0").unwrap();
    let error = copy_workdir(dir.path(), &[]).err().unwrap().to_string();
    assert!(error.contains(".stadoignore is not UTF-8"), "{error}");
}

#[test]
fn a_working_folder_keeps_modes_links_empty_folders_and_long_names() {
    let long = format!("{}/é.txt", "d".repeat(150));
    let dir = folder(&[("run.sh", "true"), (&long, "text")]);
    fs::set_permissions(dir.path().join("run.sh"), Permissions::from_mode(0o700)).unwrap();
    fs::create_dir(dir.path().join("empty")).unwrap();
    symlink("/no/such/data", dir.path().join("data")).unwrap();
    UnixListener::bind(dir.path().join("socket")).unwrap();

    let (_, copy) = copy_workdir(dir.path(), &[]).unwrap();
    let copy = copy.path();
    assert_eq!(mode(&copy.join("run.sh")) & 0o777, 0o700);
    assert_eq!(mode(&copy.join(&long)), mode(&dir.path().join(&long)));
    assert_eq!(fs::read_to_string(copy.join(&long)).unwrap(), "text");
    assert_eq!(fs::read_link(copy.join("data")).unwrap(), Path::new("/no/such/data"));
    assert!(copy.join("empty").is_dir());
    assert!(!copy.join("socket").exists());
}

#[test]
fn the_hash_of_an_input_follows_content_alone() {
    let bundle = |dir: &TempDir| copy(list_input(dir.path(), &[]).unwrap()).unwrap().0.manifest;
    let first = folder(&[("a", "1"), ("b", "2")]);
    let second = folder(&[("b", "2"), ("a", "1")]);
    File::open(second.path().join("a")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(bundle(&first), bundle(&second));
    assert_ne!(bundle(&first), bundle(&folder(&[("a", "1"), ("b", "3")])));
}

#[test]
fn a_large_file_is_not_stored_again_for_a_new_time_or_mode() {
    let dir = folder(&[("large", &"x".repeat(600_000))]);
    let large = dir.path().join("large");
    let before = copy_workdir(dir.path(), &[]).unwrap().0.chunks;
    File::open(&large).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fs::set_permissions(&large, Permissions::from_mode(0o400)).unwrap();
    let (after, copy) = copy_workdir(dir.path(), &[]).unwrap();
    assert_eq!((before.len(), &after.chunks), (1, &before));
    let copied = fs::metadata(copy.path().join("large")).unwrap();
    assert_eq!(copied.modified().unwrap(), SystemTime::UNIX_EPOCH);
    assert_eq!(copied.permissions().mode() & 0o777, 0o400);
}

#[test]
fn files_that_change_after_they_are_listed_are_sent_as_they_are_found() {
    let large = "x".repeat(600_000);
    let small_files = ["deleted", "grown", "replaced", "sub/deleted"].map(|name| (name, "small"));
    let large_files = ["large-deleted", "large-shrunk"].map(|name| (name, large.as_str()));
    let dir = folder(&[&small_files[..], &large_files].concat());
    let path = |name: &str| dir.path().join(name);
    let listing = list_workdir(dir.path(), &[], DEFAULT_MAX_WORKDIR).unwrap();
    for name in ["deleted", "large-deleted", "replaced"] {
        fs::remove_file(path(name)).unwrap();
    }
    fs::remove_dir_all(path("sub")).unwrap();
    symlink("grown", path("replaced")).unwrap();
    fs::write(path("grown"), &large).unwrap();
    fs::write(path("large-shrunk"), "short").unwrap();

    let (_, copy) = copy(listing).unwrap();
    assert_eq!(names(copy.path()), ["grown", "large-shrunk", "sub"]);
    assert_eq!(fs::read_to_string(copy.path().join("grown")).unwrap(), large);
    assert_eq!(fs::read_to_string(copy.path().join("large-shrunk")).unwrap(), "short");
}

#[test]
fn the_fingerprint_follows_the_files_that_are_sent() {
    let dir = folder(&[(".gitignore", "*.log"), ("src/a.py", "1")]);
    let fingerprint = || {
        list_workdir(dir.path(), &[], DEFAULT_MAX_WORKDIR)
            .unwrap()
            .fingerprint(Path::new("results"))
    };
    let before = fingerprint();
    fs::create_dir(dir.path().join("results")).unwrap();
    for name in ["results/model", "src/run.log"] {
        fs::write(dir.path().join(name), "").unwrap();
    }
    assert_eq!(fingerprint(), before);
    fs::write(dir.path().join("src/a.py"), "22").unwrap();
    assert_ne!(fingerprint(), before);
}

#[test]
fn a_folder_over_the_limit_is_refused_with_its_largest_files() {
    let dir = folder(&[]);
    for (name, mib) in [("a.bin", 300), ("b.bin", 800)] {
        File::create(dir.path().join(name)).unwrap().set_len(mib << 20).unwrap();
    }
    let error = copy_workdir(dir.path(), &[]).err().unwrap().to_string();
    assert!(error.contains("b.bin (800 MB), a.bin (300 MB)"), "{error}");
    assert!(error.contains("--no-workdir"), "{error}");
}

#[test]
fn thousands_of_files_make_few_chunks_of_which_one_more_file_changes_few() {
    let dir = folder(&[]);
    (0..3000)
        .for_each(|n| fs::write(dir.path().join(n.to_string()), n.to_string().repeat(50)).unwrap());
    let (before, copy) = copy_workdir(dir.path(), &[]).unwrap();
    assert_eq!(names(copy.path()), names(dir.path()));
    assert!((6..30).contains(&before.chunks.len()), "{}", before.chunks.len());
    fs::write(dir.path().join("0a"), "early in the order").unwrap();
    let after = copy_workdir(dir.path(), &[]).unwrap().0.chunks;
    assert!((1..=2).contains(&after.difference(&before.chunks).count()));
}

#[test]
fn an_input_follows_links_and_is_refused_if_it_changes_while_it_is_read() {
    let dir = folder(&[("blobs/1", "one"), ("in/.env", ""), ("in/.gitignore", "*")]);
    let input = dir.path().join("in");
    symlink("../blobs/1", input.join("a")).unwrap();
    let (_, copied) = copy(list_input(&input, &[]).unwrap()).unwrap();
    assert_eq!(names(copied.path()), [".gitignore", "a"]);
    assert_eq!(fs::read_to_string(copied.path().join("a")).unwrap(), "one");

    for (path, text) in [(input.clone(), "longer"), (input.join("a"), "longer still")] {
        let listing = list_input(&path, &[]).unwrap();
        fs::write(input.join("a"), text).unwrap();
        assert!(matches!(copy(listing), Err(ContentError::Changed(_))));
    }
}

#[test]
fn an_input_with_a_dead_or_circular_link_is_refused() {
    for target in ["nowhere", "..", "link"] {
        let dir = folder(&[("sub/file", "")]);
        symlink(target, dir.path().join("sub/link")).unwrap();
        let error = list_input(dir.path(), &[]).err().unwrap().to_string();
        assert!(error.contains("sub/link") && error.contains("in a circle"), "{error}");
    }
}
