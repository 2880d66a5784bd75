//! Tests of packing and unpacking outputs and checkpoints.

use std::time::{Duration, UNIX_EPOCH};

use tar::{EntryType, Header};

use super::*;

fn file(dir: &Path, name: &str) -> Output {
    let path = dir.join(name);
    let bytes = path.metadata().unwrap().len();
    Output { name: name.into(), source: Source::File { path, bytes } }
}

fn link(name: &str, target: &str) -> Output {
    Output { name: name.into(), source: Source::Link(target.into()) }
}

fn pack(outputs: &[Output], path: &Path, max_bytes: u64) -> Result<u64, ArchiveError> {
    pack_outputs(outputs, &Destination { path, max_bytes, is_wanted: &|| true })
        .map(|(bytes, _)| bytes)
}

#[test]
fn a_checkpoint_keeps_its_modes_times_and_inner_links() {
    let dir = folder(&[("step/state", "7")]);
    let [state, archive, back] = ["step/state", "archive", "back"].map(|it| dir.path().join(it));
    let time = UNIX_EPOCH + Duration::new(1_700_000_000, 123_456_789);
    File::open(&state).unwrap().set_modified(time).unwrap();
    fs::set_permissions(&state, Permissions::from_mode(0o600)).unwrap();
    let outputs = [
        link("latest", "step"),
        link("step/best", "../step/state"),
        file(dir.path(), "step/state"),
    ];
    pack(&outputs, &archive, u64::MAX).unwrap();

    assert_eq!(
        unpack_checkpoint(File::open(&archive).unwrap(), &back, "in".as_ref(), DEFAULT_MAX_OUTPUTS)
            .unwrap(),
        1
    );
    assert_eq!(fs::read_link(back.join("in/latest")).unwrap(), Path::new("step"));
    let restored = back.join("in/latest/best");
    assert_eq!(
        (mode(&restored) & 0o777, restored.metadata().unwrap().modified().unwrap()),
        (0o600, time)
    );
    assert!(matches!(
        unpack_outputs(File::open(&archive).unwrap(), &back, DEFAULT_MAX_OUTPUTS),
        Err(ArchiveError::UnsafeEntry(_))
    ));
}

#[test]
fn a_checkpoint_cannot_lead_outside_its_folder() {
    let dir = folder(&[]);
    let [archive, back] = ["archive", "back"].map(|it| dir.path().join(it));
    for (inside, name, target) in [
        ("in", "a", ".."),
        ("in", "a", "/etc"),
        ("in", "a/b", "../.."),
        ("in", "a", "b/.."),
        ("../in", "a", "b"),
    ] {
        pack(&[link(name, target)], &archive, u64::MAX).unwrap();
        let unpacked = unpack_checkpoint(
            File::open(&archive).unwrap(),
            &back,
            inside.as_ref(),
            DEFAULT_MAX_OUTPUTS,
        );
        assert!(matches!(unpacked, Err(ArchiveError::UnsafeEntry(_))), "{name} -> {target}");
    }
}

#[test]
fn packing_stops_at_its_limit() {
    let dir = folder(&[("model", "weights")]);
    let outputs = [file(dir.path(), "model")];
    let archive = dir.path().join("archive");
    let bytes = pack(&outputs, &archive, u64::MAX).unwrap();
    assert!(bytes <= outputs[0].max_packed_bytes());
    assert_eq!(pack(&outputs, &archive, bytes).unwrap(), bytes);
    let error = pack(&outputs, &archive, bytes - 1).unwrap_err();
    assert_eq!(error.write_failure(), Some(io::ErrorKind::FileTooLarge));
}

#[test]
fn repacking_drops_only_what_a_pattern_matches() {
    let dir = folder(&[("data/a", "12"), ("keep/data.txt", "x"), ("keep/b.tmp", "345")]);
    let [archive, smaller, back] = ["archive", "smaller", "back"].map(|it| dir.path().join(it));
    let outputs = ["data/a", "keep/b.tmp", "keep/data.txt"].map(|name| file(dir.path(), name));
    pack(&outputs, &archive, u64::MAX).unwrap();
    let discard = Discard::new(&["./data".to_owned(), "*.tmp".to_owned()]).unwrap();
    let to = Destination { path: &smaller, max_bytes: u64::MAX, is_wanted: &|| true };
    let repacked = repack_outputs(&archive, &discard, &to).unwrap();
    assert_eq!(repacked.discarded, [("data/a".into(), 2), ("keep/b.tmp".into(), 3)]);
    unpack_outputs(File::open(&smaller).unwrap(), &back, DEFAULT_MAX_OUTPUTS).unwrap();
    assert_eq!(names(&back), ["keep", "keep/data.txt"]);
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
    unpack_outputs(File::open(&archive).unwrap(), &dir.join("back"), DEFAULT_MAX_OUTPUTS)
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
    let bytes = pack(&[file(dir.path(), "out/model")], &archive, u64::MAX).unwrap();
    for length in [bytes - 1, bytes / 2] {
        File::options().write(true).open(&archive).unwrap().set_len(length).unwrap();
        assert!(
            unpack_outputs(
                File::open(&archive).unwrap(),
                &dir.path().join("back"),
                DEFAULT_MAX_OUTPUTS
            )
            .is_err(),
            "{length}"
        );
    }
}

#[test]
fn a_small_archive_cannot_unpack_past_its_limit_or_hold_a_huge_name() {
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
        let archive = dir.path().join("archive");
        let back = dir.path().join("back");
        fs::write(&archive, tar.into_inner().unwrap().finish().unwrap()).unwrap();
        let unpacked = unpack_outputs(File::open(&archive).unwrap(), &back, Size::mib(mib));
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
