//! Sends the notices that the engine has committed, in order, each at least once.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::StatusCode;
use serde::Serialize;
use serde_json::{Value, json};
use stado_config::SecretUrl;
use stado_model::Notice;
use tokio::time::sleep;

use crate::state::AppState;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_mins(1);
/// How long a notice is retried, and how long it suppresses a duplicate.
const NOTICE_LIFETIME: Duration = Duration::from_hours(3 * 24);

#[derive(Serialize)]
struct Payload<'a> {
    deployment: &'a str,
    #[serde(flatten)]
    notice: &'a Notice,
    /// The text again, under the name that Discord reads.
    content: String,
    /// Keeps Discord from notifying anyone whom the text seems to mention.
    allowed_mentions: Value,
}

/// Discord refuses more than 2,000 characters, and may count one as two.
fn within_discords_limit(text: &str) -> String {
    const MAX_UNITS: usize = 2000;
    if text.encode_utf16().count() <= MAX_UNITS {
        return text.to_owned();
    }
    let mut units = 0;
    let fits = |c: &char| {
        units += c.len_utf16();
        units < MAX_UNITS
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

pub(crate) async fn send_notices(state: Arc<AppState>) {
    let mut delay = POLL_INTERVAL;
    loop {
        let url = state.profile.borrow().webhook.clone();
        delay = match url {
            Some(url) if let Err(error) = send_due(&state, &url).await => {
                tracing::warn!("cannot call webhook.url; trying again: {error}");
                MAX_RETRY_DELAY.min(delay * 2)
            }
            _ => POLL_INTERVAL,
        };
        sleep(delay).await;
    }
}

async fn send_due(state: &AppState, url: &SecretUrl) -> Result<(), axum::BoxError> {
    let store = &state.records.store;
    if store.due_notices().await?.is_empty() {
        return Ok(());
    }
    store.delete_notices(Timestamp::now() - NOTICE_LIFETIME).await?;
    let mut client = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(10));
    if url.expose().starts_with("http:") {
        client = client.no_proxy().tls_certs_only([]);
    }
    let client = client.build()?;
    let deployment = &state.deployment.mark;
    while let due @ [_, ..] = &store.due_notices().await?[..] {
        for notice in due {
            let content = within_discords_limit(&notice.text);
            let allowed_mentions = json!({"parse": []});
            let payload = Payload { deployment, notice, content, allowed_mentions };
            let sent = client.post(url.expose()).json(&payload).send().await;
            let status = sent.map_err(reqwest::Error::without_url)?.status();
            let temporary = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
            if status.is_server_error() || temporary.contains(&status) {
                return Err(format!("it answered {status}").into());
            } else if !status.is_success() {
                // The notice would be refused again, and would block all later ones.
                let text = &notice.text;
                tracing::error!("webhook.url answered {status}, so this is dropped: {text}");
            }
            store.mark_notice_sent(&notice.id).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_text_that_discord_would_refuse_is_cut() {
        assert_eq!(within_discords_limit(&"a".repeat(2000)), "a".repeat(2000));
        assert_eq!(within_discords_limit(&"a".repeat(2001)), "a".repeat(1999) + "…");
        assert_eq!(within_discords_limit(&"🚀".repeat(1001)), "🚀".repeat(999) + "…");
    }
}
