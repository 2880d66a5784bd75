//! Fetches results with a progress bar, and prints what the fetch reports.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use indicatif::ProgressBar;
use stado_client::Session;
use stado_client::results::{Content, Fetch, FetchEvent, Fetched};
use stado_content::Include;
use stado_core::Size;
use stado_model::Target;
use stado_protocol::Status;

use crate::output::{note, warn};
use crate::progress;

/// Which files to fetch. The default is all the results.
#[derive(Default)]
pub struct Selection {
    pub content: Content,
    pub include: Include,
    pub limit: Option<Size>,
}

pub async fn save(
    session: &Session,
    target: Target,
    status: &Status,
    selection: &Selection,
    dir: Option<&Path>,
) -> Result<Fetched> {
    let bar = Mutex::new(ProgressBar::hidden());
    let on_event = &|event| show(event, &mut bar.lock().unwrap_or_else(PoisonError::into_inner));
    let Selection { content, include, limit } = selection;
    let fetch =
        Fetch { session, target, status, content: *content, include, limit: *limit, on_event };
    Ok(fetch.save_in(dir).await?)
}

fn show(event: FetchEvent, bar: &mut ProgressBar) {
    match event {
        FetchEvent::DownloadStarted(bytes) => {
            *bar = progress::byte_bar("Fetching the results".to_owned(), bytes);
        }
        FetchEvent::SizeCorrected { from, to } => {
            bar.inc_length(to);
            bar.dec_length(from);
        }
        FetchEvent::Downloaded(bytes) => bar.inc(bytes),
        FetchEvent::DownloadEnded => bar.finish_and_clear(),
        FetchEvent::Warning(error) => warn(format!("{:#}", anyhow::Error::new(error))),
        FetchEvent::Notice(notice) => note(notice),
    }
}
