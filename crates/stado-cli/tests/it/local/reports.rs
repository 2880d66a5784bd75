//! What `run`, `wait`, `results` and `status` say about results and failures.
