//! Progress bars on standard error, if that is a terminal.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use stado_model::{Counts, Transfer};

const JOBS: &str = "[{bar:24}] {pos}/{len} {elapsed_precise} {wide_msg}";
const STEP: &str = "{spinner} {elapsed} {wide_msg}";
const BYTES: &str = "{prefix} [{bar:24}] {bytes}/{total_bytes} {bytes_per_sec} {wide_msg}";

/// Dropping it clears the bar.
pub struct Progress {
    /// The current bar and its template.
    bar: Option<(&'static str, ProgressBar)>,
    started: Instant,
}

impl Progress {
    pub fn new() -> Self {
        Self { bar: None, started: Instant::now() }
    }

    pub fn show(&mut self, counts: Counts) {
        if counts.total() < 2 {
            return;
        }
        let done = counts.total() - counts.unfinished();
        let elapsed = self.started.elapsed();
        let bar =
            self.bar_for(JOBS, counts.total(), |bar| bar.with_position(done).with_elapsed(elapsed));
        bar.set_message(counts.to_string());
        advance(bar, done, counts.total());
    }

    /// Shows a spinner for a single job that has printed nothing yet.
    pub fn spin(&mut self, message: String) {
        let start = |spinner: ProgressBar| {
            spinner.enable_steady_tick(Duration::from_millis(200));
            spinner
        };
        self.bar_for(STEP, 0, start).set_message(message);
    }

    pub fn transfer(&mut self, what: &'static str, Transfer { done_bytes, total_bytes }: Transfer) {
        let bar = self.bar_for(BYTES, total_bytes, |bar| {
            let bar = bar.with_prefix(what).with_position(done_bytes);
            // Bytes that were sent before the bar appeared must not count towards its rate.
            bar.reset_eta();
            bar
        });
        advance(bar, done_bytes, total_bytes);
    }

    /// Removes the bar, so that other output can be printed.
    pub fn clear(&mut self) {
        self.bar = None;
    }

    fn bar_for(
        &mut self,
        template: &'static str,
        length: u64,
        start: impl FnOnce(ProgressBar) -> ProgressBar,
    ) -> &ProgressBar {
        self.bar.take_if(|(drawn, _)| *drawn != template);
        &self.bar.get_or_insert_with(|| (template, start(new_bar(template, length)))).1
    }
}

/// A bar for a transfer by this process, hidden if the transfer is small. Dropping it clears it.
pub fn byte_bar(what: String, total: u64) -> ProgressBar {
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
    // The next call may be seconds away, so the rate limit must not skip this redraw.
    bar.force_draw();
}
