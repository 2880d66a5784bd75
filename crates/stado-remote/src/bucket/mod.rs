//! S3, Google Cloud Storage and Azure Blob Storage.
//!
//! The coordinator's own requests are signed URLs too. `object_store` is not used, since its
//! listings cannot tell a folder's marker from a file, and its errors hide the service's code.

mod client;
mod connect;
mod read;
mod wire;
mod write;

pub(crate) use self::client::{BucketClient, UploadTerms};
pub(crate) use self::connect::{Buckets, data_endpoint};
