//! The mount paths outside working folders, which all the jobs of a machine have in common.
//!
//! An agent that may create mount namespaces gives each job its own view of such a path. Any other
//! makes a symlink there, and jobs that need different content at one path take turns.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use stado_model::{Bundle, Outcome};
use tokio::sync::Notify;

use crate::data::Log;
use crate::os::namespace;
use crate::util::{lock, read_json, write_json};

#[derive(Clone)]
pub struct MountPoints(Arc<Shared>);

struct Shared {
    /// Lists `State::made`, so that the next run of the agent can delete them.
    record: PathBuf,
    is_rented: bool,
    can_bind: OnceLock<bool>,
    state: Mutex<State>,
    released: Notify,
}

#[derive(Default)]
struct State {
    claims: BTreeMap<u64, Vec<Point>>,
    last_claim: u64,
    /// The empty folders, empty files and symlinks that exist only for the claims.
    made: BTreeSet<PathBuf>,
}

#[derive(Clone)]
pub struct Bind {
    pub from: PathBuf,
    pub to: PathBuf,
}

pub(super) struct Point {
    pub bind: Bind,
    /// None if the job may write to it, and so cannot share it.
    pub content: Option<Bundle>,
}

/// The paths of one command. Dropping it frees them.
pub(super) struct Claim {
    points: MountPoints,
    id: u64,
}

impl MountPoints {
    /// Deletes what an earlier run left. Only on a rented machine may a mount cover an existing path.
    pub fn new(record: PathBuf, is_rented: bool) -> Self {
        let state = State { made: read_json(&record).unwrap_or_default(), ..State::default() };
        let (can_bind, released) = Default::default();
        let shared = Shared { record, is_rented, can_bind, state: state.into(), released };
        shared.clean_up(&mut lock(&shared.state));
        Self(shared.into())
    }

    /// Takes all the paths at once, so that two jobs never wait for each other.
    pub(super) async fn claim(&self, mut points: Vec<Point>, log: &Log) -> Result<Claim, Outcome> {
        let mut has_waited = false;
        loop {
            let released = self.0.released.notified();
            match self.try_claim(&mut points)? {
                Ok(claim) => return Ok(claim),
                Err(path) if !has_waited => log.write_notice(&format!(
                    "waiting for another job on this machine to finish with {}; jobs need not wait \
                     for a mount that is inside their working folder",
                    path.display()
                )),
                Err(_) => {}
            }
            has_waited = true;
            released.await;
        }
    }

    /// The inner error is a path that another job has.
    fn try_claim(&self, points: &mut Vec<Point>) -> Result<Result<Claim, PathBuf>, Outcome> {
        let shared = &*self.0;
        let mut state = lock(&shared.state);
        let others = || state.claims.values().flatten();
        if let Some(point) = points.iter().find(|it| others().any(|other| shared.clash(it, other)))
        {
            return Ok(Err(point.bind.to.clone()));
        }
        for Point { bind, .. } in &*points {
            if let Err(error) = shared.make(bind, &mut state.made) {
                shared.clean_up(&mut state);
                return Err(refusal(&bind.to, &error));
            }
        }
        state.last_claim += 1;
        let id = state.last_claim;
        state.claims.insert(id, std::mem::take(points));
        Ok(Ok(Claim { points: self.clone(), id }))
    }
}

impl Shared {
    fn can_bind(&self) -> bool {
        *self.can_bind.get_or_init(namespace::can_bind)
    }

    fn clash(&self, a: &Point, b: &Point) -> bool {
        let overlap = a.bind.to.starts_with(&b.bind.to) || b.bind.to.starts_with(&a.bind.to);
        let can_share = match self.can_bind() {
            true => a.bind.from.is_dir() == b.bind.from.is_dir(),
            false => a.content.is_some() && a.content == b.content,
        };
        overlap && !(can_share && a.bind.to == b.bind.to)
    }

