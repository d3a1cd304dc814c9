//! A ring allreduce (a sum) between processes on this machine, verified on every iteration.
//!
//! ```sh
//! cargo run --release --example ring_allreduce -- [KIND [RANKS [NUMBERS]]]
//! ```
//!
//! KIND is host (the default), pinned, device, pool, virtual or managed. Ranks take the GPUs in
//! turn. Each iteration allocates its output afresh and sends slices of it. Messages go straight
//! from and to that memory; the additions, which an application would give to a kernel, are done
//! on the host.
#![forbid(unsafe_code)]

use std::env;
use std::io::{self, Read, Write};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use ferrywire::{Address, Config, Context, Endpoint, Memory, MemoryKind, Request, Worker};

const ITERATIONS: usize = 10;
/// The variable by which a child process learns its rank.
const RANK: &str = "RING_ALLREDUCE_RANK";
/// A neighbour that is silent for this long is taken to have died.
const PATIENCE: Duration = Duration::from_secs(60);

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

struct Job {
    kind: MemoryKind,
    ranks: usize,
    numbers: usize,
}

struct Ring {
    job: Job,
    rank: usize,
    device: u32,
    worker: Worker,
    right: Endpoint,
}

fn main() -> ExitCode {
    let outcome = Job::from_arguments().and_then(|job| match env::var(RANK) {
        Ok(rank) => Ring::join(job, rank.parse()?)?.run(),
        Err(_) => job.launch(),
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("ring_allreduce: {error}");
    ExitCode::FAILURE
}

impl Ring {
    fn run(self) -> Result<()> {
        let Job { ranks, numbers, .. } = self.job;
        for iteration in 0..ITERATIONS {
            let input =
                |rank: usize, index: usize| ((rank + 1) * (index % 1009) + iteration) as u64;
            let mut output = self.allocate(numbers)?;
            output
                .write(0, &(0..numbers).map(|index| input(self.rank, index)).collect::<Vec<_>>())?;

            let sums = self.allreduce(output)?.to_vec::<u64>()?;
            let sum = |index| (0..ranks).map(|rank| input(rank, index)).sum::<u64>();
            if let Some(index) = (0..numbers).find(|&index| sums[index] != sum(index)) {
                return Err(format!(
                    "rank {}: sum {index} of iteration {iteration} is wrong",
                    self.rank
                )
                .into());
            }
        }
        for sent in self.right.traffic() {
            let (memory, path) = (sent.memory.name(), sent.path.name());
            println!("rank {} sent {} bytes of {memory} memory by {path}", self.rank, sent.bytes);
        }
        // A peer that has left already needed nothing more from this rank.
        self.right.close().done_within(PATIENCE);
        Ok(())
    }

    fn allreduce(&self, mut output: Memory) -> Result<Memory> {
        let Job { ranks, numbers, .. } = self.job;
        let mut slices = Vec::new();
        for index in (0..ranks).rev() {
            slices.push(output.split_off(numbers * index / ranks * size_of::<u64>())?);
        }
        // Each step sends the first slice and receives the second, which the next step sends on.
        slices.rotate_left(ranks - 1 - self.rank);

        let mut scratch = self.allocate(numbers.div_ceil(ranks))?;
        for _ in 1..ranks {
            let receive = self.worker.receive(0, u64::MAX, scratch);
            let send = self.right.send(0, slices.remove(0));
            scratch = self.finish(receive)?;
            slices.push(self.finish(send)?);

            let mut sums = slices[0].to_vec::<u64>()?;
            sums.iter_mut().zip(scratch.to_vec::<u64>()?).for_each(|(sum, part)| *sum += part);
            slices[0].write(0, &sums)?;
        }
        for _ in 1..ranks {
            let receive = self.worker.receive(1, u64::MAX, slices.remove(1));
            let send = self.right.send(1, slices.remove(0));
            slices.insert(0, self.finish(receive)?);
            slices.push(self.finish(send)?);
        }

        slices.sort_by_key(|slice| (slice.as_ptr(), slice.len()));
        for slice in slices {
            output.join(slice).map_err(|_| "the slices do not make a whole")?;
        }
        Ok(output)
    }

    fn finish(&self, request: Request<Memory>) -> Result<Memory> {
        if !request.done_within(PATIENCE) {
            return Err(format!("rank {}: a neighbour has stopped", self.rank).into());
        }
        Ok(request.wait()?.buffer)
    }

    fn allocate(&self, numbers: usize) -> Result<Memory> {
        Ok(Memory::new(self.job.kind, self.device, numbers * size_of::<u64>())?)
    }

    /// Gives the launcher this rank's address, and gets the right-hand neighbour's.
    fn join(job: Job, rank: usize) -> Result<Self> {
        let device = if job.kind == MemoryKind::Host { 0 } else { rank % ferrywire::gpus()?.len() };
        let worker = Context::new(Config::from_env()?.with("NET_DEVICES", "lo")?)?.worker()?;
        let address = worker.address().to_bytes();
        let mut out = io::stdout();
        out.write_all(&[&address.len().to_ne_bytes()[..], &address].concat())?;
        out.flush()?;

        let mut neighbour = Vec::new();
        io::stdin().read_to_end(&mut neighbour)?;
        let right = worker.connect(&Address::from_bytes(&neighbour)?)?;
        Ok(Self { job, rank, device: device as u32, worker, right })
    }
}

impl Job {
    fn from_arguments() -> Result<Self> {
        let argument = |index, default: &str| env::args().nth(index).unwrap_or(default.into());
        let count = |index, default| {
            argument(index, default).parse().ok().filter(|&count: &usize| count > 0)
        };
        let kind = MemoryKind::ALL.iter().copied().find(|kind| kind.name() == argument(1, "host"));
        Ok(Self {
            kind: kind.ok_or("KIND must be host, pinned, device, pool, virtual or managed")?,
            ranks: count(2, "4").ok_or("RANKS must be a positive number")?,
            numbers: count(3, "1000003").ok_or("NUMBERS must be a positive number")?,
        })
    }

    /// Starts the ranks and passes their addresses round.
    fn launch(&self) -> Result<()> {
        if self.kind != MemoryKind::Host {
            ferrywire::gpus()?;
        }
        let mut command = Command::new(env::current_exe()?);
        command.args(env::args().skip(1)).stdin(Stdio::piped()).stdout(Stdio::piped());
        let spawn = |rank: usize| command.env(RANK, rank.to_string()).spawn();
        let mut children = (0..self.ranks).map(spawn).collect::<io::Result<Vec<_>>>()?;

        for rank in 0..self.ranks {
            let mut to = children[rank].stdin.take().ok_or("no pipe")?;
            let from = children[(rank + 1) % self.ranks].stdout.as_mut().ok_or("no pipe")?;
            let mut len = [0; size_of::<usize>()];
            from.read_exact(&mut len).map_err(|_| "a rank did not start")?;
            io::copy(&mut from.take(usize::from_ne_bytes(len) as u64), &mut to)?;
        }
        let mut verified = true;
        for child in children {
            let output = child.wait_with_output()?;
            io::stdout().write_all(&output.stdout)?;
            verified &= output.status.success();
        }
        if !verified {
            return Err("a rank failed".into());
        }
        println!("verified {ITERATIONS} sums of {} numbers on {} ranks", self.numbers, self.ranks);
        Ok(())
    }
}
