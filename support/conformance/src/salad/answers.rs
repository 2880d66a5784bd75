//! Salad's documents and refusals.

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::{Instance, Rejection, Status};

use super::{Created, ORGANIZATION, PROJECT, gateway};
use crate::server::hang_up;

const NEVER: &str = "0001-01-01T00:00:00+00:00";

pub(super) struct Group {
    pub name: String,
    /// None if it was planted.
    pub created: Option<Created>,
    pub machine: Option<Instance>,
    pub is_moving: bool,
}

impl Group {
    /// The group's status, and its instance's state.
    fn words(&self) -> (&str, Option<&str>) {
        let Some(machine) = &self.machine else {
            let status = self.created.as_ref().and_then(|it| it.idle).unwrap_or("stopped");
            return (status, (status == "deploying").then_some("allocating"));
        };
        let (status, state) = match machine.status {
            Status::Booting if self.is_moving => ("running", Some("downloading")),
            Status::Booting | Status::DiskOnly => ("deploying", Some("downloading")),
            Status::OutOfStock => ("deploying", Some("allocating")),
            Status::Running => ("running", Some("running")),
            Status::Ending => ("stopped", Some("stopping")),
            Status::Stopped | Status::Preempted | Status::Ended => ("stopped", None),
        };
        (machine.word.as_deref().unwrap_or(status), state)
    }

    fn times(&self) -> (String, String) {
        let created = self.created.as_ref().map(|created| created.at);
        let placed = self.machine.as_ref().map(|machine| machine.launched_at);
        (time(created.or(placed).unwrap_or_default()), time(placed.or(created).unwrap_or_default()))
    }

    pub fn json(&self) -> Value {
        let ((status, state), (created_at, _)) = (self.words(), self.times());
        let count = |states: &[&str]| u8::from(state.is_some_and(|state| states.contains(&state)));
        let sent = self.created.as_ref().map_or_else(|| self.planted(), |it| it.body.clone());
        let mut resources = sent["container"]["resources"].clone();
        if resources["gpu_classes"].is_null() {
            resources["gpu_classes"] = json!([]);
        }
        let variables = sent["container"].get("environment_variables");
        let mut group = json!({
            "id": uuid(&self.name),
            "name": self.name,
            "display_name": self.name,
            "organization_name": ORGANIZATION,
            "project_name": PROJECT,
            "autostart_policy": status == "pending",
            "restart_policy": sent["restart_policy"],
            "replicas": 1,
            "priority": sent["container"]["priority"],
            "country_codes": sent.get("country_codes").unwrap_or(&json!([])),
            "container": {
                "image": sent["container"]["image"],
                "command": sent["container"]["command"],
                "environment_variables": variables.unwrap_or(&json!({})),
                "resources": resources,
            },
            "current_state": {
                "status": status,
                "description": null,
                "start_time": created_at,
                "finish_time": NEVER,
                "instance_status_counts": {
                    "allocating_count": count(&["allocating"]),
                    "creating_count": count(&["downloading"]),
                    "running_count": count(&["running"]),
                    "stopping_count": count(&["stopping"]),
                },
            },
            "create_time": created_at,
            "update_time": created_at,
            "pending_change": false,
            "version": 1,
            "scheduled-scaling-enabled": false,
            "scaling-actions": [],
        });
        if let Some(networking) = sent.get("networking") {
            group["networking"] = networking.clone();
            group["networking"]["dns"] = json!(gateway::domain(&self.name));
            group["networking"]["load_balancer"] = json!("round_robin");
        }
        group
    }

    /// The request that would have made a planted machine.
    fn planted(&self) -> Value {
        let offers = self.machine.iter().map(|machine| &machine.offer);
        let classes = offers.filter(|offer| offer.gpus > 0).map(|it| uuid(&it.instance_type));
        let resources = json!({"cpu": 4, "memory": 16384, "gpu_classes": Vec::from_iter(classes)});
        json!({
            "restart_policy": "always",
            "container": {"image": "ubuntu", "priority": "low", "resources": resources},
        })
    }

    pub fn instances(&self) -> Value {
        let id = self.machine.as_ref().map_or(&self.name, |machine| &machine.id);
        let instance = self.words().1.map(|state| {
            json!({
                "id": uuid(id),
                "machine_id": uuid(&format!("host of {id}")),
                "state": state,
                "update_time": self.times().1,
                "version": 1,
            })
        });
        json!({"instances": Vec::from_iter(instance)})
    }
}

pub(super) fn log_page(group: &str, lines: &[&str], now: Timestamp) -> Value {
    let now = time(now);
    let entries = lines.iter().map(|line| {
        json!({
            "time": now,
            "receive_time": now,
            "severity": "default",
            "resource": {"type": "container", "labels": {"container_group_name": group}},
            "text_log": line,
        })
    });
    json!({
        "items": Vec::from_iter(entries),
        "organization_name": ORGANIZATION,
        "page_min_time": now,
        "page_max_time": now,
    })
}

fn time(time: Timestamp) -> String {
    format!("{time:.7}").replace('Z', "+00:00")
}

/// The same id for the same name.
pub(super) fn uuid(name: &str) -> String {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let hash = hasher.finish();
    format!("{:08x}-0000-4000-8000-{:012x}", hash >> 32, hash & 0xffff_ffff)
}

pub(super) fn answer<T>(
    outcome: Result<T, Rejection>,
    success: impl FnOnce(T) -> Response,
) -> Response {
    outcome.map_or_else(rejected, success)
}

pub(super) fn rejected(rejection: Rejection) -> Response {
    match rejection {
        Rejection::Refused(kind, words) => match kind {
            ErrorKind::QuotaExceeded => problem(400, "created_replicas_quota_exceeded", &words),
            ErrorKind::NoCredit => problem(400, "no_credits_available", &words),
            ErrorKind::CredentialRefused => problem(401, "about:blank", &words),
            ErrorKind::NotFound => missing(),
            ErrorKind::InvalidConfig | ErrorKind::Unsupported => invalid(&words),
            ErrorKind::RateLimited => problem(429, "about:blank", &words),
            _ => problem(500, "about:blank", &words),
        },
        // A listener cannot refuse the connection for one kind of call, so the edge answers.
        Rejection::Unreachable => {
            (StatusCode::SERVICE_UNAVAILABLE, "<html>Origin is unreachable</html>").into_response()
        }
        Rejection::Lost => hang_up(),
        Rejection::Garbled => Json(json!({})).into_response(),
    }
}

/// The same for a group, a project and an organization.
pub(super) fn missing() -> Response {
    problem(404, "https://tools.ietf.org/html/rfc9110#section-15.5.5", "Not Found")
}

pub(super) fn invalid(words: &str) -> Response {
    let body = json!({"status": 400, "title": "Validation failed.", "errors": {"body": [words]}});
    (StatusCode::BAD_REQUEST, Json(body)).into_response()
}

pub(super) fn problem(status: u16, code: &str, title: &str) -> Response {
    let body = json!({"type": code, "title": title, "status": status});
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, Json(body)).into_response()
}
