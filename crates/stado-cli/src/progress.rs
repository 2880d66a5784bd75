//! How far a sweep has come, as a bar on standard error where that is a terminal.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use stado_model::Counts;

const TEMPLATE: &str = "[{bar:24}] {pos}/{len} {elapsed_precise} {wide_msg}";

/// Dropping it clears the bar.
pub struct Progress {
    bar: Option<ProgressBar>,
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
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(TEMPLATE);
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::with_draw_target(Some(counts.total()), ProgressDrawTarget::stderr())
                .with_style(style.progress_chars("=> "))
                .with_position(counts.total() - counts.unfinished())
                .with_elapsed(self.began.elapsed())
                .with_finish(ProgressFinish::AndClear)
        });
        bar.set_message(counts.to_string());
        bar.set_position(counts.total() - counts.unfinished());
        // The next call may be seconds away, so this one must not be skipped as too soon.
        bar.force_draw();
    }

    /// For a single job that has yet to print: how long its present step has taken, and `message`.
    pub fn spin(&mut self, message: String) {
        let spinner = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
            let spinner = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr())
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
                .with_finish(ProgressFinish::AndClear);
            spinner.enable_steady_tick(Duration::from_millis(200));
            spinner
        });
        spinner.set_message(message);
    }

    /// Makes way for other output, until the next [`show`](Self::show).
    pub fn clear(&mut self) {
        self.bar = None;
    }
}
