//! Opens streams to a member through the leader, for standby replicas and the CLI.

use std::{io, net::Ipv4Addr, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use landfall_multicluster::ByteStream;
use tokio::{
    io::{AsyncReadExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tracing::Instrument;

use super::{AGENT_WAIT_TIMEOUT, connection::OpenStreamError};
use crate::{
    error_chain::format_error_chain,
    kubeconfig::TUNNEL_HOST,
    secret_data::{self, get_required_text, hash_key},
    wire::{
        KEYS_HEADER, MEMBER_HEADER, RELAY_PATH,
        endpoint::{HubEndpoint, SettingsError},
    },
};

const RELAY_RETRY_DELAY: Duration = Duration::from_millis(200);

/// A client of the leader's relay. Anyone who can read the member's Secret on the hub can create
/// one. The member's API server still requires the token in that Secret.
#[derive(Clone)]
pub struct RelayClient {
    member: String,
    endpoint: HubEndpoint,
    key: String,
}

/// The step at which forwarding a local port failed.
#[derive(Debug, thiserror::Error)]
pub enum ForwardError {
    #[error("cannot use the member's Secret")]
    ReadSecret(#[from] SettingsError),
    #[error(transparent)]
    OpenStream(#[from] OpenStreamError),
    #[error("cannot listen on a loopback port")]
    Bind(#[source] io::Error),
    #[error("cannot build the URL of the loopback port")]
    BuildUrl(#[from] http::uri::InvalidUri),
    #[error("cannot copy data between the local client and the leader")]
    Copy(#[source] io::Error),
}

impl RelayClient {
    pub(super) fn from_secret(secret: &Secret) -> Result<Self, SettingsError> {
        let key = get_required_text(secret, secret_data::RELAY_KEY)?.into();
        Ok(Self {
            member: secret.name_any(),
            endpoint: HubEndpoint::from_secret(secret)?,
            key,
        })
    }

    pub(super) fn compute_key_hash(&self) -> String {
        hash_key(&self.key)
    }

    /// Dials the leader, and waits for its confirmation that the stream through the agent is open.
    pub(super) async fn open_stream(&self) -> Result<Box<dyn ByteStream>, OpenStreamError> {
        let headers = [
            (MEMBER_HEADER, self.member.as_str()),
            (KEYS_HEADER, &self.key),
        ];
        let mut stream = self
            .endpoint
            .dial(RELAY_PATH, &headers)
            .await
            .map_err(|source| OpenStreamError::DialLeader {
                url: self.endpoint.url.to_string(),
                source,
            })?;
        stream
            .read_u8()
            .await
            .map_err(|_| OpenStreamError::NotConnected)?;
        Ok(stream)
    }

    /// Retries for up to [`AGENT_WAIT_TIMEOUT`], because an attempt may reach a standby replica.
    async fn open_stream_with_retry(&self) -> Result<Box<dyn ByteStream>, OpenStreamError> {
        let mut last_error = OpenStreamError::NotConnected;
        let retry_loop = async {
            loop {
                match self.open_stream().await {
                    Ok(stream) => return stream,
                    Err(error) => last_error = error,
                }
                sleep(RELAY_RETRY_DELAY).await;
            }
        };
        timeout(AGENT_WAIT_TIMEOUT, retry_loop)
            .await
            .map_err(|_| last_error)
    }

    /// If `config`, which was read from the member's `secret`, uses the tunnel, points it at a
    /// loopback port that forwards any client through the relay. The port stays open until the
    /// process exits.
    pub async fn forward_local_port(
        secret: &Secret,
        config: &mut kube::Config,
    ) -> Result<(), ForwardError> {
        if config.cluster_url.host() != Some(TUNNEL_HOST) {
            return Ok(());
        }
        let relay = Self::from_secret(secret)?;
        // A client of the port would see only a closed connection, so test the relay first to
        // report the cause of a failure.
        drop(relay.open_stream_with_retry().await?);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .map_err(ForwardError::Bind)?;
        let address = listener.local_addr().map_err(ForwardError::Bind)?;
        config.cluster_url = format!("https://{address}{}", config.cluster_url.path()).parse()?;
        let span = tracing::debug_span!("relay_forwarder", member = relay.member);
        tokio::spawn(relay.accept_local_clients(listener).instrument(span));
        Ok(())
    }

    async fn accept_local_clients(self, listener: TcpListener) {
        while let Ok((client, _)) = listener.accept().await {
            let relay = self.clone();
            let task = async move {
                if let Err(error) = relay.forward_connection(client).await {
                    tracing::debug!(
                        cause = format_error_chain(&error),
                        "forwarded connection failed"
                    );
                }
            };
            tokio::spawn(task.in_current_span());
        }
    }

    async fn forward_connection(&self, mut client: TcpStream) -> Result<(), ForwardError> {
        client.set_nodelay(true).map_err(ForwardError::Copy)?;
        let mut stream = self.open_stream_with_retry().await?;
        copy_bidirectional(&mut client, &mut stream)
            .await
            .map_err(ForwardError::Copy)?;
        Ok(())
    }
}
