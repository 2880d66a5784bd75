//! Tests of what an upload and a download move, and of unpacking what a machine has sent.

use std::collections::HashMap;
use std::io::Read;
use std::time::{Duration, UNIX_EPOCH};

use super::*;

const MIB: usize = 1 << 20;

/// As if the files had been written long enough ago for their stamps to be trusted.
fn settled_tree(dir: &Path) -> Listing {
    let listing = Listing::of_tree(dir, |_, _| true).unwrap();
    Listing { listed_at: listing.listed_at + Duration::from_secs(9), ..listing }
}

fn entry(path: &str, kind: Kind, mode: u32) -> Entry {
    Entry { path: path.into(), kind, mode, modified: None }
}

fn manifest_of(entries: impl IntoIterator<Item = Entry>) -> Manifest {
    let mut builder = Builder::default();
    entries.into_iter().for_each(|entry| builder.add_entry(entry));
    builder.finish()
}

const EMPTY_FILE: Kind = Kind::File { start: 0, bytes: 0 };

#[test]
fn an_insertion_moves_only_the_chunks_around_it_in_both_directions() {
    let (dir, back, store) = (folder(&[]), folder(&[]), Store::default());
    let mut bytes = random_bytes(1, 24 * MIB);
    fs::write(dir.path().join("model"), &bytes).unwrap();
    let first = store.upload(settled_tree(dir.path()), HashCache::default()).unwrap();
    store.download(&first.manifest, back.path(), Modes::Exact).unwrap();
    assert_eq!(store.take_moved(), 48 * MIB);

    bytes.insert(5 * MIB, 7);
    fs::write(dir.path().join("model"), &bytes).unwrap();
    let second = store.upload(settled_tree(dir.path()), first.cache).unwrap().manifest;
    let sent = store.take_moved();
    assert!((1..3 * MIB).contains(&sent), "{sent}");

    let mut local = LocalChunks::default();
    local.add(back.path(), &first.manifest, &second.stored_chunks().map(|it| it.id).collect());
    let download = Download::new(second.into(), back.path().into(), Modes::Exact);
    block_on(Download { local: local.into(), ..download }.run(&store)).unwrap();
    assert_eq!(store.take_moved(), sent);
    assert!(fs::read(back.path().join("model")).unwrap() == bytes);
}

#[test]
fn unchanged_files_are_not_read_again_unless_the_store_has_lost_them() {
    let (dir, store) = (folder(&[("small", "text")]), Store::default());
    fs::write(dir.path().join("large"), random_bytes(2, MIB)).unwrap();
    let [again, lost] = [(); 2].map(|()| settled_tree(dir.path()));
    let first = store.upload(settled_tree(dir.path()), HashCache::default()).unwrap();
    fs::remove_dir_all(&dir).unwrap();

    assert_eq!(store.upload(again, first.cache.clone()).unwrap().manifest, first.manifest);
    store.chunks.lock().unwrap().clear();
    assert_eq!(store.upload(lost, first.cache).unwrap().changed.len(), 2);
}

#[test]
fn a_write_is_noticed_even_if_its_time_is_set_back_or_has_not_advanced() {
    let (dir, store) = (folder(&[]), Store::default());
    let path = dir.path().join("large");
    let write = |seed| {
        fs::write(&path, random_bytes(seed, MIB)).unwrap();
        File::open(&path).unwrap().set_modified(UNIX_EPOCH).unwrap();
    };
    let before_the_write = SystemTime::now();
    write(1);
    let too_new = Listing { listed_at: before_the_write, ..settled_tree(dir.path()) };
    assert_eq!(too_new.stamp(), None);
    assert!(store.upload(too_new, HashCache::default()).unwrap().cache.chunks.is_empty());

    let first = store.upload(settled_tree(dir.path()), HashCache::default()).unwrap();
    let stamp = settled_tree(dir.path()).stamp();
    while settled_tree(dir.path()).stamp() == stamp {
        write(2);
    }
    assert_ne!(
        store.upload(settled_tree(dir.path()), first.cache).unwrap().manifest,
        first.manifest
    );
}

