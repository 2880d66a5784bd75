use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tar::{EntryType, Header};

use super::{ArchiveError, reading, writing};

/// One time for every entry, so that an archive depends on content alone. It is in 2000, since
/// tools that make zip files refuse a date before 1980.
pub const MODIFIED: u64 = 946_684_800;
/// Most of what is large here is model weights, which no level would shrink.
const LEVEL: i32 = 1;

/// An archive that is being written.
pub(super) struct Writer<'a, W: Write> {
    tar: tar::Builder<BufWriter<zstd::Encoder<'static, W>>>,
    to: &'a Path,
}

impl<'a, W: Write> Writer<'a, W> {
    /// `to` is the path behind `sink`, for messages.
    pub fn new(sink: W, to: &'a Path) -> Result<Self, ArchiveError> {
        let mut encoder = zstd::Encoder::new(sink, LEVEL).map_err(writing(to))?;
        encoder.include_checksum(true).map_err(writing(to))?;
        Ok(Self { tar: tar::Builder::new(BufWriter::with_capacity(128 << 10, encoder)), to })
    }

    pub fn folder(&mut self, name: &Path) -> Result<(), ArchiveError> {
        let mut header = header(EntryType::Directory, 0o755, 0);
        self.tar.append_data(&mut header, name, io::empty()).map_err(writing(self.to))
    }

    pub fn link(&mut self, name: &Path, target: &Path) -> Result<(), ArchiveError> {
        let mut header = header(EntryType::Symlink, 0o777, 0);
        self.tar.append_link(&mut header, name, target).map_err(writing(self.to))
    }

    pub fn file(&mut self, name: &Path, file: File) -> Result<(), ArchiveError> {
        let metadata = file.metadata().map_err(reading(name))?;
        let mut header = header(EntryType::Regular, mode(&metadata), metadata.len());
        let mut content = Content { rest: file.take(metadata.len()), failed: false };
        self.tar.append_data(&mut header, name, &mut content).map_err(|cause| {
            if content.failed { reading(name)(cause) } else { writing(self.to)(cause) }
        })
    }

    pub fn finish(self) -> Result<W, ArchiveError> {
        let finished = self.tar.into_inner().and_then(|buffer| buffer.into_inner()?.finish());
        finished.map_err(writing(self.to))
    }
}

fn header(kind: EntryType, mode: u32, bytes: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(bytes);
    header.set_mtime(MODIFIED);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn mode(file: &Metadata) -> u32 {
    if file.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 }
}

/// Exactly the bytes that a header promised, even if the file changes meanwhile.
struct Content {
    rest: io::Take<File>,
    failed: bool,
}

impl Read for Content {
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
