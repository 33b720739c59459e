//! A fleet that concurrently running tests share, because starting one costs seconds of CPU time.

use std::sync::{Arc, LazyLock, Weak};

use futures::future::LocalBoxFuture;
use landfall_lab::{Fleet, Landfall, Proxy};
use parking_lot::Mutex;
use tokio::{
    runtime::Runtime,
    sync::{OnceCell, RwLock},
};

/// Owns the connections to shared fleets. The runtime of a `#[tokio::test]` would close its pooled
/// connections when that test ends, while other tests are using them.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new().expect("start the runtime for shared fleets"));

/// A started fleet and the Landfall process that manages it. Fields are in shutdown order.
pub struct Fixture {
    pub landfall: Landfall,
    /// The fault-injection proxies through which members are registered, if any.
    pub proxies: Vec<Proxy>,
    pub fleet: Fleet,
}

impl Fixture {
    /// Creates a fixture without proxies.
    pub fn new(fleet: Fleet, landfall: Landfall) -> Self {
        Self {
            landfall,
            proxies: Vec::new(),
            fleet,
        }
    }
}

type FixtureCell = RwLock<OnceCell<Fixture>>;

/// A [`Fixture`] that starts with the first test that uses it, and stops when no running test
/// uses it or waits for it. Declare it as a `static`.
pub struct SharedFleet {
    start_fixture: fn() -> LocalBoxFuture<'static, Fixture>,
    cell: Mutex<Weak<FixtureCell>>,
}

impl SharedFleet {
    /// Creates a shared fleet that calls `start_fixture` whenever it needs a new fixture.
    pub const fn new(start_fixture: fn() -> LocalBoxFuture<'static, Fixture>) -> Self {
        Self {
            start_fixture,
            cell: Mutex::new(Weak::new()),
        }
    }

    /// Runs `test` concurrently with other tests. It must use object names that they do not use.
    pub fn run(&self, test: impl AsyncFnOnce(&Fixture)) {
        let cell = self.get_or_create_cell();
        RUNTIME.block_on(async move {
            let guard = cell.read().await;
            test(guard.get_or_init(self.start_fixture).await).await;
        });
    }

    /// Runs `test` while no other test uses the fixture, so it may restart Landfall, inject faults
    /// or assert on all writes. It must revert fleet-wide changes before it returns. If it panics,
    /// the fixture is dropped, and the next test starts a new one.
    pub fn run_exclusive(&self, test: impl AsyncFnOnce(&mut Fixture)) {
        let cell = self.get_or_create_cell();
        RUNTIME.block_on(async move {
            let mut guard = cell.write().await;
            let mut fixture = match guard.take() {
                Some(fixture) => fixture,
                None => (self.start_fixture)().await,
            };
            test(&mut fixture).await;
            *guard = OnceCell::from(fixture);
        });
    }

    fn get_or_create_cell(&self) -> Arc<FixtureCell> {
        let mut weak_cell = self.cell.lock();
        let cell = weak_cell.upgrade().unwrap_or_default();
        *weak_cell = Arc::downgrade(&cell);
        cell
    }
}
