//! Fault injection between Landfall and an API server.

mod forward;
mod relay;

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rustls::{ClientConfig, ServerConfig};
use tokio::sync::watch;

use crate::{Cluster, Kubeconfig, Port, background::BackgroundTask};

/// A TLS proxy for HTTP/2 and HTTP/1.1 in front of one API server. It forwards bearer tokens, but
/// not client certificates or protocol upgrades. Faults accumulate until [`Proxy::clear_faults`].
pub struct Proxy {
    context: Arc<ProxyContext>,
    kubeconfig: Kubeconfig,
    _listener: BackgroundTask,
    port: Port,
}

struct ProxyContext {
    settings: watch::Sender<ProxySettings>,
    server_tls: Arc<ServerConfig>,
    client_tls: Arc<ClientConfig>,
    requests: Mutex<Vec<String>>,
    connection_count: AtomicUsize,
    byte_count: AtomicUsize,
}

#[derive(Clone)]
struct ProxySettings {
    target: SocketAddr,
    prefix: String,
    faults: Faults,
    /// Incremented to close the open connections.
    connection_epoch: u64,
    /// Incremented to end the open watches with 410.
    watch_epoch: u64,
}

#[derive(Clone, Default)]
struct Faults {
    is_refusing: bool,
    is_stalled: bool,
    are_watches_paused: bool,
    delay: Duration,
    list_delay: Duration,
    failures: Vec<InjectedFailure>,
}

/// A response that the proxy sends instead of forwarding a request.
#[derive(Clone)]
struct InjectedFailure {
    /// A substring of the request line.
    pattern: String,
    is_for_writes_only: bool,
    status: u16,
    headers: Vec<(String, String)>,
}

impl Cluster {
    /// Starts a fault-injecting proxy in front of this cluster. Landfall connects through it with
    /// [`Proxy::kubeconfig`].
    pub fn start_proxy(&self) -> Proxy {
        Proxy::start(self, &["127.0.0.1", "localhost"], self.kubeconfig())
    }

    /// Starts a proxy whose certificate is valid only for `name`, which its kubeconfig sets as
    /// `tls-server-name`.
    pub fn start_proxy_with_server_name(&self, name: &str) -> Proxy {
        Proxy::start(
            self,
            &[name],
            self.kubeconfig()
                .with_cluster_field("tls-server-name", name),
        )
    }
}

impl Proxy {
    fn start(cluster: &Cluster, hosts: &[&str], kubeconfig: Kubeconfig) -> Self {
        let target = cluster.port().address();
        let settings = ProxySettings {
            target,
            prefix: String::new(),
            faults: Faults::default(),
            connection_epoch: 0,
            watch_epoch: 0,
        };
        let context = Arc::new(ProxyContext {
            settings: watch::Sender::new(settings),
            server_tls: cluster.environment.authority.build_server_config(hosts),
            client_tls: cluster.environment.authority.build_client_config(),
            requests: Mutex::default(),
            connection_count: AtomicUsize::new(0),
            byte_count: AtomicUsize::new(0),
        });
        let port = Port::reserve();
        let listener_context = context.clone();
        let listener =
            port.listen(move |socket| relay::relay_connection(socket, listener_context.clone()));
        Self {
            context,
            kubeconfig,
            _listener: listener,
            port,
        }
    }

    /// Serves the API only under `prefix`, such as `/k8s/clusters/a`.
    #[must_use]
    pub fn with_prefix(self, prefix: &str) -> Self {
        self.update_settings(|settings| settings.prefix = prefix.to_owned());
        self
    }

    /// Returns the proxy's URL, including any prefix.
    pub fn url(&self) -> String {
        format!(
            "https://{}{}",
            self.port,
            self.context.settings.borrow().prefix
        )
    }

    /// Returns Landfall's kubeconfig for the cluster, with this proxy as the server.
    pub fn kubeconfig(&self) -> Kubeconfig {
        self.kubeconfig.clone().with_server(&self.url())
    }

