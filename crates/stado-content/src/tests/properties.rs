//! Properties of manifests and unpacking that hold for any input, over fixed seeds.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use fastrand::Rng;

use super::*;

/// Files of every size class, with odd names, links and empty folders.
fn random_tree(random: &mut Rng) -> TempDir {
    let dir = folder(&[]);
    let parts: [&[u8]; 7] = [b"a", b"a.b", b"a b", b"A", b"\xff\n", "é".as_bytes(), b"-"];
    let is_small = random.bool();
    for _ in 0..random.usize(0..30) {
        let mut path = dir.path().to_owned();
        path.extend(
            (0..random.usize(1..4)).map(|_| OsStr::from_bytes(random.choice(parts).unwrap())),
        );
        let largest =
            if is_small { 9000 } else { random.choice([1, 9000, 600_000, 3 << 20]).unwrap() };
        // A path may be in the way of another, which leaves that one out.
        let _ = fs::create_dir_all(path.parent().unwrap()).and_then(|()| match random.u8(0..8) {
            0 => fs::create_dir(&path),
            1 => symlink("nowhere/x", &path),
            2 => fs::write(&path, vec![0; random.usize(0..largest)]),
            _ => fs::write(&path, random_bytes(random.u64(0..3), random.usize(0..largest))),
        });
    }
    dir
}

fn describe(dir: &Path) -> BTreeMap<PathBuf, (u32, ChunkId)> {
    let visit = |Found { name, path, metadata }: Found| {
        let content = match path.read_link() {
            Ok(target) => target.into_os_string().into_encoded_bytes(),
            Err(_) if metadata.is_dir() => Vec::new(),
            Err(_) => fs::read(&path).unwrap(),
        };
        Ok(Some((
            (name, (metadata.permissions().mode(), Chunk::of(&content).id)),
            metadata.is_dir(),
        )))
    };
    walk_in_parallel(dir, visit).unwrap().into_iter().collect()
}

#[test]
fn any_folder_and_any_part_of_it_come_back_as_they_were() {
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let (dir, store) = (random_tree(&mut random), Store::default());
        let listing = Listing::of_tree(dir.path(), |_, _| true).unwrap();
        let whole = store.upload(listing, HashCache::default()).unwrap().manifest;
        let part = whole.filtered(|entry| entry.is_folder() || random.bool());
        let summary = Summary::read(&part.encode().unwrap(), usize::MAX).unwrap();
        assert_eq!(summary.bytes, part.bytes(), "seed {seed}");

        for manifest in [whole, Manifest::decode(&part.encode().unwrap()).unwrap()] {
            let mut expected = describe(dir.path());
            expected.retain(|name, _| manifest.get(name).is_some());
            assert_eq!(expected.len(), manifest.entries().len(), "seed {seed}");
            let back = folder(&[]);
            store.download(&manifest, back.path(), Modes::Exact).unwrap();
            assert_eq!(describe(back.path()), expected, "seed {seed}");
        }
    }
}

#[test]
fn a_hostile_manifest_is_refused_or_writes_only_inside_its_folder() {
    let root = folder(&[("mine", "mine"), ("in/.keep", "")]);
    let absolute = format!("{}/mine", root.path().display());
    let data = Bytes::from_static(b"hostile");
    let chunk = Chunk::of(&data);
    let store = Store::default();
    store.chunks.lock().unwrap().insert(chunk.id, data);
    let mut unpacked = 0;
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        // No path climbs out of the test's own folder, should it be obeyed.
        let paths = [
            "a",
            "a",
            "a/b",
            "a/mine",
            "b",
            "b/../..",
            "",
            ".",
            "..",
            "../../mine",
            "a//b/",
            &absolute,
        ];
        let count = random.usize(0..4);
        let size = random.choice([7, 7, 7, 7, 0, 3, 99, u32::MAX]).unwrap();
        let mut text = format!(
            "{{\"version\":1,\"chunks\":1,\"entries\":{count}}}\n{{\"id\":\"{}\",\"bytes\":{size}}}\n",
            chunk.id
        );
        for _ in 0..count {
            let mut number = || random.choice([0, 0, 0, 2, 5, 7, 8, u64::MAX]).unwrap();
            let [start, bytes, time] = [(); 3].map(|()| number());
            let kind = match random.u8(0..7) {
                0 => String::new(),
                1 | 2 => format!(r#","link":"{}""#, random.choice(paths).unwrap()),
                3 => r#","version":"1""#.to_owned(),
                _ => format!(r#","start":{start},"bytes":{bytes}"#),
            };
            let (path, mode) = (random.choice(paths).unwrap(), random.u32(..));
            text += &format!(
                "{{\"path\":\"{path}\",\"mode\":{mode},\"modified\":[{time},{mode}]{kind}}}\n"
            );
        }
        let stored = zstd::encode_all(text.as_bytes(), 1).unwrap();
        let decoded = Manifest::decode(&stored);
        assert_eq!(decoded.is_ok(), Summary::read(&stored, 1).is_ok(), "seed {seed}");
        let Ok(manifest) = decoded else { continue };
        let _ = ArchivePart::new(&manifest, random.u64(0..3000));
        // The folder keeps the links of earlier rounds, as a user's does when they fetch again.
        if manifest.check(Links::Inner, Size::mib(9)).is_ok() {
            let downloaded =
                store.download(&manifest, &root.path().join("in/back"), Modes::Writable);
            unpacked += usize::from(downloaded.is_ok() && count > 0);
        }
        let count = |folder: &str| fs::read_dir(root.path().join(folder)).unwrap().count();
        assert!(count("") == 2 && count("in") <= 2, "seed {seed}");
        assert_eq!(fs::read_to_string(&absolute).unwrap(), "mine", "seed {seed}");
    }
    assert!(unpacked > 10, "{unpacked}");
}

#[test]
fn a_manifest_that_is_cut_or_has_a_flipped_bit_never_reads_as_another() {
    let mut random = Rng::with_seed(1);
    let dir = folder(&[("a", "one"), ("sub/b", "two")]);
    let listing = Listing::of_tree(dir.path(), |_, _| true).unwrap();
    let manifest = Store::default().upload(listing, HashCache::default()).unwrap().manifest;
    let stored = manifest.encode().unwrap();
    for at in 0..stored.len() {
        assert!(Manifest::decode(&stored[..at]).is_err(), "{at}");
        let mut flipped = stored.to_vec();
        flipped[at] ^= 1 << random.u8(0..8);
        assert!(Manifest::decode(&flipped).ok().is_none_or(|read| read == manifest), "{at}");
    }
}

#[test]
fn any_body_of_chunks_decodes_or_is_refused() {
    let chunk = StoredChunk::encode(Chunk::of(b"text").id, Bytes::from_static(b"text"));
    let body = Bytes::from(frames::encode(&[chunk.clone(), chunk.clone()]).concat());
    for length in 0..=body.len() {
        let whole = (length % 40 == 0).then_some(length / 40);
        assert_eq!(frames::decode(body.slice(..length)).map(|chunks| chunks.len()), whole);
    }
    assert!(
        frames::decode(frames::encode(&vec![chunk; MAX_BATCH_CHUNKS + 1]).concat().into())
            .is_none()
    );
}
