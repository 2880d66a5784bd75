//! Stado's credential stores.
