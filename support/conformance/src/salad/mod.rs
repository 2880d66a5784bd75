//! SaladCloud's dialect.
//!
//! A container group is the newest machine of its name. One that has no machine, for want of stock
//! or of a start, is kept here and costs nothing.

mod answers;
mod creation;
mod gateway;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use futures_util::FutureExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::{Api, Instance, Order, Rejection, Status, Vendor};

use self::answers::{Group, answer, invalid, missing, problem, uuid};
use self::gateway::Gateway;
use crate::{Dialect, Server, lock};

pub const DIALECT: Dialect = Dialect {
    settings: || json!({"organization": ORGANIZATION, "project": PROJECT, "allocation_timeout": "0s"}),
    ..Dialect::new(stado_salad::descriptor, stado_salad::build, serve)
};

/// The one organization of every account.
pub const ORGANIZATION: &str = "my-org";
/// Its one project.
pub const PROJECT: &str = "training";

/// Serves `vendor`: the API and, by their `Host` header, the groups' gateways.
pub fn serve(vendor: &Vendor) -> Result<Server> {
    Salad::new(vendor).serve()
}

/// The dialect, for a test that means to disturb it. Clones are the same one.
#[derive(Clone)]
pub struct Salad {
    vendor: Vendor,
    books: Arc<Mutex<Books>>,
    gateway: Arc<Gateway>,
}

#[derive(Default)]
struct Books {
    /// Every group that was ever created, by name.
    created: BTreeMap<String, Created>,
    /// The names of the GPU classes that have been listed, by id.
    classes: BTreeMap<String, String>,
    drops_autostart: bool,
}

#[derive(Clone)]
struct Created {
    api: Api,
    account: String,
    order: Order,
    body: Value,
    at: Timestamp,
    /// Its status while it has no machine.
    idle: Option<&'static str>,
}

impl Salad {
    pub fn new(vendor: &Vendor) -> Self {
        Self { vendor: vendor.clone(), books: Arc::default(), gateway: Arc::default() }
    }

    pub fn serve(&self) -> Result<Server> {
        let organization = format!("/api/public/organizations/{ORGANIZATION}");
        let groups = format!("{organization}/projects/{PROJECT}/containers");
        let routes = Router::new()
            .route(&format!("{organization}/gpu-classes"), get(gpu_classes))
            .route(&format!("{organization}/log-entries"), post(log_entries))
            .route(&groups, get(list).post(create))
            .route(&format!("{groups}/{{name}}"), get(read).delete(delete))
            .route(&format!("{groups}/{{name}}/start"), post(start))
            .route(&format!("{groups}/{{name}}/instances"), get(instances))
            .fallback(async || missing())
            .layer(middleware::from_fn_with_state(self.clone(), edge));
        Server::start(routes.with_state(self.clone()))
    }

    /// Cuts every WebSocket that is open, and says how many there were.
    pub fn cut_websockets(&self) -> usize {
        self.gateway.cut_all()
    }

    /// Sets how long a later WebSocket may carry nothing before it is cut; at first, 100 seconds.
    pub fn cut_idle_websockets_after(&self, time: Duration) {
        self.gateway.set_idle_limit(time);
    }

    /// Makes the next group that is created stop instead of deploying.
    pub fn drop_next_autostart(&self) {
        lock(&self.books).drops_autostart = true;
    }

    /// Ends a group's machine, and runs its command again on another, with an empty disk.
    pub fn move_replica(&self, name: &str) -> Result<()> {
        let old = self.machine(name).context("the group has no machine")?;
        let created = lock(&self.books).created.get(name).cloned().context("it was planted")?;
        let moved =
            created.api.launch(created.order).now_or_never().context("an answer is held")?;
        moved.map_err(|rejection| anyhow!("{rejection:?}"))?;
        self.vendor.lose(&old.id);
        Ok(())
    }

