//! The archive format: writing entries, and opening an archive to read.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read, Take, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tar::{EntryType, Header};

use crate::error::{Result, reading, writing};

/// The modification time of entries that store none, in seconds since 1970. It is in 2000,
/// since tools that make zip files refuse a date before 1980.
pub const FIXED_MTIME: u64 = 946_684_800;
/// Large files are mostly model weights, which no level would shrink.
const COMPRESSION_LEVEL: i32 = 1;

/// The mode and modification time that an entry is stored with.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Attributes {
    pub mode: u32,
    pub modified: SystemTime,
}

impl Attributes {
    /// The permission bits and the exact time.
    pub fn exact(metadata: &Metadata) -> Self {
        let modified = metadata.modified().unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH);
        Self { mode: metadata.mode() & 0o777, modified }
    }

    /// Only the executable bit and a fixed time, so that an archive depends on content alone.
    pub fn normalised(metadata: &Metadata) -> Self {
        let is_executable = metadata.is_dir() || metadata.mode() & 0o100 != 0;
        Self::fixed(if is_executable { 0o755 } else { 0o644 })
    }

    pub fn fixed(mode: u32) -> Self {
        Self { mode, modified: UNIX_EPOCH + Duration::from_secs(FIXED_MTIME) }
    }

    /// Reads what [`Writer`] stored.
    pub fn read(entry: &mut tar::Entry<impl Read>) -> io::Result<Self> {
        let mut records = entry.pax_extensions()?.into_iter().flatten().flatten();
        let exact = records.find(|record| record.key_bytes() == b"mtime");
        let nanos = exact.and_then(|record| record.value().ok()?.split_once('.')?.1.parse().ok());
        let since_epoch =
            Duration::new(entry.header().mtime()?, nanos.unwrap_or(0) % 1_000_000_000);
        let modified = UNIX_EPOCH.checked_add(since_epoch).unwrap_or(UNIX_EPOCH);
        Ok(Self { mode: entry.header().mode()? & 0o777, modified })
    }
}

pub(super) fn open(archive: &Path) -> Result<tar::Archive<impl Read + use<>>> {
    let decoder = File::open(archive).and_then(zstd::Decoder::new).map_err(reading(archive))?;
    Ok(tar::Archive::new(decoder))
}

/// An archive that is being written.
pub(super) struct Writer<'a, W: Write> {
    tar: tar::Builder<BufWriter<zstd::Encoder<'static, W>>>,
    to: &'a Path,
}

impl<'a, W: Write> Writer<'a, W> {
    /// `to` is the path behind `sink`, for messages.
    pub fn new(sink: W, to: &'a Path) -> Result<Self> {
        let mut encoder = zstd::Encoder::new(sink, COMPRESSION_LEVEL).map_err(writing(to))?;
        encoder.include_checksum(true).map_err(writing(to))?;
        Ok(Self { tar: tar::Builder::new(BufWriter::with_capacity(128 << 10, encoder)), to })
    }

    pub fn folder(&mut self, name: &Path, attributes: Attributes) -> Result<()> {
        let mut header = self.header(EntryType::Directory, attributes, 0)?;
        self.tar.append_data(&mut header, name, io::empty()).map_err(writing(self.to))
    }

    pub fn symlink(&mut self, name: &Path, target: &Path) -> Result<()> {
        let mut header = self.header(EntryType::Symlink, Attributes::fixed(0o777), 0)?;
        self.tar.append_link(&mut header, name, target).map_err(writing(self.to))
    }

    /// Adds a file of as many bytes as `rest` is limited to.
    pub fn file(&mut self, name: &Path, rest: Take<impl Read>, stored: Attributes) -> Result<()> {
        let mut header = self.header(EntryType::Regular, stored, rest.limit())?;
        let mut content = ExactReader { rest, failed: false };
        self.tar.append_data(&mut header, name, &mut content).map_err(|cause| {
            if content.failed { reading(name)(cause) } else { writing(self.to)(cause) }
        })
    }

    pub fn finish(self) -> Result<W> {
        let finished = self.tar.into_inner().and_then(|buffer| buffer.into_inner()?.finish());
        finished.map_err(writing(self.to))
    }

    /// A tar header stores whole seconds, so the exact time goes into a PAX record before it.
    fn header(&mut self, kind: EntryType, attributes: Attributes, bytes: u64) -> Result<Header> {
        let time = attributes.modified.duration_since(UNIX_EPOCH).unwrap_or_default();
        if time.subsec_nanos() > 0 {
            let exact = format!("{}.{:09}", time.as_secs(), time.subsec_nanos());
            let records = [("mtime", exact.as_bytes())];
            self.tar.append_pax_extensions(records).map_err(writing(self.to))?;
        }
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(attributes.mode);
        header.set_size(bytes);
        header.set_mtime(time.as_secs());
        header.set_uid(0);
        header.set_gid(0);
        Ok(header)
    }
}

/// Reads exactly as many bytes as the header states, or fails, even if the file changes meanwhile.
struct ExactReader<R> {
    rest: Take<R>,
    failed: bool,
}

impl<R: Read> Read for ExactReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match self.rest.read(buffer) {
            Ok(0) if self.rest.limit() > 0 && !buffer.is_empty() => {
                Err(io::Error::other("it shrank while it was being packed"))
            }
            read => read,
        };
        self.failed = read.is_err();
        read
    }
}
