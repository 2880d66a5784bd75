//! Counts the bytes between commands and their coordinator, by taking the place of its socket.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, thread};

#[derive(Clone, Default)]
pub struct Relay {
    bytes: Arc<AtomicU64>,
}

impl Relay {
    pub fn replace(socket: &Path) -> io::Result<Self> {
        let moved = socket.with_extension("real");
        fs::rename(socket, &moved)?;
        let listener = UnixListener::bind(socket)?;
        let relay = Self::default();
        let counter = relay.clone();
        thread::spawn(move || -> io::Result<()> {
            loop {
                let client = listener.accept()?.0;
                let server = UnixStream::connect(&moved)?;
                counter.copy(client.try_clone()?, server.try_clone()?);
                counter.copy(server, client);
            }
        });
        Ok(relay)
    }

    /// All that has passed in either direction.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    fn copy(&self, mut from: UnixStream, mut to: UnixStream) {
        let bytes = self.bytes.clone();
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                bytes.fetch_add(length as u64, Ordering::Relaxed);
                if to.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            to.shutdown(Shutdown::Write)
        });
    }
}
