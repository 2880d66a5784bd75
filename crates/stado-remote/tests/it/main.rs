//! Tests of `Remotes`, against mocks and against a real bucket, all on loopback.

#![cfg(test)]

mod access;
mod hugging_face;
mod keys;
mod listing;
mod real_bucket;
mod support;
mod uploads;
mod web;
