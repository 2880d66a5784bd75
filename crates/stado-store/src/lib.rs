//! Stado's database and object store.
