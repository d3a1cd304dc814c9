//! `ucp_config_*`.

use std::ffi::c_uint;
use std::path::Path;
use std::{fs, io};

use ferrywire_engine::config::{Config, ConfigError};
use ferrywire_engine::logging;

use crate::abi::*;
use crate::pointer::{Handle, Out, Stream, Text, null};
use crate::status::{Outcome, Status, fail, invalid};

#[unsafe(no_mangle)]
extern "C" fn ucp_config_read(prefix: Text, file: Text, config: Out<Handle<Config>>) -> Status {
    Status::of(|| {
        config.required()?.write(Handle::new(read(prefix.read(), file.read())?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_config_release(config: Handle<Config>) {
    // SAFETY: UCP's contract.
    drop(unsafe { config.take() });
}

#[unsafe(no_mangle)]
extern "C" fn ucp_config_modify(config: Option<&mut Config>, name: Text, value: Text) -> Status {
    Status::of(|| {
        let config = config.ok_or_else(|| null("configuration"))?;
        let name = name.read().ok_or_else(|| null("setting's name"))?;
        let value = value.read().ok_or_else(|| null("setting's value"))?;
        config.set(&name, &value).map_err(refused)
    })
}

/// UCXX parses this, and throws on a line that is not `UCX_NAME=value`.
#[unsafe(no_mangle)]
extern "C" fn ucp_config_print(config: Handle<Config>, stream: Stream, title: Text, flags: c_uint) {
    let Ok(config) = config.get() else { return };
    if flags & UCS_CONFIG_PRINT_HEADER != 0 {
        stream.print(&format!("#\n# {}\n#\n", title.read().unwrap_or_default()));
    }
    if flags & UCS_CONFIG_PRINT_CONFIG != 0 {
        for (name, value) in config.entries() {
            stream.print(&format!("UCX_{name}={value}\n"));
        }
    }
}

/// The settings of the `ucx.conf` files, over them those of this file, and over all the environment's.
pub(super) fn read(prefix: Option<String>, file: Option<String>) -> Outcome<Config> {
    logging::install();
    let bytes = match file.as_ref().map(|file| (file, fs::read(file))) {
        Some((_, Ok(bytes))) => bytes,
        Some((file, Err(error))) if error.kind() != io::ErrorKind::NotFound => {
            return Err(fail!(UCS_ERR_IO_ERROR, "cannot read the settings in {file}: {error}"));
        }
        _ => Vec::new(),
    };
    let file = file.as_ref().map(|file| (Path::new(file), &*bytes));
    Config::read(prefix.as_deref(), file).map_err(refused)
}

fn refused(error: ConfigError) -> Status {
    invalid!("{error}")
}
