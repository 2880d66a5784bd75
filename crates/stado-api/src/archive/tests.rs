use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::time::SystemTime;

use stado_model::Bundle;
use tar::{EntryType, Header};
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

struct Packed {
    bundle: Bundle,
    left_out: Vec<PathBuf>,
    parts: BTreeSet<Bundle>,
}

fn copy(listing: Listing) -> Result<(Packed, TempDir), ArchiveError> {
    let (store, copy, mut parts) = (folder(&[]), folder(&[]), BTreeSet::new());
    let stored = |part: &Bundle| store.path().join(&part.sha256);
    let keep = |Part { bundle, body, .. }| {
        match body {
            Body::Bytes(bytes) => fs::write(stored(&bundle), bytes)?,
            Body::File(path) => drop(fs::copy(path, stored(&bundle))?),
        }
        assert_eq!(stado_core::text::sha256_hex(&fs::read(stored(&bundle))?), bundle.sha256);
        parts.insert(bundle);
        Ok(())
    };
    let bundle = listing.split(|_| Ok(()), keep)?;
    let place = |file: &WholeFile, to: &Path| fs::copy(stored(&file.content), to).map(drop);
    Manifest::read(&bundle, &stored(&bundle))?.unpack(copy.path(), stored, place)?;
    Ok((Packed { bundle, left_out: listing.left_out, parts }, copy))
}

fn copy_workdir(dir: &Path, exclude: &[PathBuf]) -> Result<(Packed, TempDir), ArchiveError> {
    copy(list_workdir(dir, exclude, USUAL_WORKDIR)?)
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
    assert_eq!(mode(&copy.join("run.sh")) & 0o777, 0o755);
    assert_eq!(mode(&copy.join(&long)) & 0o777, 0o644);
    assert_eq!(fs::read_to_string(copy.join(&long)).unwrap(), "text");
    assert_eq!(fs::read_link(copy.join("data")).unwrap(), Path::new("/no/such/data"));
    assert!(copy.join("empty").is_dir());
    assert!(!copy.join("socket").exists());
}

