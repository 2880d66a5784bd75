//! Creates and reads the deployment's identity: its mark, secret and certificate.

use aws_lc_rs::digest;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use rcgen::{KeyPair, PublicKeyData};
use stado_core::names::Mark;
use stado_model::Enrolment;
use stado_protocol::{ApiError, Token, random_bytes, random_key};
use stado_store::Deployment;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use crate::Result;

/// The identity that a new database would get.
pub(crate) fn new_deployment(mark: Option<&Mark>) -> Result<Deployment> {
    let mark = match mark {
        Some(mark) => mark.clone(),
        None => Mark::from_random(u32::from_le_bytes(random_bytes()?)),
    };
    let made = rcgen::generate_simple_self_signed([Enrolment::SERVER_NAME.to_owned()]);
    let made = made.map_err(ApiError::internal)?;
    Ok(Deployment {
        mark: mark.to_string(),
        namespace: hex::encode(random_bytes::<4>()?),
        secret: random_key()?,
        certificate: BASE64.encode(made.cert.der()),
        certificate_key: BASE64.encode(made.signing_key.serialize_der()),
    })
}

pub(crate) fn certificate(deployment: &Deployment) -> Result<CertificateDer<'static>> {
    Ok(BASE64.decode(&deployment.certificate).map_err(ApiError::internal)?.into())
}

pub(crate) fn private_key(deployment: &Deployment) -> Result<PrivatePkcs8KeyDer<'static>> {
    Ok(BASE64.decode(&deployment.certificate_key).map_err(ApiError::internal)?.into())
}

/// The certificate's hash, as it appears in tokens.
pub(crate) fn token_pin(deployment: &Deployment) -> Result<String> {
    Ok(Token::pin_of(&certificate(deployment)?))
}

/// The public key's hash, as curl's `--pinnedpubkey` takes it.
pub(crate) fn pin(deployment: &Deployment) -> Result<String> {
    let key = KeyPair::try_from(&private_key(deployment)?).map_err(ApiError::internal)?;
    Ok(BASE64.encode(digest::digest(&digest::SHA256, &key.subject_public_key_info())))
}
