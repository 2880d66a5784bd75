//! HTTP to a bucket. A large body may take any time, as long as it keeps moving.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use reqwest::header::CONTENT_LENGTH;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::client::http_client;
use super::upload::SMALL_BODY_BYTES;

const TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Debug, Clone)]
pub(super) struct Transport {
    with_deadline: reqwest::Client,
    without_deadline: reqwest::Client,
}

impl Transport {
    pub fn new(is_plain_http: bool) -> reqwest::Result<Self> {
        let builder = || http_client(is_plain_http);
        let with_deadline = builder().timeout(TIMEOUT).build()?;
        Ok(Self { with_deadline, without_deadline: builder().build()? })
    }

    async fn send_large(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let length = body.len();
        let progress = Arc::new(Notify::new());
        let sender = progress.clone();
        let chunks = stream::iter((0..length).step_by(SMALL_BODY_BYTES)).map(move |start| {
            sender.notify_one();
            io::Result::Ok(body.slice(start..length.min(start + SMALL_BODY_BYTES)))
        });
        let mut headers = head.headers;
        headers.insert(CONTENT_LENGTH, length.into());
        let request = self.without_deadline.request(head.method, head.uri.to_string());
        let exchange = async {
            let answer =
                request.headers(headers).body(reqwest::Body::wrap_stream(chunks)).send().await?;
            let status = answer.status();
            let headers = answer.headers().clone();
            let mut response = HttpResponse::new(answer.bytes().await?.into());
            *response.status_mut() = status;
            *response.headers_mut() = headers;
            reqwest::Result::Ok(response)
        };
        let stall = async { while timeout(TIMEOUT, progress.notified()).await.is_ok() {} };
        tokio::select! {
            answer = exchange => {
                answer.map_err(|error| HttpError::new(HttpErrorKind::Interrupted, error.without_url()))
            }
            () = stall => Err(HttpError::new(HttpErrorKind::Timeout, io::Error::other("the upload has stalled"))),
        }
    }
}

#[stado_core::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        match request.body().content_length() {
            ..=SMALL_BODY_BYTES => self.with_deadline.call(request).await,
            _ => self.send_large(request).await,
        }
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}
