//! Renewing a lock, and knowing when it can no longer be relied on.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

const RETRY: Duration = Duration::from_millis(100);

/// Renews a lock, and returns once `renew` says that it is gone, or has not confirmed it in time.
/// `None` means "can't tell". A confirmation is good for the `validity`, counted from its sending.
pub(super) async fn keep<F: Future<Output = Option<bool>>>(
    mut confirmed: Instant,
    validity: Duration,
    renew: impl Fn() -> F,
) {
    let period = validity / 4;
    let mut due = confirmed + period;
    loop {
        let ends = confirmed + validity;
        sleep_until(due.min(ends)).await;
        let sent = Instant::now();
        // Too late, even if the servers would agree: another may have held it meanwhile.
        if sent >= ends {
            return;
        }
        match timeout_at(ends, renew()).await {
            Ok(Some(true)) if Instant::now() < ends => (confirmed, due) = (sent, sent + period),
            Ok(None) => due = sent + period.min(RETRY),
            _ => return,
        }
    }
}
