//! Settings as job scripts and UCX's clients give them.

use std::path::Path;
use std::time::Duration;

use log::LevelFilter;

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

/// Without their sources.
fn values(config: &Config) -> String {
    format!("{config:?}").split("given").next().unwrap().into()
}

/// On a machine with two interfaces, and no card or GPU.
fn warnings(config: &Config) -> Vec<String> {
    let lacks = |means| (means != Means::Interface).then_some("it is lacking");
    config.warnings(lacks, || vec!["eth0".into(), "lo".into()])
}

/// On a Milan processor.
fn from_file(text: &str) -> (Config, Vec<String>) {
    let fact = |label: &str| match label {
        "CPU vendor" => Some("AMD".into()),
        "CPU model" => Some("Milan".into()),
        _ => None,
    };
    let mut config = Config::default();
    let variables =
        files::parse_for(fact, Path::new("ucx.conf"), text.as_bytes(), &mut config.unread);
    config.choose(None, variables).unwrap();
    let warnings = warnings(&config);
    (config, warnings)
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
        ("^vendor_fabric", "self shm cma ipc tcp verbs"),
        ("^all", "self shm cma ipc tcp verbs"),
        ("sm,^tcp", "shm cma"),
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
    assert_eq!(allowed("mlx5_1"), [false, false, false, true]);
    assert_eq!(allowed("^mlx5_[0-1],eth[3-1]"), [true, true, true, false]);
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
        ("TLS", "\\sm"),
        ("NET_DEVICES", ","),
        ("TCP_PORT_RANGE", "21015-21000"),
        ("TCP_PORT_RANGE", "21000-70000"),
        ("TCP_PORT_RANGE", "21000,21015"),
        ("IB_SL", "16"),
        ("RC_MLX5_TRAFFIC_CLASS", "256"),
        ("IB_PKEY", "8001"),
        ("IB_GID_INDEX", "-1"),
        ("IB_GPU_DIRECT_RDMA", "always"),
        ("RC_TIMEOUT", "-1"),
        ("RC_TIMEOUT", "nan"),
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
        assert_eq!(values(&with(&name, &value)), values(&Config::default()), "{name}");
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
    let config = from(None, &variables).unwrap();
    assert_eq!((config.entries(), warnings(&config)), (Config::default().entries(), vec![]));
}

#[test]
fn fabric_settings_are_typed() {
    let variables = [
        ("UCX_IB_GID_INDEX", "3"),
        ("UCX_IB_PKEY", "0x8012"),
        ("UCX_IB_SL", "5"),
        ("UCX_IB_TRAFFIC_CLASS", "0x6A"),
        ("UCX_IB_ROCE_LOCAL_SUBNET", "Yes"),
        ("UCX_IB_ROCE_SUBNET_PREFIX_LEN", "inf"),
        ("UCX_IB_GPU_DIRECT_RDMA", "no"),
        ("UCX_IB_PCI_RELAXED_ORDERING", "on"),
        ("UCX_MAX_RNDV_LANES", "4"),
        ("UCX_MAX_RMA_RAILS", "0"),
        ("UCX_RC_TIMEOUT", "50000.00us"),
        ("UCX_RC_RETRY_COUNT", "100"),
    ];
    let expected = Rdma {
        gid_index: Some(3),
        pkey: Some(0x12),
        service_level: Some(5),
        traffic_class: Some(106),
        local_subnet: true,
        local_subnet_mode: false,
        subnet_prefix_len: Some(128),
        gpu_direct: Demand::No,
        cache: Demand::Try,
        relaxed_ordering: Demand::Yes,
        rendezvous_rails: Some(4),
        rma_rails: Some(1),
        timeout: Some(Duration::from_millis(50)),
        retries: Some(7),
    };
    assert_eq!(from(None, &variables).unwrap().rdma, expected);
    assert!(with("IB_ROCE_REACHABILITY_MODE", "local_subnet").rdma.keeps_to_subnet());
    assert_eq!(with("RC_VERBS_TIMEOUT", "inf").rdma.timeout, Some(Duration::MAX));
    for (text, ports) in [("0", None), ("7000", Some(7000..=7000)), ("70 - 79", Some(70..=79))] {
        assert_eq!(with("TCP_PORT_RANGE", text).tcp_ports, ports);
    }
}