#[test]
fn the_hash_follows_content_alone() {
    let bundle = |dir: &TempDir| copy_workdir(dir.path(), &[]).unwrap().0.bundle;
    let (first, second) = (folder(&[("a", "1"), ("b", "2")]), folder(&[("b", "2"), ("a", "1")]));
    File::open(second.path().join("a")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(bundle(&first), bundle(&second));
    assert_ne!(bundle(&first), bundle(&folder(&[("a", "1"), ("b", "3")])));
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
fn thousands_of_files_make_few_parts_of_which_one_more_file_changes_few() {
    let dir = folder(&[]);
    (0..3000).for_each(|n| fs::write(dir.path().join(n.to_string()), n.to_string()).unwrap());
    let (before, copy) = copy_workdir(dir.path(), &[]).unwrap();
    assert_eq!(names(copy.path()), names(dir.path()));
    assert!((6..30).contains(&before.parts.len()), "{}", before.parts.len());
    fs::write(dir.path().join("0a"), "early in the order").unwrap();
    let after = copy_workdir(dir.path(), &[]).unwrap().0.parts;
    assert!((2..=3).contains(&after.difference(&before.parts).count()));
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
        assert!(matches!(copy(listing), Err(ArchiveError::Changed(_))));
    }
}

#[test]
fn a_whole_file_is_not_placed_outside_its_folder() {
    let (dir, outside) = (folder(&[]), folder(&[]));
    symlink(outside.path(), dir.path().join("link")).unwrap();
    for name in ["../file", "/file", "link/file", "link"] {
        let content = Bundle { sha256: String::new(), bytes: 0 };
        let files = vec![WholeFile::new(name.into(), content, false)];
        let manifest = Manifest { files, ..Manifest::default() };
        assert!(manifest.unpack(dir.path(), |_| PathBuf::new(), |_, _| Ok(())).is_err(), "{name}");
    }
}

#[test]
fn outputs_come_back_as_plain_files_and_the_rest_is_reported() {
    let dir = folder(&[("out/model/weights", "w"), ("out/.env", ""), ("elsewhere", "best")]);
    let [out, archive, back] = ["out", "archive", "back"].map(|name| dir.path().join(name));
    symlink("../elsewhere", out.join("best")).unwrap();
    symlink("..", out.join("loop")).unwrap();
    symlink("nothing", out.join("dangling")).unwrap();
    UnixListener::bind(out.join("socket")).unwrap();

    let packed = pack_outputs(&out, &archive).unwrap();
    assert_eq!(packed.bytes, fs::metadata(&archive).unwrap().len());
    let skipped: Vec<_> = packed.skipped.iter().map(|skipped| skipped.name.as_path()).collect();
    assert_eq!(skipped, ["dangling", "loop", "socket"].map(Path::new));
    assert_eq!(unpack_outputs(&archive, &back, USUAL_OUTPUTS).unwrap(), 3);
    assert_eq!(names(&back), [".env", "best", "model", "model/weights"]);
    assert!(!back.join("best").is_symlink());
    assert_eq!(fs::read_to_string(back.join("best")).unwrap(), "best");
}

#[test]
fn no_outputs_make_no_archive() {
    let dir = folder(&[]);
    let archive = dir.path().join("archive");
    for out in [dir.path(), &dir.path().join("deleted")] {
        assert_eq!(pack_outputs(out, &archive).unwrap(), PackedOutputs::default());
        assert!(!archive.exists());
    }
}

/// Unpacks into `dir/back` an archive with one entry that the packer would never write.
fn unpack_entry(dir: &Path, name: &str, kind: EntryType, mode: u32) -> Result<u64, ArchiveError> {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(0);
    header.set_link_name("../mine").unwrap();
    header.set_cksum();
    let archive = dir.join("archive");
    fs::write(&archive, zstd::encode_all(&header.as_bytes()[..], 1).unwrap()).unwrap();
    unpack_outputs(&archive, &dir.join("back"), USUAL_OUTPUTS)
}

#[test]
fn outputs_that_are_not_plain_or_not_inside_are_refused() {
    let dir = folder(&[("mine", "mine")]);
    let absolute = dir.path().join("mine");
    let entries = [
        ("../mine", EntryType::Regular),
        (absolute.to_str().unwrap(), EntryType::Regular),
        ("a/../../new", EntryType::Directory),
        ("link", EntryType::Symlink),
        ("link", EntryType::Link),
        ("device", EntryType::Char),
    ];
    for (name, kind) in entries {
        let unpacked = unpack_entry(dir.path(), name, kind, 0o644);
        assert!(matches!(unpacked, Err(ArchiveError::UnsafeEntry(_))), "{name}: {unpacked:?}");
    }
    assert_eq!(names(dir.path()), ["archive", "back", "mine"]);
    assert_eq!(fs::read_to_string(absolute).unwrap(), "mine");
}

#[test]
fn outputs_follow_no_link_and_get_no_special_mode() {
    let dir = folder(&[("mine", "mine"), ("back/other", "")]);
    symlink("../mine", dir.path().join("back/file")).unwrap();
    symlink("..", dir.path().join("back/up")).unwrap();

    assert_eq!(unpack_entry(dir.path(), "file", EntryType::Regular, 0o6755).unwrap(), 1);
    assert_eq!(mode(&dir.path().join("back/file")) & 0o7100, 0o100);
    let through_link = unpack_entry(dir.path(), "up/mine", EntryType::Regular, 0o644);
    assert!(matches!(through_link, Err(ArchiveError::InTheWay(_))));
    assert_eq!(fs::read_to_string(dir.path().join("mine")).unwrap(), "mine");
}

#[test]
fn a_damaged_archive_is_an_error() {
    let dir = folder(&[("out/model", "weights")]);
    let archive = dir.path().join("archive");
    let bytes = pack_outputs(&dir.path().join("out"), &archive).unwrap().bytes;
    for length in [bytes - 1, bytes / 2] {
        File::options().write(true).open(&archive).unwrap().set_len(length).unwrap();
        assert!(
            unpack_outputs(&archive, &dir.path().join("back"), USUAL_OUTPUTS).is_err(),
            "{length}"
        );
    }
}

#[test]
fn a_small_archive_unpacks_to_no_more_than_its_limit_and_holds_no_vast_name() {
    let bomb = |entries: &[(&str, EntryType, u64)], mib| {
        let dir = folder(&[]);
        let mut tar = tar::Builder::new(zstd::Encoder::new(Vec::new(), 1).unwrap());
        for &(name, kind, bytes) in entries {
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(0o644);
            header.set_size(bytes);
            tar.append_data(&mut header, name, io::repeat(b'a').take(bytes)).unwrap();
        }
        let (archive, back) = (dir.path().join("archive"), dir.path().join("back"));
        fs::write(&archive, tar.into_inner().unwrap().finish().unwrap()).unwrap();
        let unpacked = unpack_outputs(&archive, &back, Size::mib(mib));
        (unpacked.map_err(|error| error.to_string()), names(&back).len())
    };
    let files = [("a", EntryType::Regular, 3 << 20), ("b", EntryType::Regular, 3 << 20)];
    assert_eq!(bomb(&files, 6), (Ok(2), 2));
    let many = Vec::from_iter((0..40).map(|n| n.to_string()));
    let many = Vec::from_iter(many.iter().map(|name| (&**name, EntryType::Directory, 0)));
    let deep = "d/".repeat(40) + "file";
    for (entries, mib, words, made) in [
        (&files[..], 5, "more than 5 MB", 1),
        (&many, 1, "more than 1 MB", 16),
        (&[(&*deep, EntryType::Regular, 0)], 1, "more than 1 MB", 0),
        (&[("name", EntryType::GNULongName, 8 << 20)], 99, "a header of over 1 MiB", 0),
        (&[("pax", EntryType::XHeader, 8 << 20)], 99, "a header of over 1 MiB", 0),
    ] {
        let (unpacked, left) = bomb(entries, mib);
        assert!(unpacked.as_ref().is_err_and(|it| it.contains(words)), "{unpacked:?}");
        assert_eq!(left, made);
    }
}
