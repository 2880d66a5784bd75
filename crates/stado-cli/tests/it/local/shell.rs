//! How shell lines run, and when they fail.
