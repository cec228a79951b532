use std::time::Duration;

use tokio::time::Instant;

use super::*;
use crate::row::Life;

const HOUR: Duration = Duration::from_secs(3600);

fn row(value: u64, lifetime: Duration) -> Row<u64> {
    let (loaded_at, end) = (Instant::now(), Instant::now() + lifetime);
    Row {
        value: Some(value.into()),
        life: Life {
            loaded_at,
            refresh_at: end,
            fresh_until: end,
            stale_until: end,
        },
    }
}

fn store_hot(l1: &L1<u64, u64>, key: u64, row: &Row<u64>) {
    l1.insert(l1.hash(&key), &key, row, 100);
    l1.get(l1.hash(&key), &key);
}

fn in_front(l1: &L1<u64, u64>, key: u64) -> Option<u64> {
    l1.peek(&key, |hot| hot.value.as_deref().copied()).flatten()
}

#[test]
fn an_outdated_entry_leaves_the_front_at_once() {
    let l1 = L1::new(Bound::Entries(10), true);
    let hash = l1.hash(&1u64);
    let changes: [&dyn Fn(); 3] = [
        &|| l1.insert(hash, &1, &row(8, HOUR), 0),
        &|| l1.remove(hash, &1),
        &|| l1.clear(),
    ];
    for change in changes {
        store_hot(&l1, 1, &row(7, HOUR));
        assert_eq!(in_front(&l1, 1), Some(7));
        let _not_yet_dropped = l1.get(hash, &1);
        change();
        assert_eq!(in_front(&l1, 1), None);
    }
}

#[test]
fn the_coarse_clock_does_not_serve_past_a_deadline() {
    let (l1, row) = (
        L1::new(Bound::Entries(10), true),
        row(7, Duration::from_millis(200)),
    );
    store_hot(&l1, 1, &row);
    while Instant::now() < row.life.fresh_until {
        std::thread::yield_now();
    }
    assert_eq!(in_front(&l1, 1), None);
}

#[test]
fn the_front_lets_go_of_what_moka_evicts() {
    let l1 = L1::new(Bound::Entries(10), true);
    let values: Vec<_> = (0..400)
        .map(|key| {
            let row = row(key, HOUR);
            store_hot(&l1, key, &row);
            Arc::downgrade(&row.value.unwrap())
        })
        .collect();
    // moka frees them in the course of later writes, and only once no other thread is inside it.
    let has_let_go = |_| {
        l1.insert(0, &0, &row(0, HOUR), 0);
        std::thread::yield_now();
        l1.len() <= 10 && values.iter().filter(|value| value.strong_count() > 0).count() <= 10
    };
    assert!((0..100_000).any(has_let_go));
}

#[test]
fn a_hit_in_the_front_allocates_nothing() {
    let l1 = L1::new(Bound::Entries(10), true);
    store_hot(&l1, 1, &row(7, HOUR));
    in_front(&l1, 1);
    let hits = allocation_counter::measure(|| (0..1000).for_each(|_| assert_eq!(in_front(&l1, 1), Some(7))));
    assert_eq!(hits.count_total, 0);
}
