//! Merges of two writers' changes to one folder.

use std::collections::HashSet;

use fastrand::Rng;

use super::*;

type Files = BTreeMap<PathBuf, String>;

/// Each file has a chunk of its own, so equal files have equal keys.
fn manifest_of(files: &Files) -> Manifest {
    let of_text = |text: &String| {
        let dir = folder(&[("file", text)]);
        let listing = Listing::of_tree(dir.path(), |_, _| true).unwrap();
        let manifest = listing.split(&HashCache::default(), &mut |_, _| Ok(())).unwrap().manifest;
        let mut builder = Builder::default();
        builder.add(&manifest, Entry { modified: None, ..manifest.entries()[0].clone() });
        builder.finish()
    };
    let each = Vec::from_iter(files.iter().map(|(path, text)| (path.clone(), of_text(text))));
    let mut tree = Tree::default();
    for (path, manifest) in &each {
        tree.insert(path.clone(), manifest, &manifest.entries()[0]);
    }
    tree.finish()
}

fn files_of(manifest: &Manifest) -> Files {
    let manifest = Manifest::decode(&manifest.encode().unwrap()).unwrap();
    let read = |entry: &Entry| {
        let (chunk, range) = manifest.pieces(entry).next()?;
        let bytes = manifest.inline_chunk(&chunk.id)?[range].to_vec();
        Some((entry.path.clone(), String::from_utf8(bytes).ok()?))
    };
    manifest.entries().iter().filter_map(read).collect()
}

/// Writes and deletes a few paths, which may turn a file into a folder or a folder into a file.
fn edit(mut files: Files, writer: &str, random: &mut Rng) -> Files {
    for step in 0..random.u32(0..6) {
        let parts = (0..random.usize(1..4)).map(|_| random.choice(["a", "b.x", "c"]).unwrap());
        let path = PathBuf::from_iter(parts);
        files.retain(|other, _| !other.starts_with(&path) && !path.starts_with(other));
        if random.u8(0..4) > 0 {
            files.insert(path, format!("{writer} {step}"));
        }
    }
    files
}

#[test]
fn a_merge_loses_no_write_and_changes_nothing_that_neither_touched() {
    let mut conflicting_seeds = 0;
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let base = edit(edit(Files::new(), "old", &mut random), "base", &mut random);
        let ours = edit(base.clone(), "ours", &mut random);
        let theirs = edit(base.clone(), "theirs", &mut random);
        let manifests = [&base, &ours, &theirs].map(manifest_of);
        let merge = Merge { base: &manifests[0], ours: &manifests[1], theirs: &manifests[2] };
        let (merged, conflicts) = merge.run(&HashSet::new(), "us");
        let merged = files_of(&merged);

        for (path, text) in &theirs {
            let is_kept = base.get(path) != Some(text) || ours.get(path) == Some(text);
            assert_eq!(merged.get(path) == Some(text), is_kept, "seed {seed}: {path:?}");
        }
        for (path, text) in ours.iter().filter(|(path, text)| base.get(*path) != Some(text)) {
            let copy_of = |Conflict { path: taken, copy }: &Conflict| {
                let rest = path.strip_prefix(taken).ok()?;
                Some(copy.as_ref()?.iter().chain(rest).collect::<PathBuf>())
            };
            let place = conflicts.iter().find_map(copy_of).unwrap_or(path.clone());
            assert_eq!(merged.get(&place), Some(text), "seed {seed}: {path:?}");
        }
        let is_wanted = |text| [&ours, &theirs].iter().any(|it| it.values().any(|it| it == text));
        assert!(merged.values().all(is_wanted), "seed {seed}");
        assert!(conflicts.is_empty() || (base != ours && base != theirs), "seed {seed}");
        conflicting_seeds += u32::from(!conflicts.is_empty());
    }
    assert!(conflicting_seeds > 30, "{conflicting_seeds}");
}

#[test]
fn the_copy_of_a_file_with_the_longest_name_has_a_valid_name() {
    let with = |text: &str| manifest_of(&Files::from([("é".repeat(127).into(), text.to_owned())]));
    let merge = Merge { base: &with("0"), ours: &with("1"), theirs: &with("2") };
    let (merged, _) = merge.run(&HashSet::new(), "b4294967295.4294967295.4294967295");
    let files = files_of(&merged);
    assert!(files.len() == 2 && files.keys().all(|name| name.as_os_str().len() <= 255));
}
