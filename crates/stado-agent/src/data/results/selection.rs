//! Chooses the files that a job returns, and their names in the results. Everything here blocks.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use stado_content::{Discard, Output, Source};
use stado_model::ResultSummary;

use super::summary::size_of;
use super::{CHECKPOINT_FOLDER, CheckpointFiles, Plan, SkipReason, Sources, WrittenFiles, summary};
use crate::data::workdir::PYCACHE;

/// Where a file of the working folder goes if `$STADO_OUTPUT_DIR` has another of its name.
const CLASH_FOLDER: &str = "working-folder";
/// The folder of the results for files that a job wrote to `..`.
const PARENT_FOLDER: &str = "parent-folder";
const MAX_DEPTH: usize = 200;
/// Symlinks to folders that contain symlinks can multiply a few files without bound.
const MAX_FOLDER_SYMLINKS: usize = 1000;

struct Selection<'a> {
    sources: &'a Sources,
    discard: &'a Discard,
    /// A folder that is returned as the checkpoint, and so is skipped.
    stored_checkpoint: Option<&'a Path>,
    outputs: BTreeMap<PathBuf, Source>,
    /// The size of what was skipped, by its name, whether it is a folder, and the reason.
    skipped: BTreeMap<(PathBuf, bool, SkipReason), u64>,
    /// The real paths of the folders whose symlinks are being followed.
    following: Vec<PathBuf>,
    folder_links: usize,
}

/// How the walk came to a path.
#[derive(Clone, Copy, PartialEq)]
enum Via {
    /// A folder whose entire content is wanted.
    OwnFolder,
    Workdir,
    Symlink,
}

impl Sources {
    pub fn plan(&self, discard: &Discard) -> Plan {
        let checkpoint = self.checkpoint.as_ref();
        let wanted_name = checkpoint.and_then(|it| it.name.as_deref()).unwrap_or(CHECKPOINT_FOLDER);
        // A checkpoint is fetched as one, so if part of it is discarded, the rest goes as outputs.
        let stored = checkpoint.and_then(|it| it.stored.as_ref()).filter(|files| {
            let folder = Path::new(wanted_name);
            files.iter().all(|(name, _)| !discard.matches(&folder.join(name), false))
        });
        let mut selection = Selection {
            sources: self,
            discard,
            stored_checkpoint: stored.and(checkpoint).map(|it| it.dir.as_path()),
            outputs: BTreeMap::new(),
            skipped: BTreeMap::new(),
            following: Vec::new(),
            folder_links: 0,
        };
        selection.add_folder(Path::new(""), &self.outputs);
        let warnings = Vec::from_iter(selection.add_working_folder());
        let name = free_name(wanted_name, |name| contains(&selection.outputs, name));
        if let (None, Some(CheckpointFiles { dir, name: None, .. })) = (stored, checkpoint) {
            selection.add_folder(&name, dir);
        }

        // The map's order puts each folder before its contents.
        let outputs = selection.outputs.into_iter().map(|(name, source)| Output { name, source });
        let mut outputs: Vec<_> = outputs.collect();
        if outputs.iter().all(|output| matches!(output.source, Source::Folder(_))) {
            outputs.clear();
        }
        let files = outputs.iter().map(|output| (output.name.as_path(), output.bytes()));
        let in_checkpoint = name.join("*");
        let stored_files = stored.into_iter().flatten().map(|(_, bytes)| (&*in_checkpoint, *bytes));
        let largest = summary::largest(files.chain(stored_files));
        let checkpoint_path = stored.map(|_| name.to_string_lossy().into_owned());
        let mut summary =
            ResultSummary { largest, checkpoint_path, warnings, ..Default::default() };
        let left = selection.skipped.into_iter().map(|((name, is_folder, reason), bytes)| {
            summary::left_behind(&name, is_folder, bytes, reason)
        });
        summary::add_left_behind(&mut summary, left);
        Plan { outputs, summary }
    }
}

