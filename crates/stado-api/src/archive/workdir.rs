use std::cmp::Reverse;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use stado_core::Size;

use super::parts::{Entry, Listing};
use super::{ArchiveError, reading};

/// How much a working folder may hold unless its submitter says more.
pub const USUAL_WORKDIR: Size = Size::gib(1);
pub const LARGEST_WORKDIR: Size = Size::gib(100);
/// The listing of a folder that is already too large stops here, so that the refusal is quick.
const ENOUGH_TO_REFUSE: usize = 50_000;
const OUR_RULES: &str = ".stadoignore";

/// Lists `dir`, less `.git`, `.env` files, the paths in `exclude` that lie below it and what
/// `.gitignore` and `.stadoignore` name. A folder that holds more than `limit` is refused.
pub fn list_workdir(dir: &Path, exclude: &[PathBuf], limit: Size) -> Result<Listing, ArchiveError> {
    let root = dir.canonicalize().map_err(reading(dir))?;
    fs::read_dir(&root).map_err(reading(&root))?;
    let (entries, left_out) = list(&root, below(&root, exclude), limit)?;
    Ok(Listing { root, entries, must_hold_still: false, left_out })
}

/// The real paths of those of `paths` that lie below `dir`.
pub(super) fn below(dir: &Path, paths: &[PathBuf]) -> Vec<PathBuf> {
    let real = paths.iter().filter_map(|path| path.canonicalize().ok());
    real.filter(|path| path.starts_with(dir) && path != dir).collect()
}

pub(super) fn is_env_file(name: &OsStr, metadata: &Metadata) -> bool {
    !metadata.is_dir() && (name == ".env" || name.as_encoded_bytes().starts_with(b".env."))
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
        if is_env_file(found.file_name(), &metadata) {
            left_out.push(name.to_owned());
            continue;
        }
        let entry = Entry { name: name.to_owned(), metadata };
        total = total.saturating_add(entry.bytes());
        entries.push(entry);
        if total > most_bytes && entries.len() >= ENOUGH_TO_REFUSE {
            break;
        }
    }
    if total > most_bytes {
        entries.sort_by_key(|entry| Reverse(entry.bytes()));
        let largest = entries.into_iter().take(5).filter(|entry| entry.bytes() > 0);
        let largest =
            largest.map(|entry| (entry.name.clone(), Size::mib(entry.bytes().div_ceil(1 << 20))));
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
