//! The hit ratio of L1 on recorded traffic, beside plain moka.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};

use crate::{
    compare::print_row,
    contenders::{Cofferdam, Contender, Moka, Setup},
    database::Database,
};

/// The capacities, in percent of a trace's distinct keys.
const SHARES: [u64; 3] = [1, 5, 25];

pub async fn run(paths: &[PathBuf]) -> Result<()> {
    if paths.is_empty() {
        println!("\nHit ratio: skipped, since no `--trace FILE` was given");
    }
    for path in paths {
        let trace = read(path).with_context(|| path.display().to_string())?;
        let keys = trace.iter().collect::<HashSet<_>>().len() as u64;
        println!(
            "\nHit ratio on {}: {} requests, {keys} keys, one round",
            path.display(),
            trace.len()
        );
        print_row("", ["cofferdam", "moka"]);
        for capacity in SHARES.map(|share| (keys * share).div_ceil(100)) {
            let [ours, theirs] = [(); 2].map(|()| Setup {
                capacity,
                ..Setup::new("", Database::default())
            });
            let ours = tokio::spawn(replay(
                Cofferdam::without_redis(&ours).await?,
                ours,
                trace.clone(),
            ));
            let theirs = tokio::spawn(replay(Moka::start(&theirs).await?, theirs, trace.clone()));
            let ratios = [ours.await??, theirs.await??];
            print_row(
                &format!("{capacity} entries: %"),
                ratios.map(|ratio| format!("{ratio:.2}")),
            );
        }
    }
    Ok(())
}

async fn replay(cache: impl Contender<u64>, setup: Setup, trace: Arc<[u64]>) -> Result<f64> {
    for key in trace.iter() {
        cache.get(key).await?;
    }
    Ok(100.0 - 100.0 * setup.database.loads() as f64 / trace.len() as f64)
}

fn read(path: &Path) -> Result<Arc<[u64]>> {
    let mut bytes = fs::read(path)?;
    if path.extension().is_some_and(|extension| extension == "xz") {
        lzma_rs::xz_decompress(&mut std::mem::take(&mut bytes).as_slice(), &mut bytes)?;
    }
    let (keys, rest) = bytes.as_chunks();
    ensure!(
        !keys.is_empty() && rest.is_empty(),
        "a trace is one or more keys of 4 bytes each"
    );
    Ok(keys.iter().map(|key| u32::from_be_bytes(*key).into()).collect())
}