impl Selection<'_> {
    fn add_folder(&mut self, name: &Path, dir: &Path) {
        if dir.is_symlink() {
            self.follow(name, dir);
        } else if dir.exists() {
            self.add_children(name, dir, Via::OwnFolder);
        }
    }

    /// Returns a warning if a file had to be renamed.
    fn add_working_folder(&mut self) -> Option<String> {
        let WrittenFiles { root, workdir, paths } = &self.sources.written;
        let mut own = std::mem::take(&mut self.outputs);
        let provenance = &self.sources.provenance;
        for written in paths.iter().filter(|path| path.iter().all(|part| part != PYCACHE)) {
            let path = root.join(written);
            let folders = written.ancestors().skip(1).filter(|folder| !workdir.starts_with(folder));
            let exclusion = |folder| Some((folder, provenance.exclusion(&root.join(folder))?));
            match folders.filter_map(exclusion).last() {
                Some((folder, reason)) => {
                    self.skip(&result_name(folder, workdir), true, size_of(&path), reason)
                }
                None => self.add(&result_name(written, workdir), &path, Via::Workdir),
            }
        }
        let clash_folder =
            free_name(CLASH_FOLDER, |name| contains(&own, name) || contains(&self.outputs, name));
        let mut first_moved = None;
        for (name, source) in std::mem::take(&mut self.outputs) {
            let is_file = |name: &Path| matches!(own.get(name), Some(Source::File { .. }));
            let clashes = name.ancestors().any(is_file)
                || (matches!(source, Source::File { .. }) && contains(&own, &name));
            if !clashes {
                own.entry(name).or_insert(source);
            } else if !own.get(&name).is_some_and(|other| is_same(other, &source)) {
                own.insert(clash_folder.join(&name), source);
                first_moved.get_or_insert(name);
            }
        }
        self.outputs = own;
        Some(format!(
            "{} is in both $STADO_OUTPUT_DIR and the working folder; the working folder's is \
             under {}/",
            first_moved?.display(),
            clash_folder.display()
        ))
    }

    fn add(&mut self, name: &Path, path: &Path, via: Via) {
        if via != Via::Symlink && self.stored_checkpoint.is_some_and(|dir| path.starts_with(dir)) {
            return;
        }
        let metadata = match path.symlink_metadata() {
            Ok(metadata) => metadata,
            Err(error) => return self.skip(name, false, 0, error.into()),
        };
        let is_folder = metadata.is_dir();
        let exclusion =
            || self.sources.provenance.exclusion(path).filter(|_| via != Via::OwnFolder);
        if via != Via::OwnFolder && name.ends_with(PYCACHE) {
            return;
        }
        if self.discard.matches(name, is_folder) {
            self.skip(name, is_folder, size_of(path), SkipReason::Discarded);
        } else if metadata.is_symlink() {
            self.follow(name, path);
        } else if let Some(reason) = is_folder.then(exclusion).flatten() {
            self.skip(name, true, size_of(path), reason);
        } else if is_folder && name.iter().count() > MAX_DEPTH {
            self.skip(name, true, size_of(path), SkipReason::TooDeep);
        } else if is_folder {
            self.outputs.insert(name.to_owned(), Source::Folder(path.to_owned()));
            self.add_children(name, path, via);
        } else if metadata.is_file() {
            let source = Source::File { path: path.to_owned(), bytes: metadata.len() };
            self.outputs.insert(name.to_owned(), source);
        } else {
            self.skip(name, false, 0, SkipReason::SpecialFile);
        }
    }

    fn add_children(&mut self, name: &Path, dir: &Path, via: Via) {
        let children = match fs::read_dir(dir) {
            Ok(children) => children,
            Err(error) => return self.skip(name, true, 0, error.into()),
        };
        for child in children.flatten() {
            let name = name.join(child.file_name());
            let path = child.path();
            let is_created =
                || child.metadata().is_ok_and(|it| self.check_created(&path, &it).is_ok());
            if via != Via::Symlink || is_created() {
                self.add(&name, &path, via);
            }
        }
    }

    fn follow(&mut self, name: &Path, symlink: &Path) {
        let (Ok(target), Ok(metadata)) = (symlink.canonicalize(), symlink.metadata()) else {
            return self.skip(name, false, 0, SkipReason::DeadLink);
        };
        let is_loop = symlink.starts_with(&target) || self.following.contains(&target);
        match self.check_created(&target, &metadata) {
            _ if is_loop => self.skip(name, false, 0, SkipReason::LinkLoop),
            Err(reason) => self.skip(name, false, 0, reason),
            Ok(()) if metadata.is_dir() && self.folder_links >= MAX_FOLDER_SYMLINKS => {
                self.skip(name, false, 0, SkipReason::TooManyLinks);
            }
            Ok(()) => {
                self.folder_links += usize::from(metadata.is_dir());
                self.following.push(target.clone());
                if name == Path::new("") {
                    self.add_children(name, &target, Via::Symlink);
                } else {
                    self.add(name, &target, Via::Symlink);
                }
                self.following.pop();
            }
        }
    }

    fn check_created(&self, path: &Path, metadata: &Metadata) -> Result<(), SkipReason> {
        let checked = self.sources.provenance.check_target(path, metadata);
        let WrittenFiles { root, paths, .. } = &self.sources.written;
        match path.strip_prefix(root) {
            // Here the snapshot shows exactly what is new, which times cannot.
            Ok(name) if matches!(checked, Ok(()) | Err(SkipReason::LinkToExisting)) => {
                let next = paths.partition_point(|written| written.as_path() < name);
                let contains_written = paths.get(next).is_some_and(|it| it.starts_with(name));
                let is_in_written = next > 0 && name.starts_with(&paths[next - 1]);
                (contains_written || is_in_written).then_some(()).ok_or(SkipReason::LinkToExisting)
            }
            _ => checked,
        }
    }

    fn skip(&mut self, name: &Path, is_folder: bool, bytes: u64, reason: SkipReason) {
        *self.skipped.entry((name.to_owned(), is_folder, reason)).or_default() += bytes;
    }
}

