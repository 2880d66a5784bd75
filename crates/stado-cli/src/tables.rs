//! The spend and quota tables, which `overview` shares with `cost` and `quota`.

use stado_protocol::{QuotaRow, Spend, Tally, VendorLimit};

use crate::output::{self, dollars, or_dash, or_unknown};

pub const UNPRICED_NOTE: &str = "+ leaves out machines whose price was not known";

/// An amount, marked if it leaves something out. See [`UNPRICED_NOTE`].
pub fn amount(usd: f64, is_incomplete: bool) -> String {
    dollars(usd) + if is_incomplete { "+" } else { "" }
}

/// The spend and the shared budget of each period that `is_shown` accepts.
pub fn spend(spend: &Spend, is_shown: fn(&Tally) -> bool) -> Option<String> {
    let periods = [
        ("an hour, for the rented machines", "hourly", &spend.hourly),
        ("in the last 24 hours", "daily", &spend.daily),
        ("this month, in UTC", "monthly", &spend.monthly),
    ];
    let shown = Vec::from_iter(periods.into_iter().filter(|(.., tally)| is_shown(tally)));
    let rows = shown.iter().map(|(period, setting, tally)| {
        let budget = tally.budget_usd.map(|usd| format!("{} (budget.{setting})", dollars(usd)));
        [amount(tally.usd, tally.incomplete), (*period).to_owned(), or_dash(budget)]
    });
    let mut lines = vec![output::table(["SPEND", "", "BUDGET"], rows)];
    lines.extend(shown.iter().any(|(.., tally)| tally.incomplete).then(|| UNPRICED_NOTE.into()));
    (!shown.is_empty()).then(|| lines.join("\n"))
}

pub fn quota(quotas: &[&QuotaRow]) -> String {
    if quotas.is_empty() {
        return "No quota is declared. Declare some with `stado quota set PROVIDER ACCEL --total N`.".into();
    }
    let limit = |limit: &VendorLimit| {
        format!("{} {}", or_unknown(limit.machines), if limit.spot { "spot" } else { "on demand" })
    };
    let rows = quotas.iter().map(|row| {
        [
            row.provider.clone(),
            row.accel.clone(),
            or_unknown(row.total),
            row.reserved.to_string(),
            row.used.to_string(),
            or_unknown(row.available),
            row.vendor_limits.iter().map(limit).collect::<Vec<_>>().join(", "),
        ]
    });
    let header = ["PROVIDER", "ACCEL", "TOTAL", "RESERVED", "USED", "AVAILABLE", "VENDOR'S LIMIT"];
    output::table_with_optional(header, &["VENDOR'S LIMIT"], rows)
}
