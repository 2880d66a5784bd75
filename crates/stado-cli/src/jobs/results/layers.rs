//! Unpacks a job's archives, each over those of the attempts that it resumed from.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use anyhow::Result;
use stado_core::Size;
use stado_model::AttemptId;

use super::archives::{Archive, Download};
use super::folder::{list, place_aside};
use crate::output;

/// Counts the files. A file of an earlier attempt that a later one wrote again is kept aside in
/// `root`, since the later attempt started without it and cannot have appended to it. It blocks.
pub fn unpack(
    downloads: Vec<Download>,
    last_attempt: AttemptId,
    root: &Path,
    dir: &Path,
    limit: Size,
) -> Result<u64> {
    let mut files = 0;
    // Each earlier attempt's files wait in a folder of their own, the latest first.
    let mut earlier = Vec::new();
    let mut last = Vec::new();
    for download in downloads {
        match download.archive {
            Archive::Outputs { attempt, .. } if attempt != last_attempt => {
                let aside = place_aside(root, &attempt.to_string())?;
                unpack_one(download, &aside, limit)?;
                earlier.insert(0, aside);
            }
            _ => last.push(download),
        }
    }
    if earlier.is_empty() {
        return last.into_iter().map(|download| unpack_one(download, dir, limit)).sum();
    }
    let latest = place_aside(root, &last_attempt.to_string())?;
    for download in last {
        unpack_one(download, &latest, limit)?;
    }
    let mut placed = BTreeSet::new();
    for layer in [latest].into_iter().chain(earlier) {
        let mut superseded = Vec::new();
        for (key, name) in list(&layer, usize::MAX).unwrap_or_default() {
            if !placed.contains(&key) && place(&layer, dir, &name).is_ok() {
                placed.insert(key);
                files += 1;
            } else {
                superseded.push(name);
            }
        }
        report(&layer, &superseded);
    }
    Ok(files)
}

fn unpack_one(Download { mut file, archive }: Download, dir: &Path, limit: Size) -> Result<u64> {
    file.rewind()?;
    Ok(match archive {
        Archive::Checkpoint { inside, .. } => {
            stado_content::unpack_checkpoint(file, dir, &inside, limit)?
        }
        Archive::Outputs { .. } => stado_content::unpack_outputs(file, dir, limit)?,
    })
}

/// Moves a file from `layer` to `dir`, through no link.
fn place(layer: &Path, dir: &Path, name: &Path) -> io::Result<()> {
    let folder = name.parent().unwrap_or(Path::new(""));
    if folder.ancestors().any(|it| it != Path::new("") && dir.join(it).is_symlink()) {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    fs::create_dir_all(dir.join(folder))?;
    fs::rename(layer.join(name), dir.join(name))
}

fn report(layer: &Path, superseded: &[PathBuf]) {
    let [first, rest @ ..] = superseded else {
        // It holds only empty folders now.
        let _ = fs::remove_dir_all(layer);
        return;
    };
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    output::note(format!(
        "The job wrote {}{more} again after it resumed; the earlier version is in {}.",
        first.display(),
        layer.display()
    ));
}