fn result_name(written: &Path, workdir: &Path) -> PathBuf {
    let mut name = PathBuf::new();
    for folder in workdir.ancestors() {
        match written.strip_prefix(folder) {
            Ok(rest) if rest != Path::new("") => return name.join(rest),
            _ => name.push(PARENT_FOLDER),
        }
    }
    name
}

/// Whether `name`, or anything below it, is among the outputs.
fn contains(outputs: &BTreeMap<PathBuf, Source>, name: &Path) -> bool {
    let mut from_name = outputs.range::<Path, _>((Bound::Included(name), Bound::Unbounded));
    from_name.next().is_some_and(|(next, _)| next.starts_with(name))
}

fn free_name(name: &str, is_taken: impl Fn(&Path) -> bool) -> PathBuf {
    let mut free = PathBuf::from(name);
    let mut number = 1;
    while is_taken(&free) {
        number += 1;
        free = format!("{name}-{number}").into();
    }
    free
}

fn is_same(a: &Source, b: &Source) -> bool {
    match (a, b) {
        (Source::File { path: a, bytes }, Source::File { path: b, bytes: other }) => {
            a == b || (bytes == other && has_same_content(a, b).unwrap_or(false))
        }
        _ => false,
    }
}

fn has_same_content(a: &Path, b: &Path) -> io::Result<bool> {
    let open = |path| File::open(path).map(|file| BufReader::with_capacity(1 << 20, file));
    let mut a = open(a)?;
    let mut b = open(b)?;
    loop {
        let left = a.fill_buf()?;
        let right = b.fill_buf()?;
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left == right);
        }
        a.consume(length);
        b.consume(length);
    }
}
