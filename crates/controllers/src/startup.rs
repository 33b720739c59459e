//! Starts the controllers, and stops them on shutdown or when a task fails.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use landfall_api::report::ChangeEvent;
use landfall_multicluster::{
    Cluster, ClusterWatcher, ClusterWatcherOptions, ElectorStartError, Error, Fence,
    LeaderElectionConfig, LeaderElector, ObjectKey, ResourcePath, TaskFailure, TaskSupervisor,
};
use landfall_planner::cache::FleetCache;
use parking_lot::Mutex;
use prometheus::Registry;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    Controllers, Options, admission_policy,
    context::Context,
    crd, deployment,
    events::EventRecorder,
    gauges, member_cluster, membership,
    metrics::Metrics,
    object::{METADATA_WRITE, to_json},
    rbac::RbacController,
    state::ControllerState,
};

/// The name of the leader election Lease.
const LEASE_NAME: &str = "landfall";
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long after startup plans wait for the first sync of every member. After that, a slow member
/// delays no other.
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// Why the controllers did not start, or stopped before shutdown.
#[derive(Debug, thiserror::Error)]
pub enum ControllersError {
    /// The hub rejected a startup step.
    #[error(
        "cannot {step}: {error}; give Landfall's hub account the permissions that its Helm \
         chart grants"
    )]
    Hub {
        /// The step that failed, as a verb phrase.
        step: &'static str,
        /// The hub's response.
        error: Error,
    },
    /// A metric could not be registered.
    #[error("cannot register metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    /// The leader election thread could not be started.
    #[error(transparent)]
    LeaderElection(#[from] ElectorStartError),
    /// A supervised task panicked or returned.
    #[error(transparent)]
    Task(#[from] TaskFailure),
    /// The task that starts the controllers panicked.
    #[error("the startup task failed: {0}")]
    Startup(#[from] tokio::task::JoinError),
}

/// Starts the controllers on the current runtime. They run until `shutdown` is cancelled or a task
/// fails; [`Controllers::stopped`] returns which.
pub fn start(
    config: kube::Config,
    options: Options,
    registry: &Registry,
    shutdown: CancellationToken,
) -> Result<Controllers, ControllersError> {
    let supervisor = TaskSupervisor::new();
    let lease = ObjectKey::new(&options.namespace, LEASE_NAME);
    let hostname = std::env::var("HOSTNAME").unwrap_or_else(|_| LEASE_NAME.to_owned());
    let election = LeaderElectionConfig {
        lease_duration: options.lease_duration,
        ..LeaderElectionConfig::new(lease, &hostname)
    };
    let leader_elector = LeaderElector::spawn(config.clone(), election, &supervisor)?;
    let hub = Cluster::connect_supervised_hub(config.clone(), leader_elector.fence(), &supervisor);
    // Standbys install the CRDs too, so that client is not fenced.
    let unfenced_hub = Cluster::connect_supervised_hub(config, Fence::default(), &supervisor);

    let mut cache = FleetCache::new(&options.fleet_id, options.max_unreachable_fraction);
    if options.restricts_all_members {
        cache.restrict_all_members();
    }
    let state = ControllerState::new(cache);
    let mut reserved_namespaces = options.members.namespaces.clone();
    reserved_namespaces.push(options.namespace.clone());
    let context = Arc::new(Context {
        events: EventRecorder::start(&hub),
        hub,
        runtime: Handle::current(),
        leader_elector,
        is_synced: state.share_sync_flag(),
        changes: state.changes.clone(),
        rbac: RbacController::new(
            &options.fleet_id,
            state.member_clusters.queue.clone(),
            registry,
        )?,
        state: Mutex::new(state),
        render_budget: Default::default(),
        metrics: Metrics::register(registry)?,
        pipeline: options.pipeline.clone(),
        fleet_id: options.fleet_id.as_str().into(),
        reserved_namespaces,
    });
    gauges::register_fleet_collector(registry, &context)?;
    let task = run_until_stopped(context.clone(), unfenced_hub, options, shutdown);
    let task = tokio::spawn(task.instrument(tracing::debug_span!("task", name = "startup")));
    Ok(Controllers { context, task })
}

/// Runs the controllers until `shutdown` or the first failure, then releases the Lease.
async fn run_until_stopped(
    context: Arc<Context>,
    unfenced_hub: Cluster,
    options: Options,
    shutdown: CancellationToken,
) -> Result<(), ControllersError> {
    let run = async {
        // The policies precede the CRDs, so that a new hub accepts no binding unchecked.
        if options.requires_admission_policy {
            retry_transient_errors("check the admission policies", || {
                admission_policy::reconcile_policies(&unfenced_hub, &context.rbac)
            })
            .await?;
            admission_policy::start_controller(&context);
        }
        prepare_hub(&unfenced_hub, &options.namespace).await?;
        unfenced_hub.close();
        run_controllers(&context, options.members).await;
        Ok(())
    };
    let result = tokio::select! {
        biased;
        () = shutdown.cancelled() => Ok(()),
        failure = context.hub.supervisor().wait_for_failure() => Err(failure.into()),
        result = run => result,
    };
    context.hub.close();
    context.leader_elector.release().await;
    result
}

/// Creates Landfall's `namespace` and installs the CRDs.
async fn prepare_hub(hub: &Cluster, namespace: &str) -> Result<(), ControllersError> {
    retry_transient_errors("create Landfall's namespace", || {
        ensure_namespace(hub, namespace)
    })
    .await?;
    let crds = landfall_api::generate_crds();
    retry_transient_errors("install the CRDs", || {
        futures::future::try_join_all(crds.iter().map(|crd| crd::install_crd(hub, crd)))
    })
    .await?;
    Ok(())
}

/// Starts every controller, then forwards changes of leadership and RBAC to the state.
async fn run_controllers(context: &Arc<Context>, member_options: ClusterWatcherOptions) {
    deployment::start_controllers(context);
    let persisted_members = member_cluster::start_controller(context).await;
    let member_options = ClusterWatcherOptions {
        fence: context.leader_elector.fence(),
        persisted_members,
        ..member_options
    };
    let watcher = ClusterWatcher::start(&context.hub, member_options);
    context.rbac.start(&context.hub, &context.leader_elector);

    let mut policy_updates = context.rbac.subscribe_policy();
    let mut grant_updates = context.rbac.subscribe_changes();
    let mut leader_updates = context.leader_elector.subscribe();
    policy_updates.mark_changed();
    leader_updates.mark_changed();

    membership::track_members(context, &watcher).await;
    let mut warm_up = std::pin::pin!(tokio::time::sleep(WARM_UP_TIMEOUT));
    let mut is_warming_up = true;
    loop {
        tokio::select! {
            () = &mut warm_up, if is_warming_up => {
                is_warming_up = false;
                context.state.lock().end_warm_up();
            }
            Ok(()) = policy_updates.changed() => {
                let policy = policy_updates.borrow_and_update().clone();
                if let Some(policy) = policy {
                    context.state.lock().set_placement_policy(policy);
                }
            }
            Ok(()) = leader_updates.changed() => {
                let is_leader = *leader_updates.borrow_and_update();
                context.state.lock().set_leader(is_leader);
            }
            Ok(()) = grant_updates.changed() => {
                // Sending fails only when no HTTP client is subscribed.
                let _ = context.changes.send(ChangeEvent::Access);
            }
            else => return,
        }
    }
}

/// Repeats `attempt` while it fails with a transient error or a conflict. Any other error is
/// permanent, and ends the process with `step` as its context.
async fn retry_transient_errors<T, F>(
    step: &'static str,
    attempt: impl Fn() -> F,
) -> Result<T, ControllersError>
where
    F: Future<Output = Result<T, Error>>,
{
    loop {
        match attempt().await {
            Err(error) if error.is_transient() || error.is_conflict() => {
                tracing::warn!(%error, "cannot {step} yet")
            }
            result => return result.map_err(|error| ControllersError::Hub { step, error }),
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

async fn ensure_namespace(hub: &Cluster, name: &str) -> Result<(), Error> {
    let collection = ResourcePath::of::<Namespace>();
    let existing = hub
        .get_opt::<IgnoredAny>(&collection.clone().with_name(name))
        .await?;
    if existing.is_none() {
        let body = to_json(&json!({"metadata": {"name": name}}));
        hub.create::<IgnoredAny>(&collection, body, METADATA_WRITE)
            .await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{net::TcpListener, sync::mpsc, thread};

    use landfall_planner::spec::hooks::Pipeline;

    use super::*;

    const TEST_TIMEOUT: Duration = Duration::from_secs(30);

    /// Starts the controllers against `hub`, a listener that never responds.
    fn start_against(hub: &TcpListener) -> Controllers {
        let url = format!("http://{}", hub.local_addr().unwrap());
        let options = Options {
            namespace: "landfall-system".into(),
            fleet_id: "default".into(),
            max_unreachable_fraction: 0.5,
            lease_duration: Duration::from_secs(4),
            members: ClusterWatcherOptions::new("landfall-system"),
            pipeline: Arc::new(Pipeline::standard()),
            restricts_all_members: false,
            requires_admission_policy: true,
        };
        start(
            kube::Config::new(url.parse().unwrap()),
            options,
            &Registry::new(),
            CancellationToken::new(),
        )
        .unwrap()
    }

    #[tokio::test]
    async fn panic_in_a_task_stops_the_controllers_with_an_error() {
        let hub = TcpListener::bind("127.0.0.1:0").unwrap();
        let controllers = start_against(&hub);
        controllers
            .context
            .hub
            .spawn_task("faulty", async { panic!("injected") });
        let result = tokio::time::timeout(TEST_TIMEOUT, controllers.stopped())
            .await
            .unwrap();
        assert!(
            matches!(
                result,
                Err(ControllersError::Task(TaskFailure { task: "faulty", .. }))
            ),
            "{result:?}"
        );
    }

    #[tokio::test]
    async fn readiness_is_reported_while_the_state_is_locked() {
        let hub = TcpListener::bind("127.0.0.1:0").unwrap();
        let controllers = start_against(&hub);
        let view = controllers.view();
        let (sender, receiver) = mpsc::channel();
        let _state = controllers.context.state.lock();
        thread::spawn(move || sender.send(view.is_ready()));
        assert_eq!(receiver.recv_timeout(TEST_TIMEOUT), Ok(false));
    }
}
