//! `--env` and `--env-file`.
