//! Watching for the vendor's notice that it is taking a Spot machine back.

use std::process::Stdio;
use std::time::Duration;

use stado_model::Enrolment;
use tokio::time::sleep;

use crate::job::shell::sh;
use crate::process::Children;

/// The shortest notice is 30 seconds.
const INTERVAL: Duration = Duration::from_secs(2);

/// Never returns on a machine that gets no notice.
pub async fn preemption(enrolment: Option<&Enrolment>, children: &Children) {
    let Some(line) = enrolment.and_then(|enrolment| enrolment.preemption_notice.as_ref()) else {
        return std::future::pending().await;
    };
    loop {
        let mut command = sh(line);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        if let Ok(mut check) = children.spawn(command)
            && check.exit().await.exit_status() == Some(0)
        {
            return;
        }
        sleep(INTERVAL).await;
    }
}
