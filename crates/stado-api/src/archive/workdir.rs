use std::cmp::Reverse;
use std::fs::{self, File, FileType};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest;
use stado_core::Size;
use stado_model::Bundle;

use super::writer::Writer;
use super::{ArchiveError, open, reading, unpacking, writing};

/// How much a working folder may hold unless its submitter says more.
pub const USUAL_WORKDIR: Size = Size::gib(1);
pub const LARGEST_WORKDIR: Size = Size::gib(100);
/// The listing of a folder that is already too large stops here, so that the refusal is quick.
const ENOUGH_TO_REFUSE: usize = 50_000;
const OUR_RULES: &str = ".stadoignore";

#[derive(Debug, Clone, PartialEq)]
pub struct Packed {
    pub bundle: Bundle,
    /// The `.env` files that no rule named and that were left out all the same, relative to the
    /// folder.
    pub left_out: Vec<PathBuf>,
}

struct Entry {
    name: PathBuf,
    kind: FileType,
    bytes: u64,
}

/// Packs `dir` into the file `to`, less `.git`, `.env` files, the paths in `exclude` that lie
/// below it and what `.gitignore` and `.stadoignore` name. The same content gives the same
/// bundle. A folder that holds more than `limit` is refused before anything is written.
pub fn pack_workdir(
    dir: &Path,
    exclude: &[PathBuf],
    limit: Size,
    to: &Path,
) -> Result<Packed, ArchiveError> {
    let dir = dir.canonicalize().map_err(reading(dir))?;
    fs::read_dir(&dir).map_err(reading(&dir))?;
    let exclude = exclude.iter().map(PathBuf::as_path).chain([to]);
    let exclude = exclude.filter_map(|path| path.canonicalize().ok());
    let exclude = exclude.filter(|path| path.starts_with(&dir) && *path != dir);
    let (entries, left_out) = list(&dir, exclude.collect(), limit)?;

    let file = File::create(to).map_err(writing(to))?;
    let hashed = Hashed { file, hash: digest::Context::new(&digest::SHA256), bytes: 0 };
    let mut writer = Writer::new(hashed, to)?;
    for Entry { name, kind, .. } in &entries {
        let path = dir.join(name);
        if kind.is_dir() {
            writer.folder(name)?;
        } else if kind.is_symlink() {
            writer.link(name, &fs::read_link(&path).map_err(reading(&path))?)?;
        } else if kind.is_file() {
            writer.file(name, File::open(&path).map_err(reading(&path))?)?;
        }
    }
    let Hashed { hash, bytes, .. } = writer.finish()?;
    Ok(Packed { bundle: Bundle { sha256: hex::encode(hash.finish()), bytes }, left_out })
}

/// Unpacks what [`pack_workdir`] made into `dir`, which is made if it is missing.
pub fn unpack_workdir(archive: &Path, dir: &Path) -> Result<(), ArchiveError> {
    fs::create_dir_all(dir).map_err(writing(dir))?;
    open(archive)?.unpack(dir).map_err(unpacking(dir))
}

/// What to pack, in order, and the `.env` files that are left out.
fn list(
    dir: &Path,
    exclude: Vec<PathBuf>,
    limit: Size,
) -> Result<(Vec<Entry>, Vec<PathBuf>), ArchiveError> {
    let most_bytes = limit.as_mib().saturating_mul(1 << 20);
    let (mut entries, mut left_out, mut total) = (Vec::new(), Vec::new(), 0_u64);
    for found in walk(dir, exclude) {
        let found = match found {
            Ok(found) => found,
            Err(error) if error.io_error().is_some() => return Err(ArchiveError::List(error)),
            // A pattern that does not parse matches nothing, as in git.
            Err(_) => continue,
        };
        let path = found.path();
        let metadata = fs::symlink_metadata(path).map_err(reading(path))?;
        if metadata.is_dir() {
            check_rules_are_text(path)?;
        }
        let Some(name) = path.strip_prefix(dir).ok().filter(|_| found.depth() > 0) else {
            continue;
        };
        let file_name = found.file_name().as_encoded_bytes();
        if !metadata.is_dir() && (file_name == b".env" || file_name.starts_with(b".env.")) {
            left_out.push(name.to_owned());
            continue;
        }
        let bytes = if metadata.is_file() { metadata.len() } else { 0 };
        entries.push(Entry { name: name.to_owned(), kind: metadata.file_type(), bytes });
        total = total.saturating_add(bytes);
        if total > most_bytes && entries.len() >= ENOUGH_TO_REFUSE {
            break;
        }
    }
    if total > most_bytes {
        entries.sort_by_key(|entry| Reverse(entry.bytes));
        let largest = entries.into_iter().take(5).filter(|entry| entry.bytes > 0);
        let largest = largest.map(|entry| (entry.name, Size::mib(entry.bytes.div_ceil(1 << 20))));
        return Err(ArchiveError::TooLarge {
            dir: dir.to_owned(),
            limit,
            largest: largest.collect(),
        });
    }
    Ok((entries, left_out))
}

fn walk(dir: &Path, exclude: Vec<PathBuf>) -> ignore::Walk {
    // The rules of the folders above count only as far as the root of a repository.
    let in_repository = dir.ancestors().any(|folder| folder.join(".git").exists());
    ignore::WalkBuilder::new(dir)
        .standard_filters(false)
        .git_ignore(true)
        .require_git(in_repository)
        .parents(in_repository)
        .add_custom_ignore_filename(OUR_RULES)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(move |found| {
            found.file_name() != ".git" && !exclude.iter().any(|out| found.path().starts_with(out))
        })
        .build()
}

/// The walker silently drops the rules after a line that is not UTF-8, and what they name would
/// then be sent to a rented machine.
fn check_rules_are_text(folder: &Path) -> Result<(), ArchiveError> {
    for rules in [".gitignore", OUR_RULES].map(|name| folder.join(name)) {
        if rules.is_file() && str::from_utf8(&fs::read(&rules).map_err(reading(&rules))?).is_err() {
            return Err(ArchiveError::RulesNotText(rules));
        }
    }
    Ok(())
}

struct Hashed {
    file: File,
    hash: digest::Context,
    bytes: u64,
}

impl Write for Hashed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hash.update(&bytes[..written]);
        self.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
