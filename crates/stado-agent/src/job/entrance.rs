//! The script by which `stado ssh` gets into a job's folder and environment.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use stado_api::link::ENTRANCE;

use super::Job;
use super::command::Launch;
use super::shell::quote_bytes;

/// Nobody logs in to a job that is over sooner.
const DELAY: Duration = Duration::from_millis(100);

impl Job {
    pub(super) async fn offer_entrance(&self, launch: &Launch<'_>) -> Infallible {
        tokio::time::sleep(DELAY).await;
        self.write_entrance(launch);
        std::future::pending().await
    }

    /// The job goes on without it.
    pub(super) fn write_entrance(&self, launch: &Launch) {
        let path = self.files.root().join(ENTRANCE);
        let write = || -> io::Result<()> {
            let draft = path.with_extension("new");
            let mut options = File::options();
            let mut file =
                options.create(true).write(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(&self.entrance(launch))?;
            fs::rename(draft, &path)
        };
        if let Err(error) = write() {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
    }

    /// It runs its arguments, or with none a shell. The job's secrets are left out.
    fn entrance(&self, launch: &Launch) -> Vec<u8> {
        let mut script = [
            b"cd ",
            &quote_bytes(launch.workdir.as_os_str().as_encoded_bytes())[..],
            b" || exit\n[ $# != 0 ] || set -- \"${SHELL:-/bin/sh}\"\n",
            b"exec env -i ${TERM:+\"TERM=$TERM\"}",
        ]
        .concat();
        for (name, value) in launch.environment {
            if name != "TERM" && !self.holds_secret(value) {
                let variable = [name.as_encoded_bytes(), b"=", value.as_encoded_bytes()].concat();
                script.push(b' ');
                script.extend(quote_bytes(&variable));
            }
        }
        script.extend(b" \"$@\"\n");
        script
    }
}
