//! `Controller`: requeues, retries, the failure log, the metrics hook and supervision.

mod scripted_server;

use std::{
    convert::Infallible,
    future::{pending, ready},
    io,
    sync::{Arc, Once},
    time::{Duration, Instant},
};

use futures::FutureExt;
use landfall_multicluster::{Action, Controller, WatchEvent, WorkQueue};
use parking_lot::Mutex;
use scripted_server::{
    await_with_timeout, build_list, build_node_source, connect_to_scripted_server,
};
use serde::de::IgnoredAny;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// The log of every test in this process. Each test uses its own controller name.
static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Captures the log at the default level.
fn capture_log() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing_subscriber::fmt()
            .with_ansi(false)
            .without_time()
            .with_target(false)
            .with_writer(|| LogWriter)
            .init();
    });
}

fn find_log_lines(fragment: &str) -> Vec<String> {
    let log = String::from_utf8(LOG.lock().clone()).unwrap();
    log.lines()
        .filter(|line| line.contains(fragment))
        .map(|line| line.trim().to_owned())
        .collect()
}

/// Creates a controller in a new cluster, with `keys` in its queue, and a channel that receives
/// whether each reconcile succeeded.
async fn create_controller(
    name: &'static str,
    keys: impl IntoIterator<Item = u32>,
) -> (Controller<u32>, UnboundedReceiver<bool>) {
    capture_log();
    let cluster = connect_to_scripted_server(Vec::new()).await;
    let queue = WorkQueue::new();
    for key in keys {
        queue.add(key);
    }
    let (sender, results) = unbounded_channel();
    let observer = Arc::new(move |succeeded| {
        let _ = sender.send(succeeded);
    });
    (
        Controller::new(name, &cluster, queue).with_observer(observer),
        results,
    )
}

async fn receive_items<T>(receiver: &mut UnboundedReceiver<T>, item_count: usize) -> Vec<T> {
    let mut items = Vec::new();
    while items.len() < item_count {
        items.push(await_with_timeout(receiver.recv()).await.unwrap());
    }
    items
}

#[tokio::test]
async fn watch_events_are_mapped_to_keys() {
    let cluster = connect_to_scripted_server(vec![build_list("5", &["a", "b"])]).await;
    let (sender, mut keys) = unbounded_channel();
    Controller::new("mapping", &cluster, WorkQueue::new())
        .with_watch(
            build_node_source(),
            |event: WatchEvent<IgnoredAny>, queue| {
                if let WatchEvent::Upsert(key, _) = event {
                    queue.add(format!("owner-of-{key}"));
                }
            },
        )
        .spawn(move |key| ready(sender.send(key).map(|()| Action::AwaitChange)));
    assert_eq!(
        receive_items(&mut keys, 2).await,
        ["owner-of-a", "owner-of-b"]
    );
}

#[tokio::test]
async fn requeue_after_reconciles_again_after_the_delay() {
    const DELAY: Duration = Duration::from_millis(300);
    let (controller, mut results) = create_controller("requeue", [7]).await;
    let started_at = Instant::now();
    controller.spawn(async |_| Ok::<_, Infallible>(Action::RequeueAfter(DELAY)));
    assert_eq!(receive_items(&mut results, 2).await, [true, true]);
    assert!(started_at.elapsed() >= DELAY);
}

#[tokio::test]
async fn failed_reconcile_is_logged_with_its_key_and_retried() {
    let (controller, mut results) = create_controller("retry", [7]).await;
    let mut scripted_results = [Err("denied\nby a webhook"), Ok(Action::AwaitChange)].into_iter();
    controller.spawn(move |_| ready(scripted_results.next().unwrap()));
    assert_eq!(receive_items(&mut results, 2).await, [false, true]);
    let expected = concat!(
        r#"WARN reconcile failed controller="retry" cluster="hub" key=7 "#,
        r#"error="denied\nby a webhook" suppressed=0"#,
    );
    assert_eq!(find_log_lines(r#"controller="retry""#), [expected]);
}

#[tokio::test]
async fn instances_of_one_controller_share_the_log_rate_limit() {
    let started_at = Instant::now();
    for _ in 0..10 {
        let (controller, mut results) = create_controller("outage", 0..15).await;
        let handle = controller.spawn(async |_| Err("unreachable"));
        receive_items(&mut results, 15).await;
        handle.abort();
        while await_with_timeout(results.recv()).await.is_some() {}
    }
    let line_count = find_log_lines(r#"controller="outage""#).len() as u64;
    let expected_range = 20..=20 + started_at.elapsed().as_secs();
    assert!(
        expected_range.contains(&line_count),
        "{line_count} is not in {expected_range:?}"
    );
}

#[tokio::test]
async fn reconcile_runs_in_a_span_with_its_key() {
    let (controller, mut results) = create_controller("span", [7]).await;
    controller.spawn(async |_| {
        tracing::info!("applied");
        Ok::<_, Infallible>(Action::AwaitChange)
    });
    receive_items(&mut results, 1).await;
    let expected = r#"INFO reconcile{controller="span" cluster="hub" key=7}: applied"#;
    assert_eq!(find_log_lines(r#"controller="span""#), [expected]);
}

#[tokio::test]
async fn panic_in_a_reconcile_is_logged_and_reported_to_the_supervisor() {
    capture_log();
    let cluster = connect_to_scripted_server(Vec::new()).await;
    Controller::new("panicking", &cluster, WorkQueue::new())
        .spawn(async |_: u32| -> Result<Action, Infallible> { panic!("injected") })
        .queue()
        .add(7);
    let failure = await_with_timeout(cluster.supervisor().wait_for_failure()).await;
    assert_eq!(
        failure.to_string(),
        "task panicking of cluster hub panicked: injected"
    );
    let expected = [
        r#"ERROR reconcile panicked controller="panicking" cluster="hub" key=7"#,
        r#"ERROR task failed task="panicking" cluster="hub" cause="panicked: injected""#,
    ];
    assert_eq!(find_log_lines("panicking")[..2], expected);
}

#[tokio::test]
async fn panic_in_a_watch_handler_is_reported_to_the_supervisor() {
    let cluster = connect_to_scripted_server(vec![build_list("5", &["a"])]).await;
    cluster.spawn_watch::<IgnoredAny>("nodes", build_node_source(), |_| panic!("injected"));
    let failure = await_with_timeout(cluster.supervisor().wait_for_failure()).await;
    assert_eq!(
        failure.to_string(),
        "task nodes of cluster hub panicked: injected"
    );
}

#[tokio::test]
async fn closing_the_cluster_cancels_reconciles_without_a_failure() {
    let cluster = connect_to_scripted_server(vec![build_list("5", &["a"])]).await;
    let (sender, mut started) = unbounded_channel();
    Controller::new("closing", &cluster, WorkQueue::new())
        .with_watch(build_node_source(), |_: WatchEvent<IgnoredAny>, queue| {
            queue.add(7)
        })
        .spawn(move |key| {
            let sender = sender.clone();
            async move {
                sender.send(key).unwrap();
                pending::<Result<Action, Infallible>>().await
            }
        });
    receive_items(&mut started, 1).await;
    cluster.close();
    // The channel closes once the controller and its running reconcile have been dropped.
    assert_eq!(await_with_timeout(started.recv()).await, None);
    assert_eq!(cluster.supervisor().wait_for_failure().now_or_never(), None);
}
