//! Warnings to the submitter about how the copy differs from the working folder.

use std::path::{Path, PathBuf};

/// A warning to the submitter about how the copy differs from the working folder.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Notice {
    #[error("Following the link {} to {}.", escaped(link), escaped(target))]
    Followed { link: PathBuf, target: PathBuf },
    #[error(
        "The link {} leads to {}, which cannot be found here; it is sent as a link.",
        escaped(link),
        escaped(target)
    )]
    DeadLink { link: PathBuf, target: PathBuf },
    #[error("The link {} leads to {}, which is not sent.", escaped(link), escaped(target))]
    LinkToUnsent { link: PathBuf, target: PathBuf },
    #[error(
        "Left out the link {}, since {} is an input, an --env-file or a folder of Stado's. The job \
         finds an input as $STADO_INPUT_DIR/NAME.",
        escaped(link),
        escaped(target)
    )]
    LinkToExcluded { link: PathBuf, target: PathBuf },
    #[error("Left out the link {}, since {} may contain secrets.", escaped(link), escaped(target))]
    LinkToPrivate { link: PathBuf, target: PathBuf },
    #[error(
        "Sending {} although {rule} ignores all of it; name what to leave out in .stadoignore.",
        escaped(folder)
    )]
    SentDespiteRule { folder: PathBuf, rule: String },
    #[error("Every file of the working folder is ignored, starting with {rule}.")]
    AllIgnored { rule: String },
    #[error(
        "Cannot tell which files git tracks in {} ({cause}), so all that .gitignore names is left \
         out; a line `!NAME` in .stadoignore sends a file.",
        escaped(repository)
    )]
    TrackedFilesUnknown { repository: PathBuf, cause: String },
}

fn escaped(path: &Path) -> String {
    path.to_string_lossy().escape_debug().to_string()
}
