//! Where a job may have data mounted.

use std::path::Path;

const MAX_MOUNTS: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum MountError {
    #[error("{0:?} contains `..`; write the path without it")]
    Parent(String),
    #[error("{0:?} is the whole {1}; name a folder inside it, as in --mount data=volume:data")]
    WholeFolder(String, &'static str),
    #[error(
        "{0:?} contains a variable, which is not expanded here; write a path in the working \
         folder, under ~/, or from /"
    )]
    Variable(String),
    #[error("{0:?} names another user's home; write ~/ for the job's own")]
    OtherHome(String),
    #[error("{0:?} cannot name a file or folder")]
    InvalidName(String),
    #[error("{0:?} is given twice; keep one")]
    Duplicate(String),
    #[error("{inner:?} is inside the mount {outer:?}; mount them side by side")]
    Nested { inner: String, outer: String },
    #[error("{mount:?} overlaps --checkpoint {checkpoint:?}; give each its own folder")]
    OverlapsCheckpoint { mount: String, checkpoint: String },
    #[error("a job may have {MAX_MOUNTS} mounts at most")]
    TooMany,
}

/// The path in the form that [`Mount::path`](crate::Mount::path) has.
pub fn normalise_mount_path(text: &str) -> Result<String, MountError> {
    let (root, place, rest) = match text.split_once('/').unwrap_or((text, "")) {
        ("", rest) if !text.is_empty() => ("/", "file system", rest),
        ("~", rest) => ("~/", "home folder", rest),
        _ => ("", "working folder", text),
    };
    let parts = Vec::from_iter(rest.split('/').filter(|part| !matches!(*part, "" | ".")));
    let path = format!("{root}{}", parts.join("/"));
    let is_name = |part: &&str| part.len() <= 255 && !part.contains(char::is_control);
    let typed = text.to_owned();
    if text.contains('$') {
        Err(MountError::Variable(typed))
    } else if parts.contains(&"..") {
        Err(MountError::Parent(typed))
    } else if parts.is_empty() {
        Err(MountError::WholeFolder(typed, place))
    } else if root.is_empty() && text.starts_with('~') {
        Err(MountError::OtherHome(typed))
    // `./~/x` would otherwise become a path under the home folder.
    } else if (root.is_empty() && path.starts_with('~'))
        || path.len() > 1024
        || path.trim().is_empty()
        || !parts.iter().all(is_name)
    {
        Err(MountError::InvalidName(typed))
    } else {
        Ok(path)
    }
}

/// Refuses mounts that would hide each other or the checkpoint. All paths must be normalised.
pub fn check_mount_paths(paths: &[&str], checkpoint: Option<&str>) -> Result<(), MountError> {
    if paths.len() > MAX_MOUNTS {
        return Err(MountError::TooMany);
    }
    let is_within = |inner: &str, outer: &str| Path::new(inner).starts_with(outer);
    for (position, &path) in paths.iter().enumerate() {
        if paths[..position].contains(&path) {
            return Err(MountError::Duplicate(path.to_owned()));
        }
        if let Some(outer) = paths.iter().find(|outer| **outer != path && is_within(path, outer)) {
            return Err(MountError::Nested { inner: path.to_owned(), outer: (*outer).to_owned() });
        }
        if let Some(folder) = checkpoint.filter(|it| is_within(path, it) || is_within(it, path)) {
            let checkpoint = folder.to_owned();
            return Err(MountError::OverlapsCheckpoint { mount: path.to_owned(), checkpoint });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_normalised_and_stays_so() {
        let cases =
            [("./a//b/", "a/b"), ("~/./.cache/", "~/.cache"), ("//mnt/.", "/mnt"), ("a/~", "a/~")];
        for (typed, path) in cases {
            assert_eq!(normalise_mount_path(typed).unwrap(), path);
            assert_eq!(normalise_mount_path(path).unwrap(), path);
        }
    }

    #[test]
    fn a_path_that_leaves_or_covers_its_root_is_refused() {
        let whole = ["", ".", "./", "/", "/.", "~", "~/"];
        let others = ["..", "a/../b", "~/../x", "/a/..", "~ana/x", "./~/x", "$HOME/x", "a\0", " "];
        for typed in whole.into_iter().chain(others) {
            assert!(normalise_mount_path(typed).is_err(), "{typed:?}");
        }
    }

    #[test]
    fn mounts_may_not_overlap_each_other_or_the_checkpoint() {
        assert_eq!(check_mount_paths(&["a", "ab", "~/a", "/a", "c/x"], Some("c/y")), Ok(()));
        let cases: [(&[&str], &str); 6] = [
            (&["a", "a"], "given twice"),
            (&["/a/b", "/a"], "\"/a/b\" is inside the mount \"/a\""),
            (&["~/a", "~/a/b"], "is inside"),
            (&["c"], "overlaps --checkpoint"),
            (&["c/y"], "overlaps --checkpoint"),
            (&["c/y/z"], "overlaps --checkpoint"),
        ];
        for (paths, words) in cases {
            let refusal = check_mount_paths(paths, Some("c/y")).unwrap_err().to_string();
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}
