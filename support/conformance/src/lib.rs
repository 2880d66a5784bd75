//! Each vendor's HTTP dialect over the simulated vendor, and machines that really boot.
//!
//! A dialect has its vendor's authentication, limits and traps. It shares no wire type with the
//! adapter, so it cannot inherit the adapter's mistakes.

pub mod arkane;
pub mod aws;
pub mod azure;
pub mod r#box;
pub mod cloud_init;
pub mod crusoe;
pub mod cudo;
pub mod gcp;
pub mod hyperstack;
pub mod isolation;
pub mod lambda;
pub mod latitude;
pub mod nebius;
pub mod oblivus;
pub mod oracle;
pub mod runpod;
pub mod salad;
pub mod scaleway;
pub mod skarbiec;
pub mod vast;
pub mod vast_rental;
pub mod voltage_park;
pub mod vultr;

mod dialect;
mod own_keys;
mod packed;
mod server;
mod ssh_keys;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

pub use dialect::Dialect;
pub use own_keys::own_key;
pub use server::{Damage, Exchange, Server};

/// Calls the macro `$each` with the name of every dialect's module.
#[macro_export]
macro_rules! for_each_dialect {
    ($each:ident) => {
        $each!(arkane);
        $each!(aws);
        $each!(azure);
        $each!(r#box);
        $each!(crusoe);
        $each!(cudo);
        $each!(gcp);
        $each!(hyperstack);
        $each!(lambda);
        $each!(latitude);
        $each!(nebius);
        $each!(oblivus);
        $each!(oracle);
        $each!(runpod);
        $each!(salad);
        $each!(scaleway);
        $each!(vast_rental);
        $each!(voltage_park);
        $each!(vultr);
    };
}

pub fn dialects() -> Vec<&'static Dialect> {
    let mut all = Vec::new();
    macro_rules! add {
        ($module:ident) => {
            all.push(&$module::DIALECT)
        };
    }
    for_each_dialect!(add);
    all
}

/// Asks `probe` until it gives a value, for two minutes at most. `what` completes "waiting for".
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_mins(2);
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
