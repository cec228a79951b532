//! Waiters in one process queue here, so that the servers see one contender from each.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, watch};

use crate::Error;

#[derive(Default)]
pub(super) struct Lines(Mutex<HashMap<Arc<str>, Weak<Line>>>);

struct Line {
    lines: Arc<Lines>,
    name: Arc<str>,
    front: Arc<tokio::sync::Mutex<()>>,
    /// Why those behind can't have the lock, as the one in front last heard.
    news: watch::Sender<Option<Error>>,
}

#[derive(Clone)]
pub(super) struct Place(Arc<Line>);

/// Leave to contend for the lock, and to hold it.
pub(super) struct Turn {
    _front: OwnedMutexGuard<()>,
    pub place: Place,
}

impl Lines {
    pub fn join(self: &Arc<Self>, name: &str) -> Place {
        let mut lines = self.0.lock();
        Place(lines.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let line = Line {
                lines: self.clone(),
                name: name.into(),
                front: Arc::default(),
                news: Default::default(),
            };
            let line = Arc::new(line);
            lines.insert(line.name.clone(), Arc::downgrade(&line));
            line
        }))
    }
}

impl Place {
    pub async fn turn(&self) -> Turn {
        Turn {
            _front: self.0.front.clone().lock_owned().await,
            place: self.clone(),
        }
    }

    pub fn tell(&self, news: Error) {
        self.0.news.send_replace(Some(news));
    }

    pub fn last_heard(&self) -> Option<Error> {
        self.0.news.borrow().clone()
    }

    pub async fn hear(&self) -> Error {
        let _ = self.0.news.subscribe().wait_for(Option::is_some).await;
        self.last_heard().unwrap_or(Error::Held)
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        // A newer line may have the name already.
        if lines.get(&self.name).is_some_and(|line| line.strong_count() == 0) {
            lines.remove(&self.name);
        }
    }
}
