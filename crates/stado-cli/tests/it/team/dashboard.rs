//! The dashboard. `STADO_TEST_SCREENSHOTS` names a folder for pictures of it.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use stado_core::{Metering, Money};
use stado_model::{MachineId, MachineRecord, Meter, Phase};
use stado_store::{Changes, Store};

use super::browser::Browser;
use super::{call, remote_user, start_coordinator, token};
use crate::rented::fixture::{Fixture, unblock_job};
use crate::support::{Running, Stado, assert_contains, block_on, wait_until};

const HTML: &str = "<img src=x onerror=\"window.ran=1\"><script>window.ran=1</script><b>bold</b>";

fn serve(stado: &Stado) -> (Running, String) {
    let dashboard = stado.spawn(&["dashboard"]);
    wait_until("it prints its address", || dashboard.stdout().ends_with('\n'));
    let url = dashboard.stdout().trim().to_owned();
    (dashboard, url)
}

#[test]
fn the_dashboard_needs_its_token_is_read_only_and_starts_no_coordinator() {
    let stado = Stado::new();
    let (_dashboard, url) = serve(&stado);
    let (origin, token) = url.split_once("/#token=").unwrap();
    let ask = |method, path, token| call(method, &format!("{origin}{path}"), token, None).unwrap();
    for path in ["/v1/status", "/v1/status/b1", "/v1/spend", "/v1/attempts/b1.0.1/log", "/healthz"]
    {
        assert_eq!(
            [None, Some("wrong")].map(|it| ask("GET", path, it).status),
            [401, 401],
            "{path}"
        );
    }
    assert_eq!(ask("GET", "/v1/status", Some(token)).json()["counts"]["queued"], 0);
    assert_eq!(ask("GET", "/healthz", Some(token)).json()["role"], "none");
    for (method, path) in [("POST", "/v1/cancel/b1"), ("GET", "/v1/tokens"), ("POST", "/v1/status")]
    {
        assert!([404, 405].contains(&ask(method, path, Some(token)).status), "{path}");
    }
    let policy = ask("GET", "/", None).headers["content-security-policy"].clone();
    assert_contains(policy.to_str().unwrap(), "default-src 'none'");
    assert!(!stado.home().exists());
}

/// Records past machines, each with its price in cents and how many minutes ago it was rented and
/// released.
fn add_past_machines(stado: &Stado, bills: &[(u64, u64, u64)]) {
    stado.run(&["coordinator", "--once"]).success();
    let ago = |minutes| Timestamp::now() - Duration::from_mins(minutes);
    let machine = |(id, &(cents, since, until)): (u32, _)| MachineRecord {
        phase: Phase::Released,
        price: Some(Money::cents(cents)),
        meter: Some(Meter::new(Metering::by(Duration::from_secs(1)), ago(since))),
        released_at: Some(ago(until)),
        ..MachineRecord::new(MachineId(id), format!("past-{id}"), "lambda", "", ago(since))
    };
    let changes =
        Changes { machines: (1..).zip(bills).map(machine).collect(), ..Changes::default() };
    block_on(async {
        let store = Store::open(&stado.home().join("stado.db")).await.unwrap();
        let lease = store.take_lease(&store.deployment().await.unwrap().unwrap()).await.unwrap();
        store.commit(&lease, &changes).await.unwrap();
        store.close().await;
    });
}

