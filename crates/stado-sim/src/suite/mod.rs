//! The behaviour that every adapter must show. The [crate's first example](crate) runs it.
//!
//! A later release may add a case, for something that [`GpuCloud`](stado_core::GpuCloud) already
//! demands.

/// Fails the case with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+).into());
        }
    };
}

mod fixture;
mod launching;
mod reading;
mod releasing;
mod restarting;

use std::fmt;

use stado_core::Descriptor;
use stado_core::descriptor::Boots;
use stado_core::registry::Provider;

use self::fixture::Fixture;
use crate::Vendor;

/// Runs the cases that `descriptor`'s abilities call for.
///
/// Each case gets a new [`Vendor`] that sells the declared offers under a virtual clock.
/// `connect` returns the adapter under test, connected to that vendor with the given key and
/// with no pacing. It may first set the vendor up to resemble the real one, with
/// [separate disks](Vendor::set_separate_disks) for instance.
pub async fn run(
    descriptor: &'static Descriptor,
    mut connect: impl FnMut(&Vendor, &str) -> Provider,
) -> Result<(), Failures> {
    let mut failures = Vec::new();
    macro_rules! cases {
        ($module:ident: $($case:ident),+ $(,)?) => {{$(
            if let Err(problem) = $module::$case(&Fixture::new(descriptor, &mut connect)).await {
                failures.push((stringify!($case), problem.to_string()));
            }
        )+}};
    }
    cases!(reading:
        a_missing_machine_reads_as_none,
        another_accounts_machine_is_not_seen,
        a_long_list_is_whole,
        an_unknown_word_hides_no_other_machine,
        an_unreadable_list_is_an_error_and_never_empty,
        a_failed_read_is_not_a_missing_machine,
        a_bad_key_is_refused_and_not_repeated,
        a_key_echoed_by_a_server_error_is_redacted,
    );
    if !descriptor.unique_names {
        cases!(reading: a_nameless_machine_is_listed);
    }
    cases!(releasing:
        a_release_is_pending_until_the_machine_has_ended,
        a_release_can_be_repeated,
        a_release_ends_although_the_ended_machine_is_still_shown,
        a_release_whose_answer_is_lost_is_finished_later,
        a_failed_release_is_not_gone,
        a_failed_read_does_not_hold_up_a_deletion,
        a_machine_in_an_unknown_state_can_be_released,
    );
    if descriptor.boots == Boots::Never {
        cases!(launching: a_launch_is_refused_before_any_call);
    } else {
        cases!(launching:
            a_machine_is_launched_read_found_and_released,
            the_script_arrives_intact,
            a_stock_out_is_no_capacity,
            a_refusal_keeps_its_kind_and_rents_nothing,
            a_launch_without_an_answer_rents_one_machine_that_is_found,
            a_cluster_is_refused_before_any_call,
        );
        if descriptor.boots == Boots::Container {
            cases!(launching:
                the_image_and_its_login_arrive,
                a_registry_password_echoed_in_an_error_is_redacted,
            );
        } else {
            cases!(launching: an_image_is_refused_before_any_call);
        }
        if !descriptor.unique_names {
            cases!(launching: twins_are_both_found);
        }
        if descriptor.restarts {
            cases!(restarting:
                a_halted_machine_is_started_again,
                a_start_without_stock_leaves_the_machine_stopped,
                a_halted_machine_can_be_released,
                a_machine_is_halted_on_request,
            );
        }
        if descriptor.spot {
            cases!(launching: a_spot_launch_is_preemptible);
        } else {
            cases!(launching: a_spot_launch_is_refused_before_any_call);
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(Failures(failures)) }
}

/// The cases that an adapter failed, and how.
pub struct Failures(Vec<(&'static str, String)>);

impl Failures {
    /// The names of the failed cases.
    pub fn cases(&self) -> Vec<&'static str> {
        self.0.iter().map(|(case, _)| *case).collect()
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the adapter fails the behaviour suite")?;
        self.0.iter().try_for_each(|(case, problem)| write!(f, "\n  {case}: {problem}"))
    }
}

impl fmt::Debug for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failures {}
