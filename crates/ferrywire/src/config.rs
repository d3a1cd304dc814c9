//! Settings, under the names that UCX gives them.

use ferrywire_engine::{ErrorKind, config};

use crate::error::{Error, Result};

/// The settings of a [`Context`](crate::Context). The default allows every path.
///
/// ```
/// use ferrywire::Config;
///
/// let config = Config::from_env()?.with("TLS", "shm,self")?;
/// assert!(config.entries().contains(&("TLS".into(), "shm,self".into())));
/// # Ok::<(), ferrywire::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Config(pub(crate) config::Config);

impl Config {
    /// The defaults, overridden by the `ucx.conf` files and then by the environment's `UCX_*` variables.
    pub fn from_env() -> Result<Self> {
        config::Config::from_env(None).map(Self).map_err(refused)
    }

    /// Changes one setting, named without `UCX_`. The error says what is allowed.
    ///
    /// ```
    /// let error = ferrywire::Config::default().with("RNDV_SCHEME", "fast").unwrap_err();
    /// assert!(error.to_string().contains("get_zcopy"));
    /// # Ok::<(), ferrywire::Error>(())
    /// ```
    pub fn with(mut self, name: &str, value: &str) -> Result<Self> {
        self.0.set(name, value).map_err(refused)?;
        Ok(self)
    }

    /// The name, without `UCX_`, and the value of each setting.
    pub fn entries(&self) -> Vec<(String, String)> {
        self.0.entries()
    }

    /// The same, with where each value came from.
    pub fn sources(&self) -> Vec<crate::Setting> {
        self.0.sources()
    }

    /// The level that `UCX_LOG_LEVEL` asks for. Ferrywire writes through the `log` crate and
    /// leaves the logger to the application, which may call [`install_logger`].
    pub fn log_level(&self) -> log::LevelFilter {
        self.0.log_level
    }
}

/// Logs as the C library does: by `UCX_LOG_LEVEL` and `UCX_LOG_FILE`, with the time, host, process and
/// rank on each line. It does nothing if the program has a logger.
pub fn install_logger() {
    ferrywire_engine::logging::install();
}

fn refused(error: config::ConfigError) -> Error {
    Error::new(ErrorKind::InvalidArgument, error)
}
