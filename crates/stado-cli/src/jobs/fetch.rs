//! Fetches results with a progress bar, and prints what the fetch reports.

use std::cell::RefCell;
use std::path::Path;

use anyhow::Result;
use indicatif::ProgressBar;
use stado_client::Session;
use stado_client::results::{Content, Fetch, FetchEvent, Fetched};
use stado_core::Size;
use stado_model::Target;
use stado_protocol::Status;

use crate::output::{note, warn};
use crate::progress;

pub async fn save(
    session: &Session,
    target: Target,
    status: &Status,
    content: Content,
    limit: Option<Size>,
    dir: Option<&Path>,
) -> Result<Fetched> {
    let bar = RefCell::new(ProgressBar::hidden());
    let on_event = &|event| show(event, &mut bar.borrow_mut());
    Ok(Fetch { session, target, status, content, limit, on_event }.save_in(dir).await?)
}

fn show(event: FetchEvent, bar: &mut ProgressBar) {
    match event {
        FetchEvent::DownloadStarted(bytes) => {
            *bar = progress::byte_bar("Fetching the results".to_owned(), bytes);
        }
        FetchEvent::TotalIncreased(bytes) => bar.inc_length(bytes),
        FetchEvent::Downloaded(bytes) => bar.inc(bytes),
        FetchEvent::DownloadEnded => bar.finish_and_clear(),
        FetchEvent::Warning(error) => warn(format!("{:#}", anyhow::Error::new(error))),
        FetchEvent::Notice(notice) => note(notice),
    }
}
