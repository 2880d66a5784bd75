//! An upload of a large file to a bucket, in parts.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// S3's and Google's limit. A very large file gets larger parts.
const MAX_PARTS: u64 = 10_000;

/// All that is needed to continue an upload, so that the coordinator need not remember it. It
/// contains no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MultipartUpload {
    /// The service's name for the upload. Azure has none.
    pub id: String,
    /// Random text by which the upload's blocks and its finished object are recognized.
    pub tag: String,
    /// The size of the whole file.
    pub bytes: u64,
}

impl MultipartUpload {
    /// A file up to this size is sent in one request.
    pub const MIN_PART_BYTES: u64 = 16 << 20;

    /// The size of each part but the last.
    pub fn part_bytes(&self) -> u64 {
        Self::MIN_PART_BYTES.max(self.bytes.div_ceil(MAX_PARTS))
    }

    pub fn part_count(&self) -> u32 {
        self.bytes.div_ceil(self.part_bytes()) as u32
    }

    /// The bytes of the file that are in a part. The first part has index 0.
    pub fn part(&self, index: u32) -> Option<Range<u64>> {
        let start = self.part_bytes().checked_mul(index.into()).filter(|it| *it < self.bytes)?;
        Some(start..self.bytes.min(start.saturating_add(self.part_bytes())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_cover_the_file_and_are_within_the_limit() {
        for bytes in [1, 32 << 20, (32 << 20) + 1, 5 << 40, u64::MAX] {
            let upload = MultipartUpload { id: String::new(), tag: String::new(), bytes };
            let mut end = 0;
            for index in 0..upload.part_count() {
                let part = upload.part(index).unwrap();
                assert_eq!(part.start, end);
                end = part.end;
            }
            assert_eq!((end, upload.part(upload.part_count())), (bytes, None));
            assert!(upload.part_count() <= 10_000);
        }
    }
}
