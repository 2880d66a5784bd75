//! From a submit to the vendor's API. [`dstack`](crate::dstack) has the same rows.

use std::time::Duration;

use anyhow::Result;

use crate::Bench;
use crate::home::Home;
use crate::lambda::Lambda;
use crate::measure::{median, show, time};

/// For a server that has just started to come to rest.
pub const SETTLING: Duration = Duration::from_secs(5);
const SUBMIT: &str = "submit --vram 24 -- python3 train.py";

pub fn run(bench: &Bench) -> Result<()> {
    let fresh = || -> Result<_> {
        let lambda = Lambda::start()?;
        Ok((Home::renting(bench, &lambda, 500)?, lambda))
    };
    median("`submit` to launch, from a cold start", 11, || {
        let (home, lambda) = fresh()?;
        lambda.time_launches(1, || home.run(SUBMIT))
    })?;

    let (home, lambda) = fresh()?;
    let coordinator = home.start_coordinator()?;
    std::thread::sleep(SETTLING);
    show("Coordinator's memory, idle", home.coordinator()?.memory()?);
    median("`submit` to launch", 11, || lambda.time_launches(1, || home.run(SUBMIT)))?;
    median("`status`", 51, || time(|| home.run("status")))?;
    drop((home, coordinator));

    let hundred = |submit: &dyn Fn(&Home) -> Result<String>| {
        let (home, lambda) = fresh()?;
        let _coordinator = home.start_coordinator()?;
        lambda.time_launches(100, || submit(&home))
    };
    let array = |home: &Home| home.run("submit --vram 24 --array 1-100 -- python3 train.py");
    median("100 jobs to 100 launches, as one array", 5, || hundred(&array))?;
    let one_by_one = |home: &Home| (0..100).map(|_| home.run(SUBMIT)).collect();
    median("100 jobs to 100 launches, as 100 commands", 5, || hundred(&one_by_one))?;

    let (home, lambda) = fresh()?;
    lambda.time_launches(100, || array(&home))?;
    show("Calls a minute while 100 machines boot", lambda.calls_in_the_next_minute());
    Ok(())
}
