//! The flags, which are ucx_perftest's where it has them, and the tests that they describe.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, iter};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgAction::Set, Args, Parser, ValueEnum};

use super::plan::{Layout, Name, Place, Test};

/// Measure latency and bandwidth. With no test named, sweep sizes on host and GPU memory
#[derive(Parser)]
#[command(args_override_self = true)]
pub struct Options {
    /// The server to test against; without one, a second rank starts on this machine
    #[arg(conflicts_with_all = ["server", "loopback"])]
    pub host: Option<String>,
    /// Wait for one client, and run the tests that it asks for
    #[arg(long, conflicts_with = "loopback")]
    pub server: bool,
    /// Talk to this same worker
    #[arg(short = 'l')]
    pub loopback: bool,
    /// Check and time every pair of this machine's GPUs
    #[arg(long, conflicts_with_all = ["host", "server", "loopback", "batches", "test", "size", "sweep", "memory", "devices"])]
    pub gpu_pairs: bool,
    /// The server's TCP port
    #[arg(short = 'p', default_value_t = 13337)]
    pub port: u16,
    /// The address that the server listens on [default: all]
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,
    /// Listen on IPv6
    #[arg(short = '6')]
    ipv6: bool,
    /// The CPUs to pin threads to; two ranks on this machine take turns down the list
    #[arg(short = 'c', value_delimiter = ',', action = Set)]
    pub cpus: Vec<usize>,
    /// Run a file's tests: on each line a label, then flags. Several files multiply
    #[arg(short = 'b', value_name = "FILE")]
    pub batches: Vec<PathBuf>,
    /// Print only final numbers
    #[arg(short = 'f')]
    pub final_only: bool,
    /// Print CSV
    #[arg(short = 'v')]
    pub csv: bool,
    /// Print one JSON object for each test, a line each
    #[arg(long, conflicts_with = "csv")]
    pub json: bool,
    /// Be the second rank of the parent process
    #[arg(long, hide = true)]
    pub child: bool,
    /// Be the first rank of a `--child` that another process has started, as `doctor` does
    #[arg(long, hide = true)]
    pub sibling: bool,
    #[command(flatten)]
    pub flags: Flags,
}

/// The flags that a batch file's line may change.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Test")]
pub struct Flags {
    /// The test
    #[arg(short = 't')]
    test: Option<Name>,
    /// The message's size, or its pieces' sizes: 64k or 16,48,8192 or 1024:16 [default: 8]
    #[arg(short = 's', value_parser = pieces)]
    size: Option<Sizes>,
    /// Run at MIN bytes, twice that, and so on up to MAX
    #[arg(long, value_name = "MIN:MAX", value_parser = sweep, conflicts_with = "size")]
    sweep: Option<Sizes>,
    /// The memory that is sent from, and received into if that differs [default: host]
    #[arg(short = 'm', value_name = "SEND[,RECV]", value_delimiter = ',', action = Set)]
    pub memory: Option<Vec<Place>>,
    /// The GPU of the client, and of the server if that differs [default: cuda:0]
    #[arg(short = 'a', value_name = "cuda:N[,cuda:N]", value_delimiter = ',', value_parser = device, action = Set)]
    devices: Option<Vec<u32>>,
    /// The layout that is sent from, and received into if that differs [default: contig]
    #[arg(short = 'D', value_name = "SEND[,RECV]", value_delimiter = ',', action = Set)]
    layout: Option<Vec<Layout>>,
    /// The number of iterations [default: 1000000]
    #[arg(short = 'n')]
    iterations: Option<u64>,
    /// The most warm-up iterations [default: 10000]
    #[arg(short = 'w')]
    warm_up: Option<u64>,
    /// End a test after this long [default: 0.5 in a sweep without -n, otherwise never]
    #[arg(long, value_parser = seconds)]
    seconds: Option<Duration>,
    /// The most operations in flight [default: 32 for bandwidth, 1 for latency]
    #[arg(short = 'O')]
    window: Option<usize>,
    /// The number of threads on each rank, each with its own worker [default: 1]
    #[arg(short = 'T')]
    threads: Option<usize>,
    /// The workers' thread mode; all but single take a lock [default: single]
    #[arg(short = 'M')]
    mode: Option<ThreadMode>,
    /// How to wait [default: poll]
    #[arg(short = 'E')]
    wait: Option<Wait>,
    /// The size of an active message's header [default: 0]
    #[arg(short = 'H')]
    header: Option<usize>,
    /// The percentile to report [default: 50]
    #[arg(short = 'R')]
    percentile: Option<f64>,
    /// Receive with a wildcard tag
    #[arg(short = 'C')]
    wildcard: bool,
    /// Probe for each message before receiving it
    #[arg(short = 'U')]
    probe: bool,
    /// Accepted, as are -I and -y: failure detection, wake-up and copying are always on
    #[arg(short = 'e', short_aliases = ['I', 'y'])]
    always_on: bool,
}

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
struct Line {
    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone)]
