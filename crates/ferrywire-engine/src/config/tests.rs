//! Settings as job scripts and UCX's clients give them.

use super::*;

fn with(name: &str, value: &str) -> Config {
    let mut config = Config::default();
    config.set(name, value).unwrap();
    config
}

fn from(prefix: Option<&str>, variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
    let mut config = Config::default();
    config.apply(prefix, variables.iter().map(|&(name, value)| (name.into(), value.into())))?;
    Ok(config)
}

fn paths(t: Transports) -> String {
    let on = [t.loopback, t.shm, t.cma, t.gpu_ipc, t.tcp, t.verbs];
    let names = ["self", "shm", "cma", "ipc", "tcp", "verbs"].into_iter().zip(on);
    names.filter_map(|(name, on)| on.then_some(name)).collect::<Vec<_>>().join(" ")
}

#[test]
fn transport_lists_choose_paths() {
    for (list, expected) in [
        ("all", "self shm cma ipc tcp verbs"),
        ("rc,shm,self", "self shm cma verbs"),
        (" SM , Tcp,", "shm cma tcp"),
        ("mm", "shm"),
        ("posix,ib", "shm verbs"),
        ("tcp,cuda_copy,gdr_copy,xpmem", "tcp"),
        ("sysv,cuda", "shm ipc"),
        ("rocm,cma", "cma ipc"),
        ("\\posix,tcp:aux,ud:aux", "shm"),
        ("tcp,vendor_fabric", "tcp"),
        ("^sm", "self ipc tcp verbs"),
        ("^posix,ud,cuda_copy,rocm,tcp:aux", "self shm cma ipc tcp verbs"),
        ("^ posix,sysv,ib", "self cma ipc tcp"),
        ("^cuda_ipc,^tcp", "self shm cma verbs"),
    ] {
        assert_eq!(paths(with("TLS", list).transports), expected, "{list}");
    }
}

#[test]
fn device_lists_take_names_ranges_and_exclusions() {
    let allowed = |list| {
        let devices = with("NET_DEVICES", list).net_devices;
        ["lo", "eth0", "eth12", "mlx5_1:1"].map(|name| devices.allows(name))
    };
    assert_eq!(allowed("ALL"), [true; 4]);
    assert_eq!(allowed("lo, mlx5_[0-3]:1"), [true, false, false, true]);
    assert_eq!(allowed("^eth[1-12]"), [true, true, false, true]);
    assert!(Config::default().net_devices.is_all());
    assert!(!with("NET_DEVICES", "^lo").net_devices.is_all());
}

#[test]
fn values_mean_the_same_however_they_are_typed() {
    for text in ["8192", "8k", "8KB", " 8 KiB ", "intra:8k,inter:1m", "intra:auto,inter:8K"] {
        assert_eq!(with("RNDV_THRESH", text).rendezvous_threshold, Some(8192), "{text}");
    }
    for text in ["Inf", "-1", "intra:-1,inter: -1"] {
        assert_eq!(with("rndv_thresh", text).rendezvous_threshold, Some(usize::MAX), "{text}");
    }
    for text in ["90", "1.5m", "90 S", "90000ms", "90000000.00us"] {
        assert_eq!(with("KEEPALIVE_INTERVAL", text).keepalive, Some(Duration::from_secs(90)));
    }
    assert_eq!(with("KEEPALIVE_INTERVAL", "inf").keepalive, None);
    assert_eq!(with("RNDV_SCHEME", "PUT_zcopy").rendezvous_scheme, Scheme::Put);
    assert_eq!(with("LOG_LEVEL", "DIAG").log_level, LevelFilter::Info);
}

#[test]
fn a_bad_value_is_named_and_changes_nothing() {
    for (name, value) in [
        ("TLS", ""),
        ("TLS", "tpc"),
        ("TLS", "sm,^tcp"),
        ("TLS", "^all"),
        ("TLS", "\\sm"),
        ("NET_DEVICES", "eth[3-1]"),
        ("NET_DEVICES", "eth0 eth1"),
        ("RNDV_THRESH", "-8k"),
        ("RNDV_THRESH", "8q"),
        ("RNDV_THRESH", "near:8k"),
        ("RNDV_SCHEME", "fast"),
        ("KEEPALIVE_INTERVAL", "0"),
        ("LOG_LEVEL", "loud"),
        ("SEG_SIZE", "invalid-size"),
        ("MEMTYPE_CACHE", "maybe"),
        ("IB_SL", "1\n2"),
        ("UNKNOWN_OPTION", "3M"),
    ] {
        let mut config = Config::default();
        let message = config.set(name, value).unwrap_err().to_string();
        assert!(message.contains(&format!("UCX_{name}={value:?}: expected ")), "{message}");
        assert_eq!(format!("{config:?}"), format!("{:?}", Config::default()));
    }
}

#[test]
fn what_clients_set_reads_back_unchanged() {
    for (name, value) in [
        ("SEG_SIZE", "3M"),
        ("ZCOPY_THRESH", "0"),
        ("TLS", "posix,ib"),
        ("MEMTYPE_COPY_ENABLE", "no"),
        ("IB_PCI_RELAXED_ORDERING", "try"),
        ("ADDRESS_VERSION", "v2"),
        ("MAX_RMA_RAILS", "2"),
        ("RNDV_FRAG_MEM_TYPE", "cuda"),
    ] {
        assert!(with(name, value).entries().contains(&(name.into(), value.into())), "{name}");
    }
}

#[test]
fn the_printed_defaults_are_the_defaults() {
    for (name, value) in Config::default().entries() {
        assert_eq!(format!("{:?}", with(&name, &value)), format!("{:?}", Config::default()));
    }
}

#[test]
fn a_prefixed_variable_wins_in_either_order() {
    let mut variables = [("MPI_UCX_TLS", "tcp"), ("UCX_TLS", "self"), ("UCX_RNDV_THRESH", "1k")];
    for _ in 0..2 {
        let config = from(Some("MPI"), &variables).unwrap();
        assert_eq!(paths(config.transports), "tcp");
        assert_eq!(config.rendezvous_threshold, Some(1024));
        assert_eq!(paths(from(None, &variables).unwrap().transports), "self");
        variables.reverse();
    }
    let error = from(Some("MPI"), &[("MPI_UCX_TLS", "tpc")]).unwrap_err();
    assert!(error.to_string().contains("MPI_UCX_TLS"), "{error}");
}

#[test]
fn other_variables_are_accepted_quietly() {
    let variables = [("UCX_HOME", "/opt"), ("UCX_ZCOPY_THRESH", "big"), ("UCX_TLS", "")];
    assert_eq!(from(None, &variables).unwrap().entries(), Config::default().entries());
}
