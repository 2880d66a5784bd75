//! Fetching checkpoints, and running jobs again.
