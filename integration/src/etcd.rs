//! An etcd server, with its snapshots and restores.

use std::fs;

use parking_lot::Mutex;
use tokio::net::TcpStream;

use crate::{Cmd, Port, Process, find_tool, wait_until};

/// A single-member etcd. Dropping it kills the server.
pub(crate) struct Etcd {
    process: Mutex<Process>,
    command: Cmd,
    data_directory: String,
    pub port: Port,
    _peer_port: Port,
}

impl Etcd {
    /// Starts a server that stores its data in `data_directory`, and waits until it listens.
    pub async fn start(data_directory: String) -> Self {
        let port = Port::reserve();
        let peer_port = Port::reserve();
        let command = Cmd::new(find_tool("etcd"))
            .env("ETCD_UNSUPPORTED_ARCH", "arm64")
            .env("GOGC", "400")
            .args([
                format!("--data-dir={data_directory}"),
                format!("--listen-client-urls=http://{port}"),
                format!("--advertise-client-urls=http://{port}"),
                format!("--listen-peer-urls=http://{peer_port}"),
            ])
            .args([
                "--unsafe-no-fsync",
                "--heartbeat-interval=20",
                "--election-timeout=100",
            ]);
        let etcd = Self {
            process: Mutex::new(command.spawn()),
            command,
            data_directory,
            port,
            _peer_port: peer_port,
        };
        etcd.wait_until_listening().await;
        etcd
    }

    async fn wait_until_listening(&self) {
        wait_until("etcd listens", async || {
            self.process.lock().assert_running();
            TcpStream::connect(self.port.address()).await
        })
        .await;
    }

    fn build_etcdctl_command(&self, args: &[&str]) -> Cmd {
        Cmd::new(find_tool("etcdctl"))
            .env("ETCDCTL_API", "3")
            .args([format!("--endpoints=http://{}", self.port)])
            .args(args)
    }

    /// Saves a snapshot to `path`.
    pub async fn save_snapshot(&self, path: &str) {
        self.build_etcdctl_command(&["snapshot", "save", path])
            .await
            .expect_success();
    }

    /// Kills the server, replaces its data with the snapshot at `path`, and starts it again.
    pub async fn restore_snapshot(&self, path: &str) {
        self.process.lock().kill();
        fs::remove_dir_all(&self.data_directory).expect("remove etcd's data directory");
        self.build_etcdctl_command(&[
            "snapshot",
            "restore",
            path,
            "--data-dir",
            &self.data_directory,
        ])
        .await
        .expect_success();
        *self.process.lock() = self.command.spawn();
        self.wait_until_listening().await;
    }
}