#[test]
fn text_is_compressed_and_a_users_own_zstd_file_stays_as_it_is() {
    let text = Bytes::from("a line of text\n".repeat(50_000));
    let own = Bytes::from(zstd::encode_all(&random_bytes(3, 1000)[..], 1).unwrap());
    for (bytes, max_stored) in [(text, 1000), (own.clone(), own.len())] {
        let stored = StoredChunk::encode(Chunk::of(&bytes).id, bytes.clone());
        assert!(stored.data.len() <= max_stored);
        assert_eq!(stored.decode(), Some(bytes));
    }
}

#[test]
fn a_chunk_that_is_wrong_padded_or_too_large_is_refused() {
    let huge = vec![0; MAX_CHUNK_BYTES + 1];
    let compress = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    for (bytes, data) in [
        (&b"right"[..], b"wrong".to_vec()),
        (b"x", compress(b"x")),
        (&huge, compress(&huge)),
        (b"", vec![]),
    ] {
        assert_eq!(StoredChunk { id: Chunk::of(bytes).id, data: data.into() }.decode(), None);
    }
}

#[test]
fn a_damaged_chunk_fails_the_download_and_leaves_no_part_of_its_file() {
    let (dir, back, store) = (folder(&[]), folder(&[("model", "earlier")]), Store::default());
    fs::write(dir.path().join("model"), random_bytes(4, 6 * MIB)).unwrap();
    let manifest = store.upload(settled_tree(dir.path()), HashCache::default()).unwrap().manifest;
    let last = manifest.stored_chunks().last().unwrap();
    store.chunks.lock().unwrap().insert(last.id, random_bytes(5, last.bytes as usize).into());
    let downloaded = store.download(&manifest, back.path(), Modes::Writable);
    assert!(matches!(downloaded, Err(ContentError::MissingChunk)));
    assert_eq!(names(back.path()), ["model"]);
    assert_eq!(fs::read_to_string(back.path().join("model")).unwrap(), "earlier");
}

#[test]
fn a_checkpoint_keeps_its_modes_times_and_inner_links() {
    let (dir, back, store) = (folder(&[("step/state", "7")]), folder(&[]), Store::default());
    let state = dir.path().join("step/state");
    let time = UNIX_EPOCH + Duration::new(1_700_000_000, 123_456_789);
    File::open(&state).unwrap().set_modified(time).unwrap();
    fs::set_permissions(&state, Permissions::from_mode(0o600)).unwrap();
    symlink("step", dir.path().join("latest")).unwrap();
    symlink("../step/state", dir.path().join("step/best")).unwrap();
    let manifest = store.upload(settled_tree(dir.path()), HashCache::default()).unwrap().manifest;

    manifest.check(Links::Inner, DEFAULT_MAX_OUTPUTS).unwrap();
    assert_eq!(store.download(&manifest, back.path(), Modes::Writable).unwrap(), 1);
    assert_eq!(fs::read_link(back.path().join("latest")).unwrap(), Path::new("step"));
    let restored = back.path().join("latest/best");
    assert_eq!(
        (mode(&restored) & 0o777, restored.metadata().unwrap().modified().unwrap()),
        (0o600, time)
    );
    assert!(matches!(
        manifest.check(Links::None, DEFAULT_MAX_OUTPUTS),
        Err(ContentError::UnsafeEntry(_))
    ));
}

#[test]
fn a_checkpoint_cannot_lead_outside_its_folder() {
    for (name, target) in [("a", ".."), ("a", "/etc"), ("a/b", "../.."), ("a", "b/..")] {
        let manifest = manifest_of([entry(name, Kind::Link(target.into()), 0o777)]);
        let checked = manifest.check(Links::Inner, DEFAULT_MAX_OUTPUTS);
        assert!(matches!(checked, Err(ContentError::UnsafeEntry(_))), "{name} -> {target}");
    }
    assert!(matches!(
        make_folders(folder(&[]).path(), "../in".as_ref()),
        Err(ContentError::UnsafeEntry(_))
    ));
}

