//! Metrics for Prometheus. They are read from the store at each scrape, so a failover resets none.

use std::sync::atomic::AtomicU64;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use jiff::Timestamp;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use stado_model::{JobState, QueueState};
use stado_protocol::{ApiError, Spend};

use super::{Leader, cost};
use crate::http_error::HttpError;

pub const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type FloatGauge = Gauge<f64, AtomicU64>;

struct Gauges(Registry);

impl Gauges {
    fn single(&mut self, name: &str, help: &str, value: f64) {
        let gauge = FloatGauge::default();
        gauge.set(value);
        self.0.register(name, help, gauge);
    }

    /// Values with the same labels are summed.
    fn labelled<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        values: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) {
        let family = Family::<Vec<(&str, String)>, FloatGauge>::default();
        for (label_values, value) in values {
            let labels = labels.into_iter().zip(label_values.map(str::to_owned)).collect();
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }
}

pub async fn scrape(Leader { state, .. }: Leader) -> Result<impl IntoResponse, HttpError> {
    let store = &state.records.store;
    let (mut counts, providers) = (store.counts().await?, store.providers().await?);
    let mut machines = store.open_machines().await?;
    machines.retain(|machine| machine.is_unreleased());
    let is_paused = store.controls().await?.queue != QueueState::Open;
    let Spend { hourly, daily, monthly } = cost::spend(state.records.clone()).await?.0.now;
    let periods = [("hourly", hourly), ("daily", daily), ("monthly", monthly)];
    let oldest = machines.iter().filter_map(|machine| machine.releasing_since).min();

    let mut gauges = Gauges(Registry::with_prefix("stado"));
    let jobs = JobState::ALL.map(|state| ([state.as_str()], *counts.get_mut(state) as f64));
    gauges.labelled("jobs", "Jobs ever submitted, by state", ["state"], jobs);
    let unreleased = machines.iter().map(|it| ([it.provider.as_str(), it.phase.as_str()], 1.0));
    gauges.labelled("machines", "Machines that may be billing", ["provider", "state"], unreleased);
    let spent = periods.iter().map(|(period, tally)| ([*period], tally.usd));
    gauges.labelled("spend_usd", "What counts against each budget", ["period"], spent);
    let limits = periods.iter().filter_map(|(period, tally)| Some(([*period], tally.budget_usd?)));
    gauges.labelled("budget_usd", "Each budget that is set", ["period"], limits);
    let failing = providers.iter().map(|it| ([it.id.as_str()], f64::from(it.error.is_some())));
    gauges.labelled("provider_failing", "1 while a provider is failing", ["provider"], failing);
    let wait = oldest.map_or(0.0, |since| Timestamp::now().duration_since(since).as_secs_f64());
    gauges.single("release_wait_seconds", "The age of the oldest unconfirmed release", wait);
    gauges.single("queue_paused", "1 while the queue is paused or draining", f64::from(is_paused));
    let is_stalled = state.records.commit_error.borrow().is_some();
    gauges.single("commit_failing", "1 while the database refuses commits", f64::from(is_stalled));
    gauges.single("agent_links", "Open connections of agents", state.agent_links.len() as f64);

    let mut text = String::new();
    encode(&mut text, &gauges.0).map_err(ApiError::internal)?;
    Ok(([(CONTENT_TYPE, MEDIA_TYPE)], text))
}
