#![cfg(test)]

mod database;
#[cfg(feature = "s3")]
mod objects;
