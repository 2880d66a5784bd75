//! Stado's agent: host capacity, the job runner, logs and outputs.
