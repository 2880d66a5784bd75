//! Stado's adapter for Lambda Cloud.