#[test]
#[ignore = "needs root, unshare, ip, curl, chromium and chromedriver"]
fn the_dashboard_shows_the_deployment_follows_a_log_and_escapes_markup() {
    let Some(fixture) = Fixture::booting() else { return };
    let bills = [
        (860, 9000, 8100),
        (1200, 4000, 3400),
        (249, 1380, 1080),
        (1200, 960, 780),
        (129, 700, 100),
        (498, 300, 30),
    ];
    add_past_machines(&fixture.stado, &bills);
    for (setting, value) in
        [("budget.hourly", "12"), ("budget.daily", "120"), ("budget.monthly", "1000")]
    {
        fixture.set(setting, value);
    }
    fixture.stado.json(&["quota", "set", "lambda", fixture.accelerator(), "--total", "3"]);
    let _coordinator = start_coordinator(&fixture.stado, fixture.address, "acting");
    let [vision, nlp] = ["vision", "nlp"]
        .map(|it| remote_user(&[fixture.address], &token(&fixture.stado, it, "submit")));
    let train = r#"[ "$STADO_INDEX" != 4 ] || exit 1; [ "$STADO_INDEX" -gt 13 ] || exit 0
        seq 30 | awk '{printf "epoch %2d  loss %.4f  accuracy %.3f\n", $1, 2.3 / $1, 1 - 0.8 / $1}'
        until [ -e /var/tmp/go ]; do sleep 0.1; done; printf '1%%\r\033[32mall done\033[0m\n'; sleep 600"#;
    std::fs::write(vision.working_folder().join("train.sh"), train).unwrap();
    vision.json(&[
        "submit",
        "--vram",
        "24",
        "--array",
        "1-24",
        "--budget",
        "40",
        "--",
        "sh train.sh",
    ]);
    wait_until("three more jobs end", || vision.json(&["status"])["counts"]["succeeded"] == 12);
    nlp.json(&["submit", "--gpu", "h100", "--", "python finetune.py --epochs 3"]);

    let ((_relay, url), browser) = (serve(&vision), Browser::new());
    let pictures = std::env::var_os("STADO_TEST_SCREENSHOTS").map(PathBuf::from);
    let look = |name: &str, width, height| {
        browser.resize(width, height);
        let fits = "document.documentElement.scrollWidth <= innerWidth && \
            chart.firstChild?.getAttribute('width') == chart.clientWidth";
        wait_until("the page fits", || browser.evaluate(fits) == true);
        pictures.iter().for_each(|folder| browser.screenshot(&folder.join(name)));
    };
    browser.open(&url);
    browser.wait_for("#log", "epoch 30");
    browser.wait_for("#machines", "3 machines");
    browser.wait_for("#batch-b1", "12 succeeded, 1 failed, 3 running, 8 queued");
    browser.wait_for("#batch-b2", "Waiting: ");
    browser.wait_for("#tiles", "of $120.00");
    let chart = browser.evaluate("chart.firstChild.ariaLabel");
    assert!(
        chart.as_str().unwrap().starts_with("$83.") && chart.to_string().contains("$120.00"),
        "{chart}"
    );
    assert_eq!(browser.evaluate("location.hash"), "");
    look("wide.png", 1280, 880);
    look("narrow.png", 380, 1640);
    (0..3).for_each(|n| unblock_job(&fixture.machine(n)));
    browser.wait_for("#log", "accuracy 0.973\nall done\n");

    vision.json(&["cancel", "b1"]);
    vision.json(&["submit", "--vram", "24", "--", &format!("echo '{HTML}'")]);
    browser.wait_for("#batch-b3", HTML);
    browser.click("#batch-b3");
    browser.wait_for("#log", HTML);
    browser.click("[data-period=month]");
    assert_contains(&browser.evaluate("chart.firstChild.ariaLabel").to_string(), "$1,000.00");
    look("markup.png", 1280, 880);
    let intruders = "[window.ran, document.querySelectorAll('main :is(img, script, b)').length, \
        performance.getEntriesByType('resource').filter(it => !it.name.startsWith(origin)).length]";
    assert_eq!(browser.evaluate(intruders), json!([null, 0, 0]));
    assert_eq!(browser.console_messages(), json!([]));

    // The coordinator's own port has the same page, for any of its tokens.
    browser.open(&format!("https://{}/", fixture.address));
    browser.type_into("#token", "wrong\n");
    browser.wait_for("#sign-in", "Refused: ");
    pictures.iter().for_each(|folder| browser.screenshot(&folder.join("sign-in.png")));
    browser.type_into("#token", &(token(&fixture.stado, "wall", "read") + "\n"));
    browser.wait_for("#batches", "python finetune.py");
    fixture.stado.json(&["token", "revoke", "wall"]);
    browser.wait_for("#sign-in", "has been revoked");
    assert_eq!(browser.evaluate("document.querySelector('main').hidden"), true);
}
