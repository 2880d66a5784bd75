//! What a submitter is told about how the copy differs from the working folder.

use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, PartialEq)]
pub enum Notice {
    Followed { link: PathBuf, target: PathBuf },
    DeadLink { link: PathBuf, target: PathBuf },
    LinkToUnsent { link: PathBuf, target: PathBuf },
    LinkToExcluded { link: PathBuf, target: PathBuf },
    LinkToPrivate { link: PathBuf, target: PathBuf },
    SentDespiteRule { folder: PathBuf, rule: String },
    AllIgnored { rule: String },
    TrackedFilesUnknown { repository: PathBuf, cause: String },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Followed { link, target } => {
                write!(f, "Following the link {} to {}.", shown(link), shown(target))
            }
            Self::DeadLink { link, target } => write!(
                f,
                "The link {} leads to {}, which cannot be found here; it is sent as a link.",
                shown(link),
                shown(target)
            ),
            Self::LinkToUnsent { link, target } => {
                write!(f, "The link {} leads to {}, which is not sent.", shown(link), shown(target))
            }
            Self::LinkToExcluded { link, target } => write!(
                f,
                "Left out the link {}, since {} is an input, an --env-file or a folder of Stado's. \
                 The job finds an input as $STADO_INPUT_DIR/NAME.",
                shown(link),
                shown(target)
            ),
            Self::LinkToPrivate { link, target } => write!(
                f,
                "Left out the link {}, since {} may hold secrets.",
                shown(link),
                shown(target)
            ),
            Self::SentDespiteRule { folder, rule } => write!(
                f,
                "Sending {} although {rule} ignores all of it; name what to leave out in \
                 .stadoignore.",
                shown(folder)
            ),
            Self::AllIgnored { rule } => {
                write!(f, "Every file of the working folder is ignored, starting with {rule}.")
            }
            Self::TrackedFilesUnknown { repository, cause } => write!(
                f,
                "Cannot tell which files git tracks in {} ({cause}), so all that .gitignore names \
                 is left out; a line `!NAME` in .stadoignore sends a file.",
                shown(repository)
            ),
        }
    }
}

fn shown(path: &Path) -> String {
    path.to_string_lossy().escape_debug().to_string()
}
