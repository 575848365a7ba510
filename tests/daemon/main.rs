//! The daemon's binary, against an apiserver and a runtime that misbehave on request.
#![cfg(test)]

mod backup;
mod bad_apiserver;
mod bad_runtime;
mod bootkube;
mod busy;
mod dynamic;
mod fake_api;
mod fake_runtime;
mod formats;
mod frozen;
mod letting_go;
mod life;
mod load;
mod logging;
mod node;
mod objects;
mod pki;
mod reports;
mod rescue;
mod secrets;
mod serving;
mod unpivot;

use std::fmt::Debug;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::oneshot;

const POLL: Duration = Duration::from_millis(20);

/// Runs the cases side by side, since each mostly waits. A failure names its thread after the case.
fn for_each<T: Debug + Sync>(cases: &[T], test: impl Fn(&T) + Sync) {
    thread::scope(|scope| {
        for case in cases {
            let thread = thread::Builder::new().name(format!("{case:?}"));
            thread.spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}

/// A server on a thread of its own. Dropping it closes every connection.
struct Server(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Server {
    fn spawn(serve: impl Future<Output = ()> + Send + 'static) -> Self {
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.unwrap();
            runtime.spawn(serve);
            let _dropped = runtime.block_on(stopped);
        });
        Self(Some((stop, thread)))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            thread.join().unwrap();
        }
    }
}
