//! Why an address is refused.

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum UrlProblem {
    #[error(
        "it has a user name or a password; leave that out, and store a bucket's key with `stado \
         credentials item put`"
    )]
    Login,
    #[error("it names no bucket; write the bucket first, as in s3://my-bucket/data")]
    NoBucket,
    #[error(
        "a bucket's name has only letters, digits, -, _ and ., and starts with a letter or a \
         digit; for a host and a port, set the service's endpoint, such as data.s3.endpoint"
    )]
    BucketName,
    #[error("it names no repository; write hf://ORG/MODEL or hf://datasets/ORG/NAME")]
    NoRepository,
    #[error("Hugging Face's buckets are not supported; use a model, a dataset or a space")]
    HuggingFaceBucket,
    #[error("its revision is not valid; write a branch, a tag or a commit after the @")]
    Revision,
    #[error(
        "it is a web page, and not a file; write hf://ORG/MODEL/PATH or hf://datasets/ORG/NAME/PATH"
    )]
    HuggingFacePage,
    #[error("{0}; write it as https://HOST/FILE")]
    Malformed(url::ParseError),
    #[error("it names no file; write it as https://HOST/FILE")]
    NoFile,
    #[error("plain HTTP is accepted on loopback only; use https")]
    PlainHttp,
    #[error("a web address names one file, so nothing is below it")]
    NotFolder,
    #[error("{0}; write the path without it")]
    Path(#[from] PathProblem),
}

/// Why a key cannot be a relative path on a machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum PathProblem {
    #[error("it has a `.` or `..` segment")]
    DotSegment,
    #[error("it has a doubled slash")]
    EmptySegment,
    #[error("it has a control character")]
    ControlCharacter,
}
