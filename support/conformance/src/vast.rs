//! Vast.ai as a host sees it: an account with one machine, which renters can take.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::extract::{Path, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{delete, get, put};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::server::{bearer, reply};
use crate::{Exchange, Server, lock};

pub const MACHINE_ID: u64 = 4242;
/// A key that was made without the second factor. It can search, and nothing else.
pub const ONE_FACTOR_KEY: &str = "one-factor-key";
/// A session key of Vast.ai's CLI that is over a day old.
pub const EXPIRED_SESSION_KEY: &str = "old-session-key";

#[derive(Default)]
struct Books {
    key: String,
    listing: Option<Value>,
    rentals: u32,
    rents_on_unlist: bool,
    is_failing: bool,
}

type Shared = Arc<Mutex<Books>>;

pub struct Host {
    books: Shared,
    server: Server,
}

impl Host {
    pub const MACHINE_ID: u64 = MACHINE_ID;

    /// Serves the account of `key`, with its machine unlisted and free.
    pub fn start(key: &str) -> Result<Self> {
        let books = Arc::new(Mutex::new(Books { key: key.to_owned(), ..Books::default() }));
        let routes = Router::new()
            .route("/api/v0/machines", get(machines))
            .route("/api/v0/machines/create_asks/", put(list))
            .route("/api/v0/machines/{id}/asks/", delete(unlist))
            .route("/api/v0/users/me/machine-earnings", get(earnings))
            .layer(middleware::from_fn_with_state(books.clone(), admit))
            .layer(middleware::from_fn(second_factor))
            .with_state(books.clone());
        Ok(Self { books, server: Server::start(routes)? })
    }

    /// The value for `vast.endpoint`.
    pub fn endpoint(&self) -> String {
        self.server.endpoint()
    }

    /// The terms last sent, while the machine is listed.
    pub fn listing(&self) -> Option<Value> {
        lock(&self.books).listing.clone()
    }

    pub fn set_rentals(&self, running: u32) {
        lock(&self.books).rentals = running;
    }

    /// A renter takes the machine just before the next unlisting of its offer.
    pub fn rent_on_unlist(&self) {
        lock(&self.books).rents_on_unlist = true;
    }

    /// While it is failing, every call gets a 503.
    pub fn set_failing(&self, is_failing: bool) {
        lock(&self.books).is_failing = is_failing;
    }

    /// Every request answered so far.
    pub fn calls(&self) -> Vec<Exchange> {
        self.server.exchanges()
    }
}

fn refusal(status: u16, code: &str, words: &str) -> Response {
    reply(status, json!({"success": false, "error": code, "msg": words}))
}

/// Two-factor login, for hosts and renters alike.
pub(crate) async fn second_factor(request: Request, next: Next) -> Response {
    match bearer(request.headers()) {
        ONE_FACTOR_KEY if !request.uri().path().contains("/bundles") => {
            refusal(401, "auth_error", "This needs a login with Two Factor Authentication.")
        }
        EXPIRED_SESSION_KEY => refusal(404, "not_found", "Session expired. Please log in again."),
        _ => next.run(request).await,
    }
}

async fn admit(State(books): State<Shared>, request: Request, next: Next) -> Response {
    let key = bearer(request.headers()).to_owned();
    if lock(&books).is_failing {
        refusal(503, "unavailable", "Try again later")
    } else if lock(&books).key != key {
        refusal(401, "auth_error", &format!("Invalid user key {key}"))
    } else {
        next.run(request).await
    }
}

async fn machines(State(books): State<Shared>) -> Response {
    let books = lock(&books);
    let term = |name: &str| books.listing.as_ref().map(|terms| terms[name].clone());
    let machine = json!({
        "id": MACHINE_ID,
        "machine_id": MACHINE_ID,
        "hostname": "attic",
        "num_gpus": 1,
        "gpu_name": "RTX 4090",
        "verification": "verified",
        "listed": books.listing.is_some(),
        "listed_gpu_cost": term("price_gpu"),
        "end_date": term("end_date"),
        "timeout": 0,
        "current_rentals_running": books.rentals,
        "current_rentals_running_on_demand": books.rentals,
        "current_rentals_resident": books.rentals,
    });
    reply(200, json!({"machines": [machine]}))
}

async fn list(State(books): State<Shared>, Json(terms): Json<Value>) -> Response {
    if !terms["machine"].is_u64() || (terms["end_date"].is_number() && !terms["duration"].is_null())
    {
        return refusal(400, "invalid_args", "Invalid machine id or parameters");
    }
    if terms["machine"] != MACHINE_ID {
        return refusal(403, "not_authorized", "Only machine owner can create ask contracts");
    }
    let mut books = lock(&books);
    books.listing = Some(terms);
    reply(200, json!({"success": true, "extended": books.rentals}))
}

async fn unlist(State(books): State<Shared>, Path(id): Path<u64>) -> Response {
    let mut books = lock(&books);
    if id != MACHINE_ID {
        return refusal(404, "not_found", "No such machine");
    }
    if books.listing.take().is_some() && std::mem::take(&mut books.rents_on_unlist) {
        books.rentals += 1;
    }
    reply(200, json!({"success": true, "machine_id": id, "user_id": 9}))
}

async fn earnings() -> Response {
    let statement = json!({
        "summary": {"total_gpu": 12.5, "total_stor": 0.75, "total_bwu": 0.125, "total_bwd": 0.125},
        "username": "Private",
        "email": "Private@example.com",
        "fullname": "Ann Private",
        "address1": "1 Private Road",
        "taxinfo": "Private 123",
        "current": {"balance": 31.25, "service_fee": 0, "total": 31.25, "credit": 0},
        "per_machine": [{
            "machine_id": MACHINE_ID,
            "gpu_earn": 12.5,
            "sto_earn": 0.75,
            "bwu_earn": 0.125,
            "bwd_earn": 0.125,
        }],
        "per_day": [],
    });
    reply(200, statement)
}