#[test]
fn a_manifest_with_an_unsafe_path_or_range_is_not_read() {
    let link = || entry("a", Kind::Link("/etc".into()), 0o777);
    let cases = [
        vec![entry("../mine", EMPTY_FILE, 0o644)],
        vec![entry("/mine", EMPTY_FILE, 0o644)],
        vec![entry("a/../../new", Kind::Folder, 0o755)],
        vec![entry("nul\0", EMPTY_FILE, 0o644)],
        vec![entry("", Kind::Link("/".into()), 0o777)],
        vec![link(), entry("a/passwd", EMPTY_FILE, 0o644)],
        vec![link(), entry("a", EMPTY_FILE, 0o644)],
        vec![entry("a", Kind::File { start: u64::MAX, bytes: 1 }, 0o644)],
    ];
    for entries in cases {
        let stored = manifest_of(entries.clone()).encode().unwrap();
        assert!(Manifest::decode(&stored).is_err(), "{entries:?}");
        assert!(Summary::read(&stored, usize::MAX).is_err(), "{entries:?}");
    }
}

#[test]
fn outputs_follow_no_link_and_get_no_special_mode() {
    let dir = folder(&[("mine", "mine"), ("back/other", "")]);
    symlink("../mine", dir.path().join("back/file")).unwrap();
    symlink("..", dir.path().join("back/up")).unwrap();
    let unpack = |name, mode| {
        let manifest = Manifest::decode(&manifest_of([entry(name, EMPTY_FILE, mode)]).encode()?)?;
        Store::default().download(&manifest, &dir.path().join("back"), Modes::Writable)
    };
    assert_eq!(unpack("file", 0o6755).unwrap(), 1);
    assert_eq!(mode(&dir.path().join("back/file")) & 0o7100, 0o100);
    assert!(matches!(unpack("up/mine", 0o644), Err(ContentError::InTheWay(_))));
    assert_eq!(fs::read_to_string(dir.path().join("mine")).unwrap(), "mine");
}

#[test]
fn a_small_manifest_cannot_unpack_past_its_limit() {
    let file = |name: &str, mib: u64| entry(name, Kind::File { start: 0, bytes: mib << 20 }, 0o644);
    let many = (0..40).map(|n| entry(&n.to_string(), Kind::Folder, 0o755));
    let check = |manifest: Manifest, mib| {
        manifest.check(Links::None, Size::mib(mib)).map_err(|it| it.to_string())
    };
    assert_eq!(check(manifest_of([file("a", 3), file("b", 3)]), 6), Ok(()));
    for (manifest, mib) in [
        (manifest_of([file("a", 3), file("b", 3)]), 5),
        (manifest_of(many), 1),
        (manifest_of([file(&("d/".repeat(40) + "file"), 0)]), 1),
    ] {
        assert!(check(manifest, mib).unwrap_err().contains(&format!("more than {mib} MB")));
    }
}

#[test]
fn the_archive_of_a_manifest_reads_the_same_from_any_offset() {
    let long = format!("{}/é.txt", "d".repeat(150));
    let (dir, store) = (folder(&[(&long, "text"), ("empty", "")]), Store::default());
    let model = random_bytes(6, 9 * MIB + 1);
    fs::write(dir.path().join("model"), &model).unwrap();
    let manifest = store.upload(settled_tree(dir.path()), HashCache::default()).unwrap().manifest;
    let decode = |(id, data): (ChunkId, Bytes)| (id, StoredChunk { id, data }.decode().unwrap());
    let chunks: HashMap<_, _> =
        store.chunks.into_inner().unwrap().into_iter().map(decode).collect();
    let part = |offset: usize| {
        ArchivePart::new(&manifest, offset as u64).unwrap().render(&chunks).unwrap()
    };

    let mut archive = Vec::new();
    while let next @ [_, ..] = &part(archive.len())[..] {
        assert!(next.len() <= 4 * MIB);
        archive.extend_from_slice(next);
    }
    for offset in [1, 6, 7, 131_080, 131_081, 131_083, 5 * MIB, archive.len() - 1] {
        assert!(
            !part(offset).is_empty() && archive[offset..].starts_with(&part(offset)),
            "{offset}"
        );
    }
    assert_eq!(part(usize::MAX), [0; 0]);
    let tar = zstd::decode_all(&archive[..]).unwrap();
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(&tar[..]).entries().unwrap() {
        let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        files.insert(entry.path().unwrap().to_str().unwrap().to_owned(), bytes);
    }
    assert_eq!((files.len(), &files[&long][..]), (4, &b"text"[..]));
    assert!(files["model"] == model);
}