#[test]
fn the_more_specific_name_wins_until_a_program_sets_any() {
    let all = [
        ("UCX_IB_SL", "1"),
        ("UCX_RC_SL", "2"),
        ("UCX_RC_MLX5_SL", "3"),
        ("UCX_RC_VERBS_SL", "4"),
        ("MPI_UCX_IB_SL", "5"),
    ];
    for count in 1..=all.len() {
        let backwards: Vec<_> = all[..count].iter().copied().rev().collect();
        let mut config = from(Some("MPI"), &backwards).unwrap();
        assert_eq!(config.rdma.service_level, Some(count as u8));
        let entry = config.sources().into_iter().find(|entry| entry.name == "IB_SL").unwrap();
        assert_eq!(entry.value, count.to_string());
        assert!(count == 1 || entry.source.ends_with(all[count - 1].0), "{entry:?}");
        config.set("IB_SL", "9").unwrap();
        assert_eq!(config.rdma.service_level, Some(9));
    }
}

#[test]
fn each_slip_draws_one_warning_that_names_it() {
    for (name, value, part) in [
        ("UCX_NET_DEVICE", "eth0", "did you mean UCX_NET_DEVICES?"),
        ("UCX_NETDEVICES", "eth0", "did you mean UCX_NET_DEVICES?"),
        ("UCX_TSL", "tcp", "did you mean UCX_TLS?"),
        ("UCX_IB_TRAFIC_CLASS", "106", "did you mean UCX_IB_TRAFFIC_CLASS?"),
        ("UCX_GID_INDEX", "3", "did you mean UCX_IB_GID_INDEX?"),
        ("UCX_PIGEONS", "3", "is no setting"),
        ("FERRYWIRE_SECRETFILE", "key", "did you mean FERRYWIRE_SECRET_FILE?"),
        ("UCX_NET_DEVICES", "lo,eht0", ": eht0 is absent or down; this machine has eth0, lo"),
        ("UCX_NET_DEVICES", "^eth[0-2]", ": eth1, eth2 is absent"),
        ("UCX_NET_DEVICES", "eth0 lo", ": eth0 lo is absent"),
        ("UCX_TLS", "tcp,pigeon", "cannot use pigeon: there is no such transport"),
        ("UCX_TLS", "^pigeon", "cannot use pigeon"),
        ("UCX_TLS", "^all", "excludes nothing"),
        ("UCX_TLS", "rc,sm,dc_x", "cannot use rc, dc_x: it is lacking"),
        ("UCX_TLS", "tcp,cuda_copy", "cannot use cuda_copy: it is lacking"),
        ("UCX_TLS", "sm,xpmem", "cannot use xpmem: Ferrywire has no such"),
        ("UCX_TCP_AF_PRIO", "inet6", "has no effect"),
        ("UCX_TCP_KEEPIDLE", "5s", "UCX_KEEPALIVE_INTERVAL"),
        ("UCX_RC_MLX5_PATH_MTU", "1024", "has no effect"),
        ("UCX_IB_SUBNET_PREFIX", "fe80:0:0:0", "has no effect"),
        ("UCX_DC_MLX5_TRAFFIC_CLASS", "106", "set UCX_IB_TRAFFIC_CLASS"),
    ] {
        let said = warnings(&from(None, &[(name, value)]).unwrap());
        assert!(
            matches!(&said[..], [one] if one.starts_with(name) && one.contains(part)),
            "{said:?}"
        );
        let hushed =
            [(name, value), ("UCX_WARN_UNUSED_ENV_VARS", "n"), ("UCX_WARN_INVALID_CONFIG", "n")];
        assert_eq!(warnings(&from(None, &hushed).unwrap()), [""; 0]);
    }
}