    fn update_settings(&self, update: impl FnOnce(&mut ProxySettings)) {
        self.context.settings.send_modify(update);
    }

    /// Closes the open connections, and each new one as soon as it is accepted.
    pub fn refuse_connections(&self) {
        self.update_settings(|settings| settings.faults.is_refusing = true);
        self.drop_connections();
    }

    /// Stops relaying bytes in both directions, including HTTP/2 pings, without closing any
    /// connection.
    pub fn stall_traffic(&self) {
        self.update_settings(|settings| settings.faults.is_stalled = true);
    }

    /// Delays each request by `delay`.
    pub fn delay_requests(&self, delay: Duration) {
        self.update_settings(|settings| settings.faults.delay = delay);
    }

    /// Delays each list request by `delay`, or until the faults are cleared. Other requests are not
    /// delayed.
    pub fn delay_lists(&self, delay: Duration) {
        self.update_settings(|settings| settings.faults.list_delay = delay);
    }

    /// Responds to every new request with 429.
    pub fn throttle_requests(&self) {
        self.fail_requests("", 429);
    }

    /// Responds with `status` to each new request whose request line, such as `GET
    /// /apis/apps/v1?x=y`, contains `pattern`.
    pub fn fail_requests(&self, pattern: &str, status: u16) {
        let headers: &[_] = if status == 429 {
            &[("retry-after", "1")]
        } else {
            &[]
        };
        self.add_failure(pattern, false, status, headers);
    }

    /// Like [`Proxy::fail_requests`], but only for requests other than GET, and with `headers` in
    /// the response.
    pub fn fail_writes(&self, pattern: &str, status: u16, headers: &[(&str, &str)]) {
        self.add_failure(pattern, true, status, headers);
    }

    fn add_failure(
        &self,
        pattern: &str,
        is_for_writes_only: bool,
        status: u16,
        headers: &[(&str, &str)],
    ) {
        let failure = InjectedFailure {
            pattern: pattern.to_owned(),
            is_for_writes_only,
            status,
            headers: headers
                .iter()
                .map(|&(name, value)| (name.into(), value.into()))
                .collect(),
        };
        self.update_settings(|settings| settings.faults.failures.push(failure));
    }

    /// Withholds the events of all watches. Other requests and pings are still forwarded.
    pub fn pause_watches(&self) {
        self.update_settings(|settings| settings.faults.are_watches_paused = true);
    }

    /// Ends the open watches with 410 Gone. Withheld events are discarded, so the client must
    /// relist to observe those changes.
    pub fn expire_watches(&self) {
        self.update_settings(|settings| settings.watch_epoch += 1);
    }

    /// Closes the open connections, and keeps accepting new ones.
    pub fn drop_connections(&self) {
        self.update_settings(|settings| settings.connection_epoch += 1);
    }

    /// Forwards new connections to `cluster`, and closes the open ones.
    pub fn set_target(&self, cluster: &Cluster) {
        self.update_settings(|settings| settings.target = cluster.port().address());
        self.drop_connections();
    }

    /// Clears every fault.
    pub fn clear_faults(&self) {
        self.update_settings(|settings| settings.faults = Faults::default());
    }

    /// Returns the request line of every request so far, such as `GET /api/v1/nodes?watch=true`,
    /// without the prefix.
    pub fn requests(&self) -> Vec<String> {
        self.context.requests.lock().clone()
    }

    /// Returns the number of open connections.
    pub fn connection_count(&self) -> usize {
        self.context.connection_count.load(Ordering::Relaxed)
    }

    /// Returns the number of bytes relayed in both directions, including TLS overhead.
    pub fn byte_count(&self) -> usize {
        self.context.byte_count.load(Ordering::Relaxed)
    }
}

impl ProxyContext {
    async fn wait_for_settings(&self, predicate: impl FnMut(&ProxySettings) -> bool) {
        self.settings
            .subscribe()
            .wait_for(predicate)
            .await
            .expect("the context owns the sender");
    }
}