struct Sizes(Vec<usize>);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum ThreadMode {
    Single,
    Serialized,
    Multi,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Wait {
    Poll,
    Sleep,
}

impl Options {
    /// That tool is a server unless it is given a peer.
    pub fn like_ucx_perftest(self) -> Self {
        Self { server: self.host.is_none() && !self.loopback, ..self }
    }

    pub fn listen_address(&self) -> SocketAddr {
        let any =
            if self.ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        SocketAddr::new(self.listen.unwrap_or(any), self.port)
    }

    /// Each test with its label: a word for each batch file, and the size in a sweep.
    /// It is empty if no test is named.
    pub fn tests(&self) -> Result<Vec<(Vec<String>, Test)>> {
        if self.batches.is_empty() && self.flags.test.is_none() {
            return Ok(Vec::new());
        }
        let mut lines = vec![(Vec::new(), self.flags.clone())];
        for path in &self.batches {
            let batch = read_batch(path)?;
            let pairs =
                lines.iter().flat_map(|outer| batch.iter().map(move |inner| (outer, inner)));
            lines = pairs
                .map(|((label, base), (word, line))| {
                    (label.iter().chain([word]).cloned().collect(), line.clone().or(base.clone()))
                })
                .collect();
        }
        let mut tests = Vec::new();
        for (label, flags) in lines {
            let name =
                flags.test.with_context(|| format!("{} names no test with -t", label.join("/")))?;
            for pieces in flags.messages().unwrap_or(vec![vec![8]]) {
                let swept = flags.sweep.is_some().then(|| pieces[0].to_string());
                tests.push((
                    label.iter().cloned().chain(swept).collect(),
                    flags.test(name, pieces)?,
                ));
            }
        }
        Ok(tests)
    }
}

impl Flags {
    /// The pieces of each message that -s or --sweep asks for.
    pub fn messages(&self) -> Option<Vec<Vec<usize>>> {
        let swept =
            self.sweep.as_ref().map(|sizes| sizes.0.iter().map(|&size| vec![size]).collect());
        swept.or(self.size.as_ref().map(|pieces| vec![pieces.0.clone()]))
    }

    pub fn test(&self, name: Name, pieces: Vec<usize>) -> Result<Test> {
        let open_ended = self.sweep.is_some() && self.iterations.is_none();
        let usual_window = if name.is_latency() { 1 } else { 32 };
        let test = Test {
            name,
            pieces,
            memory: pair("-m", &self.memory, Place::Host)?,
            layout: pair("-D", &self.layout, Layout::Contig)?,
            devices: pair("-a", &self.devices, 0)?,
            iterations: self.iterations.unwrap_or(1_000_000),
            warm_up: self.warm_up.unwrap_or(10_000),
            time_limit: self.seconds.or(open_ended.then_some(Duration::from_millis(500))),
            window: self.window.filter(|&n| n > 0 && !name.is_ping_pong()).unwrap_or(usual_window),
            threads: self.threads.unwrap_or(1),
            shared_worker: self.mode.is_some_and(|mode| mode != ThreadMode::Single),
            sleep: self.wait == Some(Wait::Sleep),
            wildcard: self.wildcard,
            probe: self.probe,
            header: self.header.unwrap_or(0),
            percentile: self.percentile.unwrap_or(50.0),
        };
        test.validate()?;
        Ok(test)
    }