#[test]
fn tuning_and_defaults_draw_no_warning() {
    let variables = [
        ("UCX_MEMTYPE_CACHE", "n"),
        ("UCX_RC_MLX5_TX_QUEUE_LEN", "64"),
        ("UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on"),
        ("UCX_UD_TIMEOUT", "2m"),
        ("UCX_IB_IS_GLOBAL", "off"),
        ("UCX_DC_MLX5_SL", "1"),
        ("UCX_IB_SL", "1"),
        ("UCX_CONFIG_DIR", "/opt"),
        ("UCX_TLS", "^ib,cuda,xpmem"),
        ("UCX_NET_DEVICES", "eth0"),
        ("FERRYWIRE_REPORT", "out"),
    ];
    assert_eq!(warnings(&from(None, &variables).unwrap()), [""; 0]);
}

#[test]
fn a_file_means_the_same_however_it_is_saved() {
    let clean = values(&from_file("UCX_TLS=tcp,self\nUCX_IB_SL=3\n").0);
    assert_ne!(clean, values(&Config::default()));
    for text in [
        "\u{feff}UCX_TLS=tcp,self\r\nUCX_IB_SL=3",
        "UCX_TLS=tcp,self\rUCX_IB_SL=3\r",
        "# site\n; too\n\n[all hosts]\nUCX_TLS = tcp, self ; why\n\tUCX_IB_SL: 3# because\n",
        "export UCX_TLS=\"tcp,self\"\nucx_ib_sl='3'\n",
        "UCX_TLS=no such thing\nUCX_TLS=tcp,self\nUCX_IB_SL=3\nOTHER_UCX_TLS=sm\n",
    ] {
        let (config, said) = from_file(text);
        assert_eq!((values(&config), said), (clean.clone(), vec![]), "{text:?}");
    }
}

#[test]
fn a_section_holds_until_one_of_its_conditions_fails() {
    for (text, level) in [
        ("[a]\nCPU vendor=amd\nCPU model=M?l*\nUCX_IB_SL=1", Some(1)),
        ("[a]\nCPU vendor=Intel\nCPU model=Milan\nUCX_IB_SL=1", None),
        ("[a]\nUCX_IB_SL=1\nCPU model=Rome\nUCX_IB_SL=2", Some(1)),
        ("[a]\nCPU model=Rome\nUCX_IB_SL=1\n[b]\nUCX_IB_SL=2", Some(2)),
        ("[a]\nCPU model=Rome\n[a]\nUCX_IB_SL=1", None),
    ] {
        let (config, said) = from_file(text);
        assert_eq!((config.rdma.service_level, said), (level, vec![]), "{text:?}");
    }
}

#[test]
fn a_bad_line_is_named_by_its_place() {
    for line in ["UCX_TLS tcp", "TLS=tcp", "[open", "CPU modle=Rome", "UCX_TSL=tcp"] {
        let (config, said) = from_file(&format!("UCX_IB_SL=1\r\n{line}\nUCX_IB_GID_INDEX=2"));
        assert_eq!((config.rdma.service_level, config.rdma.gid_index), (Some(1), Some(2)));
        assert!(matches!(&said[..], [one] if one.contains("ucx.conf:2")), "{said:?}");
    }
    assert!(from_file("U\0C\0X\0").1[0].contains("not UTF-8"));
}

#[test]
fn processors_have_the_names_that_sites_match() {
    for (entry, names) in [
        (
            "vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 1\nmodel name\t: EPYC",
            ("AMD", "Milan"),
        ),
        ("vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 143", ("Intel", "unknown")),
        ("CPU implementer\t: 0x41\nCPU part\t: 0xd4f", ("Nvidia", "Grace")),
        ("", ("unknown", "unknown")),
    ] {
        assert_eq!(machine::processor(entry), names);
    }
}
