//! Each job has its own working folder.
