//! A value that is worked out on a thread of its own.

use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};

use crate::Event;

pub struct Task<T>(Arc<OnceLock<T>>);

impl<T: Send + Sync + 'static> Task<T> {
    pub fn start(done: &Sender<Event>, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (value, done) = (Arc::new(OnceLock::new()), done.clone());
        let task = Self(value.clone());
        std::thread::spawn(move || {
            value.get_or_init(work);
            // Nobody listens once the user has quit.
            let _ = done.send(Event::TaskDone);
        });
        task
    }

    pub fn get(&self) -> Option<&T> {
        self.0.get()
    }
}