    fn make(&self, Bind { from, to }: &Bind, made: &mut BTreeSet<PathBuf>) -> io::Result<()> {
        let is_taken = || to.symlink_metadata().is_ok();
        if is_taken() {
            let is_ours = made.contains(to) && !(self.can_bind() && has_content(to));
            if is_ours || (self.is_rented && self.can_bind() && to.is_dir() == from.is_dir()) {
                return Ok(());
            } else if !self.is_rented || fs::remove_dir(to).is_err() {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
        }
        made.extend(
            to.ancestors().take_while(|it| it.symlink_metadata().is_err()).map(Path::to_owned),
        );
        write_json(&self.record, made)?;
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        match (self.can_bind(), from.is_dir()) {
            (true, true) => fs::create_dir(to),
            (true, false) => File::create_new(to).map(drop),
            (false, _) => symlink(from, to),
        }
    }

    /// Deletes what no claim needs, unless something has been put there.
    fn clean_up(&self, State { claims, made, .. }: &mut State) {
        if made.is_empty() {
            return;
        }
        for path in Vec::from_iter(made.iter().rev().cloned()) {
            let mut binds = claims.values().flatten().map(|point| &point.bind);
            let target = path.read_link().ok();
            let agent_dir = self.record.parent().unwrap_or(&self.record);
            let is_our_link = target.as_ref().is_some_and(|it| it.starts_with(agent_dir));
            match binds.find(|bind| bind.to.starts_with(&path)) {
                // The job whose copy it leads to has ended.
                Some(bind) if is_our_link && target.as_ref() != Some(&bind.from) => {
                    let _ = replace_link(bind);
                }
                Some(_) => {}
                None => {
                    if is_our_link || (target.is_none() && !has_content(&path)) {
                        let _ = fs::remove_dir(&path).or_else(|_| fs::remove_file(&path));
                    }
                    made.remove(&path);
                }
            }
        }
        let _ = write_json(&self.record, made);
    }
}

impl Claim {
    pub fn binds(&self) -> Vec<Bind> {
        let shared = &self.points.0;
        let state = lock(&shared.state);
        let points = state.claims.get(&self.id).filter(|_| shared.can_bind());
        points.into_iter().flatten().map(|point| point.bind.clone()).collect()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let shared = &self.points.0;
        let mut state = lock(&shared.state);
        state.claims.remove(&self.id);
        shared.clean_up(&mut state);
        shared.released.notify_waiters();
    }
}

fn has_content(path: &Path) -> bool {
    match fs::read_dir(path) {
        Ok(mut entries) => entries.next().is_some(),
        Err(_) => path.metadata().is_ok_and(|metadata| metadata.len() > 0),
    }
}

fn replace_link(Bind { from, to }: &Bind) -> io::Result<()> {
    let draft = to.with_file_name(format!(".stado-{:016x}", fastrand::u64(..)));
    symlink(from, &draft)?;
    fs::rename(draft, to)
}

fn refusal(path: &Path, error: &io::Error) -> Outcome {
    let cause = match error.kind() {
        io::ErrorKind::AlreadyExists => "it exists on this machine".to_owned(),
        _ => error.to_string(),
    };
    Outcome::Rejected(format!(
        "cannot mount {}: {cause}; choose another path, such as one in the working folder",
        path.display()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Fixture {
        folder: tempfile::TempDir,
        points: MountPoints,
    }

    impl Fixture {
        fn without_namespaces() -> Self {
            let folder = tempfile::tempdir().unwrap();
            for name in ["agent/a", "agent/b"] {
                fs::create_dir_all(folder.path().join(name)).unwrap();
            }
            let points = MountPoints::new(folder.path().join("agent/record"), false);
            points.0.can_bind.set(false).unwrap();
            Self { folder, points }
        }

        fn path(&self, name: &str) -> PathBuf {
            self.folder.path().join(name)
        }

        fn claim(&self, from: &str, to: &str, content: Option<&str>) -> Option<Claim> {
            let bind = Bind { from: self.path("agent").join(from), to: self.path(to) };
            let content = content.map(|it| Bundle { sha256: it.to_owned(), bytes: 0 });
            self.points.try_claim(&mut vec![Point { bind, content }]).unwrap().ok()
        }
    }

    #[test]
    fn jobs_share_a_link_only_to_the_same_read_only_content() {
        let fixture = Fixture::without_namespaces();
        let first = fixture.claim("a", "mnt/data", Some("1")).unwrap();
        for (to, content) in
            [("mnt/data", None), ("mnt/data", Some("2")), ("mnt/data/x", Some("1"))]
        {
            assert!(fixture.claim("b", to, content).is_none(), "{to} {content:?}");
        }
        let second = fixture.claim("b", "mnt/data", Some("1")).unwrap();
        drop(first);
        assert_eq!(fixture.path("mnt/data").read_link().unwrap(), fixture.path("agent/b"));
        drop(second);
        assert!(!fixture.path("mnt").exists());
    }

    #[test]
    fn the_next_run_deletes_a_link_that_was_left_and_keeps_what_others_put_there() {
        let fixture = Fixture::without_namespaces();
        std::mem::forget(fixture.claim("a", "mnt/data", None));
        fs::write(fixture.path("mnt/own"), "kept").unwrap();
        MountPoints::new(fixture.path("agent/record"), false);
        assert!(!fixture.path("mnt/data").is_symlink() && fixture.path("mnt/own").exists());
    }
}