    fn or(self, base: Self) -> Self {
        Self {
            test: self.test.or(base.test),
            sweep: self.sweep.or(base.sweep.filter(|_| self.size.is_none())),
            size: self.size.or(base.size),
            memory: self.memory.or(base.memory),
            devices: self.devices.or(base.devices),
            layout: self.layout.or(base.layout),
            iterations: self.iterations.or(base.iterations),
            warm_up: self.warm_up.or(base.warm_up),
            seconds: self.seconds.or(base.seconds),
            window: self.window.or(base.window),
            threads: self.threads.or(base.threads),
            mode: self.mode.or(base.mode),
            wait: self.wait.or(base.wait),
            header: self.header.or(base.header),
            percentile: self.percentile.or(base.percentile),
            wildcard: self.wildcard || base.wildcard,
            probe: self.probe || base.probe,
            always_on: self.always_on || base.always_on,
        }
    }
}

fn read_batch(path: &Path) -> Result<Vec<(String, Flags)>> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut lines = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        let Some(label) = words.next() else { continue };
        let line =
            Line::try_parse_from(words).with_context(|| format!("{}:{number}", path.display()))?;
        lines.push((label.to_owned(), line.flags));
    }
    ensure!(!lines.is_empty(), "{} holds no test", path.display());
    Ok(lines)
}

fn pair<T: Copy>(flag: &str, values: &Option<Vec<T>>, default: T) -> Result<[T; 2]> {
    match values.as_deref() {
        None => Ok([default; 2]),
        Some(&[both]) => Ok([both; 2]),
        Some(&[first, second]) => Ok([first, second]),
        Some(_) => bail!("{flag} takes one value or two"),
    }
}

fn size(text: &str) -> Result<usize> {
    let lower = text.trim().to_ascii_lowercase();
    let digits = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match &lower[digits.len()..] {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes =
        digits.parse::<usize>().ok().zip(unit).and_then(|(count, unit)| count.checked_mul(unit));
    bytes.with_context(|| format!("{text:?} is not a size such as 8, 64k or 4M"))
}

fn pieces(text: &str) -> Result<Sizes> {
    let mut pieces = Vec::new();
    for item in text.split(',') {
        let (each, count) = item.split_once(':').unwrap_or((item, "1"));
        let count = count.parse().ok().filter(|count| (1..=1 << 20).contains(count));
        pieces
            .extend(iter::repeat_n(size(each)?, count.context("a count lies from 1 to 1048576")?));
    }
    Ok(Sizes(pieces))
}

fn sweep(text: &str) -> Result<Sizes> {
    let (least, most) = text.split_once(':').context("expected MIN:MAX, such as 8:4M")?;
    let (least, most) = (size(least)?, size(most)?);
    ensure!(0 < least && least <= most, "MIN must lie from 1 to MAX");
    let doubling = iter::successors(Some(least), |size| size.checked_mul(2));
    Ok(Sizes(doubling.take_while(|&size| size <= most).collect()))
}

fn device(text: &str) -> Result<u32> {
    let index = match text.split_once(':').unwrap_or((text, "0")) {
        ("cuda" | "rocm", index) => Some(index),
        _ => None,
    };
    index.and_then(|index| index.parse().ok()).context("expected cuda:N or rocm:N, such as cuda:1")
}

fn seconds(text: &str) -> Result<Duration> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).context("expected a positive number of seconds")
}
