//! S3's signature. The signer of `object_store` refuses to sign `Content-Length`, which is the only
//! way to bind the size of an upload.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation, SigningSettings,
    UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use stado_core::credential::Credential;
use stado_model::Bucket;

use super::{BucketRequest, SignError};

pub(super) struct S3Key {
    credentials: Credentials,
    region: String,
}

impl S3Key {
    pub fn new(bucket: &Bucket, key: &Credential) -> Self {
        let token = Some(key.expose("session_token")).filter(|token| !token.is_empty());
        let credentials = Credentials::new(
            key.expose("access_key_id"),
            key.expose("secret_access_key"),
            token.map(str::to_owned),
            None,
            "stado",
        );
        Self { credentials, region: bucket.region.clone() }
    }

    pub fn sign(
        &self,
        base: &str,
        mut request: BucketRequest,
        ttl: Duration,
    ) -> Result<String, SignError> {
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(ttl);
        // Unlike other AWS services, S3 signs the path as it is sent.
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        let identity = self.credentials.clone().into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("s3")
            .time(SystemTime::now())
            .settings(settings)
            .build()
            .map_err(|_| SignError::InvalidRequest)?;
        let signable = SignableRequest::new(
            request.method.as_str(),
            request.url(base),
            request.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())),
            SignableBody::UnsignedPayload,
        );
        let signed = signable.and_then(|signable| sign(signable, &parameters.into()));
        let signed = signed.map_err(|_| SignError::InvalidRequest)?;
        for (name, value) in signed.output().params() {
            request = request.query(name, value);
        }
        Ok(request.url(base))
    }
}
