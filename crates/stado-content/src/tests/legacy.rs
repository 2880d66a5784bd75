//! Tests of reading what release 0.1.0 stored, which may have come from a hostile machine.

use std::io::{self, Read};

use stado_model::Bundle;
use tar::{EntryType, Header};

use super::*;
use crate::legacy::{PartList, unpack_archive};

/// Unpacks into `dir/back` an archive whose names are not checked as it is written.
fn unpack(dir: &Path, entries: &[(&str, EntryType, u64)], mib: u64) -> Result<(), String> {
    let mut tar = tar::Builder::new(zstd::Encoder::new(Vec::new(), 1).unwrap());
    for &(name, kind, bytes) in entries {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o644);
        header.set_size(bytes);
        header.set_link_name("..").unwrap();
        header.set_cksum();
        tar.append(&header, io::repeat(b'a').take(bytes)).unwrap();
    }
    let archive = dir.join("archive");
    fs::write(&archive, tar.into_inner().unwrap().finish().unwrap()).unwrap();
    unpack_archive(File::open(&archive).unwrap(), &dir.join("back"), Size::mib(mib))
        .map_err(|it| it.to_string())
}

#[test]
fn an_archive_writes_nothing_outside_its_folder() {
    let dir = folder(&[("mine", "mine")]);
    let absolute = dir.path().join("mine");
    for entries in [
        &[("../mine", EntryType::Regular, 1)][..],
        &[(absolute.to_str().unwrap(), EntryType::Regular, 1)],
        &[("a/../../new", EntryType::Directory, 0)],
        &[("hard", EntryType::Link, 0)],
        &[("device", EntryType::Char, 0)],
        &[("up", EntryType::Symlink, 0), ("up/mine", EntryType::Regular, 1)],
    ] {
        assert!(unpack(dir.path(), entries, 9).is_err(), "{entries:?}");
    }
    assert_eq!(names(dir.path()), ["archive", "back", "back/up", "mine"]);
    assert_eq!(fs::read_to_string(absolute).unwrap(), "mine");
}

#[test]
fn a_small_archive_cannot_unpack_past_its_limit_or_hold_a_huge_name() {
    let files = [("a", EntryType::Regular, 3 << 20), ("b", EntryType::Regular, 3 << 20)];
    assert_eq!(unpack(folder(&[]).path(), &files, 6), Ok(()));
    let deep = "d/".repeat(40) + "file";
    for (entries, mib, words) in [
        (&files[..], 5, "more than 5 MB"),
        (&[(&*deep, EntryType::Regular, 0)], 1, "more than 1 MB"),
        (&[("name", EntryType::GNULongName, 8 << 20)], 99, "a header of over 1 MiB"),
        (&[("pax", EntryType::XHeader, 8 << 20)], 99, "a header of over 1 MiB"),
    ] {
        let unpacked = unpack(folder(&[]).path(), entries, mib);
        assert!(unpacked.as_ref().is_err_and(|it| it.contains(words)), "{unpacked:?}");
    }
}

#[test]
fn a_whole_file_is_placed_with_its_mode_and_only_inside_its_folder() {
    let dir = folder(&[]);
    let place = |name: &str| {
        let json = format!(
            r#"{{"packs": [], "files": [{{"path": "{name}", "content": {{"sha256": "12", "bytes": 1}}, "is_executable": true}}]}}"#
        );
        let root = Bundle { sha256: "34".into(), bytes: 0 };
        let file = PartList::read(&root, json.as_bytes()).unwrap().files.pop().unwrap();
        fs::write(dir.path().join("object"), "1").unwrap();
        file.place(&dir.path().join("object"), &dir.path().join("back"))
    };
    assert!(place("../escaped").is_err());
    place("bin/run").unwrap();
    assert_eq!(names(dir.path()), ["back", "back/bin", "back/bin/run"]);
    assert_eq!(mode(&dir.path().join("back/bin/run")) & 0o777, 0o755);
}
