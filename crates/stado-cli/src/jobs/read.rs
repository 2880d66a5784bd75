//! A status, with as many of its jobs as the caller needs.

use anyhow::Result;
use stado_client::Session;
use stado_model::Target;
use stado_protocol::{Page, Status};

/// The counts of `target`, and the machines, without a list of jobs.
pub async fn brief(session: &Session, target: Option<Target>) -> Result<Status> {
    Ok(session.read(async |api| api.status(target, Page::default()).await).await?)
}

/// The status of `target` with its first jobs, and without their costs.
pub async fn first_page(session: &Session, target: Target) -> Result<Status> {
    let page = Page { from: 0, limit: Page::MAX_JOBS };
    Ok(session.read(async |api| api.progress(Some(target), page).await).await?)
}

/// The status of `target` with at least its first job and every job that has been started, which
/// in a cancelled sweep may be few of a million.
pub async fn started(session: &Session, target: Target) -> Result<Status> {
    pages(session, target, first_unstarted).await
}

/// The status of `target` with every one of its jobs.
pub async fn whole(session: &Session, target: Target) -> Result<Status> {
    pages(session, target, |_| u32::MAX).await
}

/// No job from this index on has been started.
pub fn first_unstarted(status: &Status) -> u32 {
    status.batches.first().map_or(0, |batch| batch.next_index)
}

async fn pages(session: &Session, target: Target, end: fn(&Status) -> u32) -> Result<Status> {
    let page = async |from| {
        let page = Page { from, limit: Page::MAX_JOBS };
        session.read(async |api| api.status(Some(target), page).await).await
    };
    let mut status = page(0).await?;
    while (status.jobs.len() as u64) < status.counts.total()
        && let Some(from) = status.jobs.last().map(|last| last.id.index + 1)
        && from < end(&status)
    {
        let more = page(from).await?.jobs;
        anyhow::ensure!(!more.is_empty(), "the coordinator left out jobs of {target}");
        status.jobs.extend(more);
    }
    Ok(status)
}
