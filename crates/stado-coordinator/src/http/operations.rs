//! The job API, in one table that both the router and the OpenAPI description are made from.

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use stado_model::Role::{self, Admin, Read, Submit};
use stado_model::{Bundle, MarketOrder, Preview, Update};
use stado_protocol::{
    CostQuery, CostReport, FleetRequest, Page, QueueRequest, ReleaseRequest, Releasing,
    RerunRequest, ResultNotes, SpendReport, Status, SubmitRequest, Submitted, TokenBudget,
    TokenList, TokenMade, TokenRequest,
};

use super::{Acting, bundles, cost, metrics, reads, rerun, submit, tokens, writes};
use crate::hub::Records;

pub(super) struct Operation<S> {
    pub about: About,
    pub handler: MethodRouter<S>,
}

pub(super) struct About {
    pub method: Method,
    pub path: &'static str,
    /// The least that a token must have.
    pub role: Role,
    pub summary: &'static str,
    pub queries: Vec<SchemaOf>,
    pub body: Option<Content>,
    pub answer: Content,
}

pub(super) type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

pub(super) enum Content {
    Json(SchemaOf),
    /// Of this media type.
    Other(&'static str),
}

const BYTES: Content = Content::Other("application/octet-stream");

/// Those that the store alone can answer.
#[rustfmt::skip]
pub(super) fn reads() -> Vec<Operation<Records>> {
    vec![
        at(Method::GET, "/v1/status", Read, reads::summary, "All jobs, with the latest batches")
            .query::<Page>().query::<reads::Detail>().answers(json::<Status>()),
        at(Method::GET, "/v1/status/{target}", Read, reads::status, "A batch (b7) or a job (b7.0)")
            .query::<Page>().query::<reads::Detail>().answers(json::<Status>()),
        at(Method::GET, "/v1/status/{target}/notable", Read, reads::notable,
            "Its batch, with up to 20 jobs that return large results or cannot save a checkpoint")
            .answers(json::<Status>()),
        at(Method::GET, "/v1/status/{target}/result-notes", Read, reads::result_notes,
            "What its jobs left behind, and their warnings")
            .query::<reads::Limit>().answers(json::<ResultNotes>()),
        at(Method::GET, "/v1/cost", Read, cost::report, "The ledger")
            .query::<CostQuery>().answers(json::<CostReport>()),
        at(Method::GET, "/v1/spend", Read, cost::spend, "Spend against the shared budgets")
            .answers(json::<SpendReport>()),
        at(Method::GET, "/v1/attempts/{attempt}/log", Read, reads::log,
            "Up to 4 MiB of the log of an attempt (b7.0.1); empty at its present end")
            .query::<reads::From>().answers(BYTES),
        at(Method::GET, "/v1/attempts/{attempt}/log-size", Read, reads::log_size,
            "How many bytes of its log have arrived")
            .answers(json::<u64>()),
        at(Method::GET, "/v1/attempts/{attempt}/outputs", Read, reads::outputs,
            "Up to 4 MiB of the .tar.zst of its outputs; empty at the end")
            .query::<reads::From>().answers(BYTES),
        at(Method::GET, "/v1/jobs/{job}/checkpoints/{sha256}", Read, reads::checkpoint,
            "Up to 4 MiB of the .tar.zst of the checkpoint that a job's status names; 404 once a \
             newer one has replaced it")
            .query::<reads::From>().answers(BYTES),
        at(Method::GET, "/v1/certificate", Read, tokens::certificate,
            "The coordinators' certificate, in PEM")
            .answers(json::<String>()),
        at(Method::GET, "/v1/tokens", Admin, tokens::list, "Who has or had a token")
            .answers(json::<TokenList>()),
    ]
}

/// Those that need the coordinator that acts.
#[rustfmt::skip]
pub(super) fn writes() -> Vec<Operation<Acting>> {
    vec![
        at(Method::GET, "/v1/revision", Read, writes::next_revision,
            "A number that changes with jobs, machines and logs, once it differs from `seen` or \
             5 seconds have passed")
            .query::<writes::Seen>().answers(json::<u64>()),
        at(Method::GET, "/metrics", Read, metrics::scrape, "Figures for Prometheus")
            .answers(Content::Other(metrics::MEDIA_TYPE)),
        at(Method::POST, "/v1/batches", Submit, submit::submit, "Queue a job or a sweep")
            .takes(json::<SubmitRequest>()).answers(json::<Submitted>()),
        at(Method::POST, "/v1/batches/check", Submit, submit::check,
            "Say whether a submit would be refused")
            .takes(json::<SubmitRequest>()),
        at(Method::POST, "/v1/batches/preview", Submit, submit::preview,
            "Say what a submit would rent")
            .takes(json::<SubmitRequest>()).answers(json::<Preview>()),
        at(Method::POST, "/v1/batches/rerun", Submit, rerun::rerun,
            "Run jobs again, as a new batch; another's only as an admin")
            .takes(json::<RerunRequest>()).answers(json::<Submitted>()),
        at(Method::PATCH, "/v1/batches/{batch}", Submit, writes::update,
            "Change the limits of a batch; another's only as an admin")
            .takes(json::<Update>()),
        at(Method::POST, "/v1/cancel/{target}", Submit, writes::cancel,
            "Cancel a batch or a job; another's only as an admin"),
        at(Method::POST, "/v1/bundles/progress", Submit, bundles::progress,
            "For each part of a working folder or input, null if it is stored, or else where to \
             go on from")
            .takes(json::<Vec<Bundle>>()).answers(json::<Vec<Option<u64>>>()),
        at(Method::PUT, "/v1/bundles/{sha256}", Submit, bundles::put,
            "Store a part of up to 4 TiB; false if it has another hash")
            .query::<bundles::Extent>().takes(BYTES).answers(json::<bool>()),
        at(Method::PUT, "/v1/tables/{sha256}", Submit, submit::put_table,
            "Store the commands of a batch file, up to 4 GiB")
            .takes(BYTES),
        at(Method::POST, "/v1/machines/release", Submit, writes::release,
            "Release the machines that a batch of one's own has left; any other only as an admin")
            .takes(json::<ReleaseRequest>()).answers(json::<Releasing>()),
        at(Method::POST, "/v1/machines/{machine}/use", Admin, writes::note_use,
            "Keep the machine with this number from counting as idle for ten seconds"),
        at(Method::POST, "/v1/hosts/{host}", Admin, writes::change_fleet,
            "Register, drain or remove a host")
            .takes(json::<FleetRequest>()),
        at(Method::PUT, "/v1/queue", Admin, writes::set_queue, "Pause, resume or drain the queue")
            .takes(json::<QueueRequest>()),
        at(Method::POST, "/v1/markets/{provider}", Admin, writes::order_market,
            "List or unlist a host at a marketplace")
            .takes(json::<MarketOrder>()),
        at(Method::PUT, "/v1/tokens/{name}", Admin, tokens::create, "Give a name a token")
            .takes(json::<TokenRequest>()).answers(json::<TokenMade>()),
        at(Method::PUT, "/v1/tokens/{name}/budget", Admin, tokens::set_budget,
            "Set its daily budget, or with null lift it")
            .takes(json::<TokenBudget>()),
        at(Method::DELETE, "/v1/tokens/{name}", Admin, tokens::revoke, "Revoke its token"),
    ]
}

fn at<S: Clone + Send + Sync + 'static, T: 'static>(
    method: Method,
    path: &'static str,
    role: Role,
    handler: impl Handler<T, S>,
    summary: &'static str,
) -> Operation<S> {
    let filter = MethodFilter::try_from(method.clone()).unwrap_or(MethodFilter::GET);
    let about = About {
        method,
        path,
        role,
        summary,
        queries: Vec::new(),
        body: None,
        answer: json::<()>(),
    };
    Operation { about, handler: on(filter, handler) }
}

fn json<T: JsonSchema>() -> Content {
    Content::Json(SchemaGenerator::subschema_for::<T>)
}

impl<S> Operation<S> {
    fn query<T: JsonSchema>(mut self) -> Self {
        self.about.queries.push(T::json_schema);
        self
    }

    fn takes(mut self, body: Content) -> Self {
        self.about.body = Some(body);
        self
    }

    fn answers(mut self, answer: Content) -> Self {
        self.about.answer = answer;
        self
    }
}
