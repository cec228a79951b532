//! What has no target, but must not be slow.

mod churn;
mod crowd;
mod invalidations;
mod million;
mod values;

pub async fn run(redis: &str) -> anyhow::Result<()> {
    // First, while the server has no other client.
    crowd::run(redis).await?;
    invalidations::run(redis).await?;
    churn::run(redis).await?;
    values::run(redis).await?;
    million::run()
}
