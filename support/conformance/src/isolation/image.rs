//! The names of container images. A name that is not here stands for [`WITH_TOOLS`].

/// It has sshd, curl and websockify, and no apt-get.
pub const WITH_TOOLS: &str = "simulated/with-tools";
/// It lacks the tools until its apt-get, which is among the
/// [stubs](super::Machine::stub_calls), is asked for them.
pub const DEBIAN: &str = "simulated/debian";
/// As [`DEBIAN`], but the first two calls of apt-get find dpkg's lock held.
pub const DEBIAN_LOCKED: &str = "simulated/debian-locked";
/// It has neither the tools nor apt-get.
pub const NO_TOOLS: &str = "simulated/no-tools";
/// It has the tools, and does not run as root.
pub const NOT_ROOT: &str = "simulated/not-root";
