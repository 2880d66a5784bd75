//! Tests of the database and the object store, through the crate's interface.

#![cfg(test)]

#[cfg(feature = "s3")]
mod buckets;
mod database;
#[cfg(feature = "s3")]
mod objects;
#[cfg(feature = "postgres")]
mod servers;
#[cfg(feature = "s3")]
mod signing;
