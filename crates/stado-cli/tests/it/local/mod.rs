//! Jobs on this host.
