//! Properties of archives that hold for any input, over fixed seeds.

use std::fs;

use fastrand::Rng;
use stado_core::Size;

use crate::{Destination, Output, Source, pack_outputs, unpack_checkpoint, unpack_outputs};

fn words(random: &mut Rng, pieces: &[&str], max: usize) -> String {
    (0..random.usize(0..=max)).filter_map(|_| random.choice(pieces).copied()).collect()
}

#[test]
fn an_archive_with_corrupt_headers_writes_nothing_outside_its_folder() {
    let root = tempfile::tempdir().unwrap();
    let [outputs, archive, unpacked] =
        ["outputs", "archive", "in/back"].map(|it| root.path().join(it));
    fs::create_dir_all(outputs.join("folder")).unwrap();
    fs::write(outputs.join("folder/file"), "text").unwrap();
    let file = outputs.join("folder/file");
    // Without fractions of a second, the two entries have a header each.
    for path in [&file, &outputs.join("folder")] {
        fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let entries = [
        Output { name: "folder".into(), source: Source::Folder(outputs.join("folder")) },
        Output { name: "folder/file".into(), source: Source::File { path: file, bytes: 4 } },
    ];
    pack_outputs(
        &entries,
        &Destination { path: &archive, max_bytes: u64::MAX, is_wanted: &|| true },
    )
    .unwrap();
    let intact = zstd::decode_all(fs::File::open(&archive).unwrap()).unwrap();
    let mut refused = 0;
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let mut corrupted = intact.clone();
        for block in corrupted.as_chunks_mut::<512>().0.iter_mut().take(2) {
            let mut header = tar::Header::from_byte_slice(block).clone();
            let name = words(&mut random, &["..", ".", "/", "folder", "x"], 4);
            // An absolute name stays in the test's own folder, should it be obeyed.
            let name = if name.starts_with('/') {
                format!("{}/x", root.path().display())
            } else {
                name.replace("../..", "..")
            };
            header.as_old_mut().name = [0; 100];
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(tar::EntryType::new(*random.choice(b"0000551267LKxS").unwrap()));
            header.set_link_name("..").unwrap();
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
        fs::write(&archive, zstd::encode_all(&corrupted[..], 1).unwrap()).unwrap();
        refused += usize::from(
            unpack_outputs(fs::File::open(&archive).unwrap(), &unpacked, Size::mib(9)).is_err(),
        );
        let _ = unpack_checkpoint(
            fs::File::open(&archive).unwrap(),
            &unpacked,
            "".as_ref(),
            Size::mib(9),
        );
        let count = |folder: &str| fs::read_dir(root.path().join(folder)).unwrap().count();
        assert_eq!([count(""), count("in")], [3, 1], "seed {seed}");
    }
    assert!((1..300).contains(&refused));
}
