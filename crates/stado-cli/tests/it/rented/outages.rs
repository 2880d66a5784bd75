//! Failures of a store or of a machine are not held against a job.
