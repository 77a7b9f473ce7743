//! The connection to Valkey, and the scripts that run over it.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, Client, FromRedisValue, RedisError, RedisResult, Script, ToRedisArgs};
use tokio::sync::{OnceCell, Semaphore};
use uuid::Uuid;

use crate::config::{JournalConfig, Secret};
use crate::error::{Error, Reason, Result};

/// The longest that one call may take, with any reconnecting.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

macro_rules! scripts {
    ($($name:ident = $file:literal;)+) => {
        $(pub(super) static $name: LazyLock<Script> =
            LazyLock::new(|| Script::new(concat!(include_str!("lua/prelude.lua"), include_str!($file))));)+
    };
}

// Each may be run twice with no harm.
scripts! {
    APPEND = "lua/append.lua";
    CLAIM = "lua/claim.lua";
    CREATE = "lua/create.lua";
    GET = "lua/get.lua";
    HELD = "lua/held.lua";
    HOLD = "lua/hold.lua";
    LIST = "lua/list.lua";
    NOTES = "lua/notes.lua";
    READ = "lua/read.lua";
    RELEASE = "lua/release.lua";
    RENEW = "lua/renew.lua";
    SET_NOTE = "lua/set_note.lua";
    SWEEP = "lua/sweep.lua";
}

pub(super) struct Server {
    client: Client,
    /// Shared by every call, made on first need, and replaced when it fails.
    connection: Mutex<Arc<OnceCell<MultiplexedConnection>>>,
    /// The last call timed out. Until one is answered, one call at a time is tried and the others fail at once.
    is_silent: AtomicBool,
    probe: Semaphore,
    prefix: String,
    /// This replica's name. A restarted gateway is a new replica.
    pub(super) replica: String,
    pub(super) lease: Duration,
}

impl Server {
    pub(super) fn new(url: &Secret, config: &JournalConfig) -> Result<Server> {
        let invalid = |message| Error::new(Reason::InvalidConfig, message);
        // The parser's own error may quote the URL.
        let client = Client::open(url.expose()).map_err(|_| {
            invalid("journal.valkey_url must look like redis://[USER:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS")
        })?;
        let lease = config.valkey_lease.0;
        if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&lease) {
            return Err(invalid("journal.valkey_lease must be between 100ms and 1h"));
        }
        let (prefix, replica) = (config.valkey_prefix.clone(), Uuid::new_v4().simple().to_string());
        Ok(Server {
            client,
            connection: Mutex::default(),
            is_silent: false.into(),
            probe: Semaphore::new(1),
            prefix,
            replica,
            lease,
        })
    }

    /// Unlike keys, channels are shared by all of a server's databases.
    pub(super) fn channel(&self, name: impl Display) -> String {
        format!("{}{}:{name}", self.prefix, self.client.get_connection_info().redis_settings().db())
    }

    pub(super) async fn run<T: FromRedisValue>(&self, script: &Script, args: impl ToRedisArgs) -> Result<T> {
        let mut call = script.prepare_invoke();
        call.arg(&self.prefix).arg(&self.replica).arg(millis(self.lease)).arg(args);
        let call = &call;
        self.call(|mut connection| async move { call.invoke_async(&mut connection).await }).await
    }

    /// Returns how many replicas got the message.
    pub(super) async fn publish(&self, channel: &str, message: &[u8]) -> Result<usize> {
        self.call(|mut connection| async move {
            redis::cmd("PUBLISH").arg(channel).arg(message).query_async(&mut connection).await
        })
        .await
    }

    pub(super) async fn subscribe(&self, channels: &[&str]) -> Result<PubSub> {
        let subscribing = async {
            let mut subscription = self.client.get_async_pubsub().await?;
            for channel in channels {
                subscription.subscribe(channel).await?;
            }
            Ok(subscription)
        };
        let subscribed = tokio::time::timeout(PATIENCE, subscribing).await.map_err(|_| self.silent())?;
        subscribed.map_err(|error| self.explain(&error))
    }

    async fn call<T, F: Future<Output = RedisResult<T>>>(
        &self,
        send: impl Fn(MultiplexedConnection) -> F,
    ) -> Result<T> {
        let _probe =
            self.is_silent.load(Relaxed).then(|| self.probe.try_acquire()).transpose().map_err(|_| self.silent())?;
        let deadline = tokio::time::Instant::now() + PATIENCE;
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let mut may_repeat = true;
        loop {
            let cell = self.connection.lock().clone();
            let connect = || self.client.get_multiplexed_async_connection_with_config(&config);
            let sending = async { send(cell.get_or_try_init(connect).await?.clone()).await };
            let reply = tokio::time::timeout_at(deadline, sending).await;
            self.is_silent.store(reply.is_err(), Relaxed);
            let error = match reply {
                Ok(Ok(value)) => return Ok(value),
                // After a failover the old primary is read-only, and a new connection may find the new one.
                Ok(Err(error)) if error.is_unrecoverable_error() || error.is_io_error() || is_read_only(&error) => {
                    self.explain(&error)
                }
                Ok(Err(error)) => return Err(self.explain(&error)),
                Err(_) => {
                    may_repeat = false;
                    self.silent()
                }
            };
            let mut current = self.connection.lock();
            if Arc::ptr_eq(&current, &cell) {
                *current = Arc::default();
            }
            // A connection that was closed while idle fails its next call, though the server is well.
            if !(std::mem::take(&mut may_repeat) && cell.initialized()) {
                return Err(error);
            }
        }
    }

    pub(super) fn error(&self, what: impl Display) -> Error {
        let address = self.client.get_connection_info().addr();
        Error::new(Reason::JournalUnavailable, format!("the journal in Valkey at {address} {what}"))
    }

    fn silent(&self) -> Error {
        self.error(format!("did not answer within {PATIENCE:?}"))
    }

    fn explain(&self, error: &RedisError) -> Error {
        match error.code() {
            Some("BATONFORMAT") => self.error(format!(
                "has format {}, written by a newer Baton; upgrade, or use another journal.valkey_prefix",
                error.detail().unwrap_or_default()
            )),
            Some("OOM") => self.error("is full; raise the server's maxmemory, or lower journal.retention_size"),
            _ if is_read_only(error) => self.error("is read-only; point journal.valkey_url at the primary"),
            _ if error.is_io_error() => self.error(format!("is unreachable ({error}); check journal.valkey_url")),
            _ if error.code() == Some("NOAUTH") || error.kind() == redis::ErrorKind::AuthenticationFailed => {
                self.error("refuses the user or password; check journal.valkey_url")
            }
            _ => self.error(format!("failed: {error}")),
        }
    }
}

fn is_read_only(error: &RedisError) -> bool {
    error.code() == Some("READONLY")
}

pub(super) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
