//! What a job writes comes back.
