//! Bars on standard error, where that is a terminal: for a sweep, a step or a transfer.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use stado_model::{Counts, Transfer};

const JOBS: &str = "[{bar:24}] {pos}/{len} {elapsed_precise} {wide_msg}";
const STEP: &str = "{spinner} {elapsed} {wide_msg}";
const BYTES: &str = "{prefix} [{bar:24}] {bytes}/{total_bytes} {bytes_per_sec} {wide_msg}";

/// Dropping it clears the bar.
pub struct Progress {
    /// With its template.
    bar: Option<(&'static str, ProgressBar)>,
    began: Instant,
}

impl Progress {
    pub fn new() -> Self {
        Self { bar: None, began: Instant::now() }
    }

    pub fn show(&mut self, counts: Counts) {
        if counts.total() < 2 {
            return;
        }
        let (done, elapsed) = (counts.total() - counts.unfinished(), self.began.elapsed());
        let bar = self
            .drawn_as(JOBS, counts.total(), |bar| bar.with_position(done).with_elapsed(elapsed));
        bar.set_message(counts.to_string());
        advance(bar, done, counts.total());
    }

    /// For a single job that has yet to print: how long its present step has taken, and `message`.
    pub fn spin(&mut self, message: String) {
        let start = |spinner: ProgressBar| {
            spinner.enable_steady_tick(Duration::from_millis(200));
            spinner
        };
        self.drawn_as(STEP, 0, start).set_message(message);
    }

    pub fn transfer(&mut self, what: &'static str, Transfer { done_bytes, total_bytes }: Transfer) {
        let bar = self.drawn_as(BYTES, total_bytes, |bar| {
            let bar = bar.with_prefix(what).with_position(done_bytes);
            // What came before the bar must not count toward its rate.
            bar.reset_eta();
            bar
        });
        advance(bar, done_bytes, total_bytes);
    }

    /// Makes way for other output, until the next bar.
    pub fn clear(&mut self) {
        self.bar = None;
    }

    fn drawn_as(
        &mut self,
        template: &'static str,
        length: u64,
        start: impl FnOnce(ProgressBar) -> ProgressBar,
    ) -> &ProgressBar {
        self.bar.take_if(|(drawn, _)| *drawn != template);
        &self.bar.get_or_insert_with(|| (template, start(new_bar(template, length)))).1
    }
}

/// For a transfer that this process makes. Dropping it clears it.
pub fn of_bytes(what: String, total: u64) -> ProgressBar {
    if total < Transfer::MIN_PROGRESS_BYTES {
        return ProgressBar::hidden();
    }
    new_bar(BYTES, total).with_prefix(what)
}

fn new_bar(template: &str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template);
    ProgressBar::with_draw_target(Some(length), ProgressDrawTarget::stderr())
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear)
}

fn advance(bar: &ProgressBar, done: u64, total: u64) {
    bar.set_length(total);
    bar.set_position(done);
    // The next call may be seconds away, so this one must not be skipped as too soon.
    bar.force_draw();
}
