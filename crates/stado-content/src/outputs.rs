//! Packs a job's results or its checkpoint.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use stado_model::Bundle;

use crate::archive::{Attributes, Writer, open};
use crate::error::{Result, reading, writing};
use crate::{Digest, Discard};

/// A file, folder or symlink to pack.
#[derive(Debug, Clone, PartialEq)]
pub struct Output {
    /// Its path in the archive.
    pub name: PathBuf,
    pub source: Source,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    /// A folder, without its contents.
    Folder(PathBuf),
    /// A regular file, with its size when it was found.
    File { path: PathBuf, bytes: u64 },
    /// Only a checkpoint may contain one, and [only of some targets](super::is_inner_link).
    Link(PathBuf),
}

impl Output {
    pub fn bytes(&self) -> u64 {
        if let Source::File { bytes, .. } = self.source { bytes } else { 0 }
    }

    /// The most that this entry can add to an archive.
    pub fn max_packed_bytes(&self) -> u64 {
        const HEADERS: u64 = 3 << 10;
        self.bytes() + self.bytes() / 128 + HEADERS + self.name.as_os_str().len() as u64
    }
}

/// Where an archive is written, and when the writing is aborted.
pub struct Destination<'a> {
    pub path: &'a Path,
    /// A larger archive fails with [`ErrorKind::FileTooLarge`].
    pub max_bytes: u64,
    /// The writing fails once this returns false.
    pub is_wanted: &'a dyn Fn() -> bool,
}

/// A file that could not be opened, and so was not packed.
pub type Unreadable = (Output, io::Error);

/// Returns the size of the archive.
pub fn pack_outputs(outputs: &[Output], to: &Destination) -> Result<(u64, Vec<Unreadable>)> {
    let (sink, unreadable) = pack(outputs, Sink::new(to, None)?)?;
    Ok((sink.bytes, unreadable))
}

/// Returns the size and hash of the archive. The same files give the same archive.
pub fn pack_checkpoint(outputs: &[Output], to: &Destination) -> Result<(Bundle, Vec<Unreadable>)> {
    let (sink, unreadable) = pack(outputs, Sink::new(to, Some(Digest::default()))?)?;
    Ok((sink.digest.unwrap_or_default().finish(), unreadable))
}

fn pack<'a>(outputs: &[Output], sink: Sink<'a>) -> Result<(Sink<'a>, Vec<Unreadable>)> {
    let path = sink.to.path;
    let mut writer = Writer::new(sink, path)?;
    let mut unreadable = Vec::new();
    for output in outputs {
        match &output.source {
            Source::Folder(path) => {
                let attributes = fs::metadata(path).map(|metadata| Attributes::exact(&metadata));
                writer.folder(&output.name, attributes.unwrap_or(Attributes::fixed(0o755)))?;
            }
            Source::File { path, .. } => match File::open(path) {
                Ok(file) => {
                    let metadata = file.metadata().map_err(reading(&output.name))?;
                    let attributes = Attributes::exact(&metadata);
                    writer.file(&output.name, file.take(metadata.len()), attributes)?;
                }
                Err(error) => unreadable.push((output.clone(), error)),
            },
            Source::Link(target) => writer.symlink(&output.name, target)?,
        }
    }
    Ok((writer.finish()?, unreadable))
}

/// An archive that was written again without some of its files.
pub struct Repacked {
    pub bytes: u64,
    /// The files that are left, with their sizes.
    pub kept: Vec<(PathBuf, u64)>,
    pub discarded: Vec<(PathBuf, u64)>,
}

/// Copies an archive that [`pack_outputs`] wrote, without what `discard` matches.
pub fn repack_outputs(archive: &Path, discard: &Discard, to: &Destination) -> Result<Repacked> {
    let mut writer = Writer::new(Sink::new(to, None)?, to.path)?;
    let mut kept = Vec::new();
    let mut discarded = Vec::new();
    for entry in open(archive)?.entries().map_err(reading(archive))? {
        let mut entry = entry.map_err(reading(archive))?;
        let name = entry.path().map_err(reading(archive))?.into_owned();
        let attributes = Attributes::read(&mut entry).map_err(reading(archive))?;
        let is_folder = entry.header().entry_type().is_dir();
        let bytes = entry.size();
        match (is_folder, discard.matches(&name, is_folder)) {
            (true, true) => {}
            (true, false) => writer.folder(&name, attributes)?,
            (false, true) => discarded.push((name, bytes)),
            (false, false) => {
                writer.file(&name, entry.take(bytes), attributes)?;
                kept.push((name, bytes));
            }
        }
    }
    Ok(Repacked { bytes: writer.finish()?.bytes, kept, discarded })
}

struct Sink<'a> {
    to: &'a Destination<'a>,
    file: File,
    bytes: u64,
    digest: Option<Digest>,
}

impl<'a> Sink<'a> {
    fn new(to: &'a Destination<'a>, digest: Option<Digest>) -> Result<Self> {
        Ok(Self { to, file: File::create(to.path).map_err(writing(to.path))?, bytes: 0, digest })
    }
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !(self.to.is_wanted)() {
            return Err(io::Error::other("it is no longer wanted"));
        }
        self.bytes += bytes.len() as u64;
        if self.bytes > self.to.max_bytes {
            return Err(ErrorKind::FileTooLarge.into());
        }
        self.file.write_all(bytes)?;
        if let Some(digest) = &mut self.digest {
            digest.update(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