    /// The groups that exist without a machine, which the vendor's own books do not show.
    pub fn idle_groups(&self) -> Vec<String> {
        let books = lock(&self.books);
        books.created.iter().filter(|(_, it)| it.idle.is_some()).map(|it| it.0.clone()).collect()
    }

    fn machine(&self, name: &str) -> Option<Instance> {
        self.vendor.machines().into_iter().rfind(|machine| machine.name == name)
    }

    fn group(&self, api: &Api, name: &str, machine: Option<Instance>) -> Option<Group> {
        let machine = machine.filter(|machine| machine.ended_at.is_none());
        let created = lock(&self.books).created.get(name).cloned();
        let is_idle = |it: &Created| it.idle.is_some() && api.account().as_ref() == Ok(&it.account);
        let exists = machine.is_some() || created.as_ref().is_some_and(is_idle);
        let is_moving = machine.as_ref().is_some_and(|machine| {
            machine.status == Status::Booting
                && self.vendor.history().iter().filter(|it| it.name == name).count() > 1
        });
        exists.then(|| Group { name: name.to_owned(), created, machine, is_moving })
    }

    async fn read(&self, api: &Api, name: &str) -> Result<Option<Group>, Rejection> {
        let id = self.machine(name).map(|machine| machine.id).unwrap_or_default();
        Ok(self.group(api, name, api.get(&id).await?))
    }

    /// Looks for a machine for the group. Finding none is never an error.
    async fn deploy(&self, mut created: Created) -> Result<(), Rejection> {
        let outcome = created.api.launch(created.order.clone()).await;
        let sold_out = matches!(outcome, Err(Rejection::Refused(ErrorKind::NoCapacity, _)));
        created.idle = sold_out.then_some("deploying");
        let name = created.order.name.clone();
        if sold_out || self.machine(&name).is_some() {
            lock(&self.books).created.insert(name, created);
        }
        if sold_out { Ok(()) } else { outcome.map(drop) }
    }
}

async fn edge(State(salad): State<Salad>, mut request: Request, next: Next) -> Response {
    let headers = request.headers().clone();
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    if text(header::HOST.as_str()).is_some_and(|host| host.ends_with(gateway::DOMAIN)) {
        return gateway::serve(&salad, request).await;
    }
    if text(header::USER_AGENT.as_str()).is_none() {
        return (StatusCode::FORBIDDEN, "error code: 1010").into_response();
    }
    let api = salad.vendor.api(text("salad-api-key").unwrap_or_default());
    request.extensions_mut().insert(api);
    next.run(request).await
}

async fn gpu_classes(State(salad): State<Salad>, Extension(api): Extension<Api>) -> Response {
    answer(api.offers().await, |offers| {
        let classes = offers.iter().filter(|offer| offer.accelerator.is_some()).map(|offer| {
            let (id, name) = (uuid(&offer.instance_type), &offer.instance_type);
            lock(&salad.books).classes.insert(id.clone(), name.clone());
            // The vendor's model has one price for a type.
            let price = offer.price.unwrap_or_default().as_dollars().to_string();
            let prices = ["high", "medium", "low", "batch"]
                .map(|priority| json!({"priority": priority, "price": price}));
            json!({"id": id, "name": name, "prices": prices, "gpu_count": offer.gpus})
        });
        Json(json!({"items": Vec::from_iter(classes)})).into_response()
    })
}

async fn list(State(salad): State<Salad>, Extension(api): Extension<Api>) -> Response {
    answer(api.list().await, |machines| {
        let mut by_name = BTreeMap::from_iter(salad.idle_groups().into_iter().map(|it| (it, None)));
        by_name.extend(machines.into_iter().map(|machine| (machine.name.clone(), Some(machine))));
        let groups = by_name.into_iter().filter_map(|(name, it)| salad.group(&api, &name, it));
        Json(json!({"items": Vec::from_iter(groups.map(|group| group.json()))})).into_response()
    })
}

