//! Lists a large folder on several threads. Reading each file's metadata is most of the cost of
//! finding that a folder has not changed.

use std::fs::{self, DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::error::{Result, reading};

/// So few entries are read faster than threads start.
const MIN_PARALLEL_ENTRIES: usize = 64;
/// Bounds the recursion.
const MAX_DEPTH: usize = 200;

pub struct Found {
    /// Its path relative to the root.
    pub name: PathBuf,
    pub path: PathBuf,
    /// A symlink's own.
    pub metadata: Metadata,
}

/// Calls `visit` for all that is below `root`, and returns its values in the order of their names.
/// With each value, `visit` says whether to list that entry's children. This blocks.
pub fn walk_in_parallel<T: Send>(
    root: &Path,
    visit: impl Fn(Found) -> Result<Option<(T, bool)>> + Sync,
) -> Result<Vec<T>> {
    let mut values = Vec::new();
    walk(root, Path::new(""), &visit, &mut values)?;
    Ok(values)
}

type Visit<'a, T> = &'a (dyn Fn(Found) -> Result<Option<(T, bool)>> + Sync);

fn walk<T: Send>(folder: &Path, name: &Path, visit: Visit<T>, values: &mut Vec<T>) -> Result<()> {
    if name.iter().count() > MAX_DEPTH {
        return Err(reading(folder)(io::Error::other(format!(
            "it is over {MAX_DEPTH} folders deep"
        ))));
    }
    let children = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut children = match children {
        // A running job may delete a folder at any time.
        Err(error) if error.kind() == ErrorKind::NotFound && name != Path::new("") => Vec::new(),
        children => children.map_err(reading(folder))?,
    };
    children.sort_by_cached_key(DirEntry::file_name);
    let add = |values: &mut Vec<T>, child: &DirEntry| {
        let metadata = match child.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            metadata => metadata.map_err(|cause| reading(&child.path())(cause))?,
        };
        let name = || name.join(child.file_name());
        let Some((value, has_children)) =
            visit(Found { name: name(), path: child.path(), metadata })?
        else {
            return Ok(());
        };
        values.push(value);
        if has_children { walk(&child.path(), &name(), visit, values) } else { Ok(()) }
    };
    if children.len() < MIN_PARALLEL_ENTRIES {
        return children.iter().try_for_each(|child| add(values, child));
    }
    let add_to = |mut part: Vec<T>, child| add(&mut part, child).map(|()| part);
    let parts: Result<Vec<_>> = children.par_iter().try_fold(Vec::new, add_to).collect();
    let parts = parts?;
    values.reserve(parts.iter().map(Vec::len).sum());
    values.extend(parts.into_iter().flatten());
    Ok(())
}