async fn read(
    State(salad): State<Salad>,
    Extension(api): Extension<Api>,
    Path(name): Path<String>,
) -> Response {
    let found = |group: Group| Json(group.json()).into_response();
    answer(salad.read(&api, &name).await, |group| group.map_or_else(missing, found))
}

async fn instances(
    State(salad): State<Salad>,
    Extension(api): Extension<Api>,
    Path(name): Path<String>,
) -> Response {
    let found = |group: Group| Json(group.instances()).into_response();
    answer(salad.read(&api, &name).await, |group| group.map_or_else(missing, found))
}

async fn create(
    State(salad): State<Salad>,
    Extension(api): Extension<Api>,
    body: Bytes,
) -> Response {
    let account = match api.account() {
        Ok(account) => account,
        Err(rejection) => return answers::rejected(rejection),
    };
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let order = match creation::order(&body, &lock(&salad.books).classes) {
        Ok(order) => order,
        Err(problem) => return invalid(&format!("{problem:#}")),
    };
    let name = order.name.clone();
    let was_planted = salad.vendor.history().iter().any(|machine| machine.name == name);
    if was_planted || lock(&salad.books).created.contains_key(&name) {
        return problem(400, "name_conflict", "The name is in use.");
    }
    let created = Created { api, account, order, body, at: salad.vendor.now(), idle: None };
    let pending = Created { idle: Some("pending"), ..created.clone() };
    let outcome = if std::mem::take(&mut lock(&salad.books).drops_autostart) {
        let stopped = Created { idle: Some("stopped"), ..created };
        lock(&salad.books).created.insert(name.clone(), stopped);
        Ok(())
    } else {
        salad.deploy(created).await
    };
    let group = Group { name, created: Some(pending), machine: None, is_moving: false };
    answer(outcome, |()| (StatusCode::CREATED, Json(group.json())).into_response())
}

async fn start(
    State(salad): State<Salad>,
    Extension(api): Extension<Api>,
    Path(name): Path<String>,
) -> Response {
    match salad.read(&api, &name).await {
        Ok(Some(Group { created: Some(created), .. })) if created.idle == Some("stopped") => {
            answer(salad.deploy(created).await, |()| StatusCode::ACCEPTED.into_response())
        }
        Ok(Some(_)) => problem(400, "cannot_start_container_group_with_current_status", "No."),
        other => answer(other, |_| missing()),
    }
}

async fn delete(
    State(salad): State<Salad>,
    Extension(api): Extension<Api>,
    Path(name): Path<String>,
) -> Response {
    let id = salad.machine(&name).map(|machine| machine.id).unwrap_or_default();
    answer(api.release(&id).await, |known| {
        if known.is_none() && salad.group(&api, &name, None).is_none() {
            return missing();
        }
        lock(&salad.books).created.entry(name).and_modify(|created| created.idle = None);
        StatusCode::ACCEPTED.into_response()
    })
}

async fn log_entries(
    State(salad): State<Salad>,
    Extension(api): Extension<Api>,
    Json(query): Json<Value>,
) -> Response {
    let name = query["query"].as_str().and_then(|query| {
        let rest = query.strip_prefix("resource.labels.container_group_name = \"")?;
        rest.strip_suffix("\" and resource.type = \"container\"")
    });
    let is_coarse = |time: &Value| time.as_str().is_some_and(|time| time.len() <= 24);
    let times_are_coarse = is_coarse(&query["start_time"]) && is_coarse(&query["end_time"]);
    let Some(name) = name.filter(|_| times_are_coarse) else {
        return invalid("The query or a time is not understood.");
    };
    answer(salad.read(&api, name).await, |group| {
        let log = group.and_then(|group| group.machine).map(|it| it.log).unwrap_or_default();
        let mut lines: Vec<_> = log.lines().collect();
        if query["sort_order"] != "asc" {
            lines.reverse();
        }
        lines.truncate(query["page_size"].as_u64().unwrap_or(100) as usize);
        Json(answers::log_page(name, &lines, salad.vendor.now())).into_response()
    })
}
