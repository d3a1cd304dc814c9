//! The values that trade one speed for another. A name in brackets is the benchmark row that shows the effect.

use std::ops::Range;
use std::time::Duration;

// Eager or rendezvous: the shortest payloads that wait for their receives.

/// Cross-memory attach overtakes two copies through a ring here, on a Xeon, for a source that has just been written
/// (sweep/shm_rewritten). One that never changes stays in the receiver's cache, and would gain from 12 KiB on.
pub(crate) const RENDEZVOUS_RING: usize = (32 << 10) + 1;
/// An EPYC is slow to rewrite a source that another core has read, so there the ring is three times as fast for as long as it
/// holds a message at once. A source that never changes loses a fifth between chiplets, and more in an exchange.
pub(crate) const RENDEZVOUS_AMD_RING: usize = (128 << 10) + 1;
/// A sender that only waits may as well copy, and then rewrites a source that no other core has read (mpi/patterns). UCX does so up
/// to the same length, and programs have come to count on such an `MPI_Send` returning before its receive is posted.
pub(crate) const RENDEZVOUS_BLOCKING: usize = 256 << 10;
/// Among many local peers these limits are lower, so that the rings of an all-to-all stay in the cache.
pub(crate) const EAGER_FROM_ALL: usize = 512 << 10;
/// Programs count on sends under 12 KiB completing before their receive is posted. That yields only to the memory that an
/// all-to-all's early messages may take (scale/ranks_256).
pub(crate) const RENDEZVOUS_CROWDED: usize = 12 << 10;
pub(crate) const EARLY_FROM_ALL: usize = 2 << 20;
/// A generic datatype goes through the link either way, so waiting spares only the copy of one that comes early (mpi/strided).
pub(crate) const RENDEZVOUS_PACKED: usize = (64 << 10) + 1;
/// A round trip must be earned back (sweep/tcp_reused).
pub(crate) const RENDEZVOUS_TCP: usize = (512 << 10) + 1;
/// Programs count on shorter sends completing before their receive is posted.
pub(crate) const RENDEZVOUS_GPU: usize = (8 << 10) + 1;
/// Cross-memory attach earns a round trip over loopback back from here on.
pub(crate) const RENDEZVOUS_BESIDE_TCP: usize = (64 << 10) + 1;

// Frames on a link.

/// The longest payload that crosses a ring in one piece. Of a longer one, the reader copies a piece out while the next
/// goes in. Each piece costs it a cache miss that nothing hides, so the pieces grow with the payload.
pub(crate) const FRAGMENT: usize = 8 << 10;
/// The longest `Data` frame, so that other messages are not held up for long.
pub(crate) const LONGEST_DATA: usize = 1 << 20;
/// What is packed of an eager generic message that the link has no room for.
pub(crate) const MOST_PACKED_AHEAD: usize = RENDEZVOUS_TCP;
/// Credit is more than a link can hold in flight, so that it alone never stalls a receiver that keeps up.
pub(crate) const RING_WINDOW: usize = 1 << 20;
pub(crate) const NETWORK_WINDOW: usize = 8 << 20;
/// A burst is written to a socket when this much has gathered, without waiting for progress (tcp_rate_8).
pub(crate) const FULL_BURST: u64 = 32 << 10;
/// A shorter payload is read through a socket's buffer, together with the frames behind it.
pub(crate) const WORTH_PLACING: usize = 8 << 10;
/// A payload up to this long is copied, which is cheaper than giving the kernel one more piece to walk.
pub(crate) const COPIED_FOR_SOCKET: usize = 4 << 10;
/// After a payload that was read into place, another is likely. Reading little more than its header leaves the rest
/// of that one to land in place too.
pub(crate) const READ_AHEAD: usize = 256;

// Several flows for one TCP link.

/// The most of a payload that goes to one flow at a time. A socket's buffers must hold it while other flows have their turn.
/// The simulator's messages are short.
pub(crate) const LONGEST_STRIPE: usize =
    if cfg!(feature = "simulation") { 16 << 10 } else { 256 << 10 };
/// Anything shorter would not earn back the system calls for a header that travels apart.
pub(crate) const SHORTEST_STRIPE: usize = LONGEST_STRIPE / 2 - 1;
const _: () = assert!(SHORTEST_STRIPE > COPIED_FOR_SOCKET, "only lent bytes can be made void");
/// A link gets more flows when such payloads add up to this.
pub(crate) const WORTH_FLOWS: usize = if cfg!(feature = "simulation") { 1 } else { 4 << 20 };
/// Its rails share so many, since a bond, a routed fabric or a cloud gives one flow only part of an interface's speed.
pub(crate) const FLOWS: usize = 4;
/// With more rails than that, each has one.
pub(crate) const MAX_FLOWS: usize = 8;
/// The descriptors that a worker spends on further flows, and up to how many it does so for a rail that has a flow already.
pub(crate) const ADDED_FLOWS: usize = 64;
pub(crate) const ADDED_ON_ONE_RAIL: usize = 16;
/// Stripes are read in order, so an interface is left out if the first flow's is more than so many times as fast.
pub(crate) const SLOW_INTERFACE: u32 = 2;
/// The same for a flow's measured rate, which is less exact. It is judged once it has been at work for so long that bursts and
/// late acknowledgements no longer tell, and all are tried again when the link has carried so many more bytes.
pub(crate) const SLOW_FLOW: f64 = 4.0;
pub(crate) const FLOW_TRIAL: Duration = Duration::from_millis(250);
pub(crate) const FLOW_RETRIAL: usize = 4 << 30;

// Rings.

/// What a ring takes at first, and what all of a worker's may grow to: 12 at full length, or 255 as they began (scale/ranks_256).
pub(crate) const FIRST_LAP: usize = 12 << 10;
pub(crate) const LAP_BUDGET: usize = 3 << 20;
/// What the laps of its busy rings add up to while their readers keep up, since as much again comes in (mpi/patterns). Ending a
/// lap costs both sides a cache miss, so it still holds so many records.
pub(crate) const CACHED_LAPS: usize = 768 << 10;
pub(crate) const RECORDS_IN_A_LAP: usize = 8;
/// While the budget is spent, a ring shrinks when a lap has taken so many milliseconds.
pub(crate) const IDLE_LAP: u64 = 1000;
/// With up to so many local peers, sockets stay open to tell of a death at once. More are probed.
pub(crate) const MOST_WATCHED: usize = 4;
/// The longest answer whose lines are taken ahead of it. More would double the latency of 1 KiB on a Xeon.
pub(crate) const PREPARED: usize = 312;
/// How far ahead a run of short frames fetches lines. Further ahead, it would take them from under the writer (shm_rate_8).
pub(crate) const RUN_AHEAD: usize = 256;
/// From here on a packed payload begins a cache line, so that the application's blocks do not straddle two (mpi/strided), and none of its
/// many stores goes to the line that the reader polls.
pub(crate) const WORTH_ALIGNING: usize = 64;
/// What is fetched of a message before the application's code unpacks it (mpi/strided).
pub(crate) const UNPACKED_AHEAD: usize = 1 << 10;
/// From here on, a payload for a far reader earns back the fence that writing past the caches needs.
pub(crate) const WORTH_STREAMING: usize = 6 << 10;
/// An AMD core fetches lines that it lacks many at a time, but wins back those that it shares with the reader one by
/// one. So the reader is asked to take away the lines of records from these lengths on (shm_bw_4k). Within a chiplet it would delay
/// shorter ones. Zen 4 writes longer ones at a third of the speed without it.
pub(crate) const LOST_FAR: usize = 72;
pub(crate) const LOST_NEAR: usize = 512;
/// A line takes 20 to 55 ns within a chiplet, and 100 ns or more between two.
pub(crate) const FAR: Duration = Duration::from_nanos(80);

// Cross-memory attach.

/// From here on two cores finish sooner than one, despite the frames that ask for help (shm_lat_64k, shm_bw_64k).
pub(crate) const SPLIT: usize = 26 << 10;
/// When both cores have work, only one that ends its own early takes a share. Shorter copies do not earn the asking back (mpi/patterns).
pub(crate) const SPLIT_SENDING: usize = 128 << 10;
/// That holds for so many copies after the last with sends in flight, since a halo's late faces come from busy peers (mpi/patterns).
pub(crate) const EXCHANGING: u8 = 8;
/// Short enough that neither side waits long for the other's last.
pub(crate) const LONGEST_CHUNK: usize = 512 << 10;
/// What a receiver copies while the frames that ask for help go to and fro.
pub(crate) const HEAD_START: usize = 4 << 10;
/// A put or get this long pays for its own system call, and so many shorter ones share one (shm_scatter_4k).
pub(crate) const WORTH_A_CALL: usize = 64 << 10;
pub(crate) const ACCESSES_PER_CALL: usize = 256;
/// Moving memory into a huge page takes at least as long as copying so much of it, and speeds later copies up by up to a quarter
/// (mpi/patterns).
pub(crate) const WORTH_A_HUGE_PAGE: usize = 8 << 20;
/// That takes dozens of copies to earn back, which may never come. So a worker spends only so long on it, and a microsecond more for
/// so many bytes that it copies, which is 3% of the time at 8 GB/s (shm_bw_64m).
pub(crate) const PROMOTING: Duration = Duration::from_millis(16);
pub(crate) const COPIED_FOR_A_MICROSECOND: u64 = 256 << 10;

// GPUs.

/// From here on, two device copies and the changes of turn around them beat streaming through the link, and the ring in host
/// memory. Without turns they always do.
pub(crate) const WORTH_BOUNCING: usize = 384 << 10;
pub(crate) const WORTH_TWO_TURNS: usize = 2 << 20;
/// Eager payloads are staged ahead of their turn for this many messages.
pub(crate) const STAGED_AHEAD: usize = 256;
/// A long one is downloaded in pieces this long, so many ahead of the link, and for so many sends at a time.
pub(crate) const STAGE: usize = 256 << 10;
pub(crate) const STAGES_AHEAD: usize = 8;
pub(crate) const SENDS_AHEAD: usize = 16;
/// How long after its last offer a leading sender has to start its copies. Taking over costs the GPU two changes of
/// turn, which is wasted on a sender that is only posting more, or waiting for a short kernel (sweep/gpu_busy_sender).
pub(crate) const TAKEOVER: Duration = Duration::from_millis(1);
/// GPU traffic counts as going both ways for so many milliseconds after our last offer (gpu_lat_1m).
pub(crate) const BOTH_WAYS: u64 = 20;
/// The milliseconds for which a path that has failed with a peer is left alone.
pub(crate) const RETRY_AFTER: u64 = 1000;
/// The longest plain upload that the driver puts on the compute engine.
pub(crate) const SHORT_UPLOAD: usize = 24 << 10;
/// From this many pieces, one kernel beats a copy each (2 us) even if it must wait for the compute engine's turn.
pub(crate) const WORTH_A_TURN: usize = 96;
/// The same where there are no turns: a launch takes 2 to 3 us of the host's time, and so does each copy.
pub(crate) const WORTH_A_LAUNCH: usize = 3;
/// From here on, a driver call for each piece costs little beside its bytes. The copy engines then take those that leave
/// the GPU.
pub(crate) const LONG_COPY: usize = 1 << 20;
/// A launch has at most so many blocks, each of which costs two atomics on one word (gpu_bw_64m). One that waits for a peer
/// must leave room for that peer's.
pub(crate) const MOST_BLOCKS: usize = 2048;
pub(crate) const MOST_WAITING_BLOCKS: usize = 128;
/// A queue keeps a graph for each of so many grids. Making one takes about 40 us, and changing its grid 1.5 (mps_halo_128k).
pub(crate) const MOST_GRAPHS: usize = 16;
/// About one block for each multiprocessor. Beyond that, a second round in a block costs less than another block's fence (mps_lat_4m).
pub(crate) const ONE_WAVE: usize = 128;
/// How long a launch may take before it is revoked: longer than a change of turn, and than the copy engines would need.
pub(crate) const STALL: Duration = Duration::from_millis(1);
pub(crate) const STALL_PER_PIECE: Duration = Duration::from_micros(6);
pub(crate) const STALL_PER_MIB: Duration = Duration::from_micros(500);
/// The microseconds for which a short GPU message is on offer before it is staged after all, which would take about as
/// long, and for each such message ahead of it.
pub(crate) const GRACE: u64 = 20;
pub(crate) const GRACE_PER_MESSAGE: u64 = 2;
/// When those offers are not taken, up to so many messages are staged between two of them.
pub(crate) const MOST_STAGED_BETWEEN: u32 = 255;
/// What mapping an allocation costs, and what one staged transfer costs beyond its bytes, both as bytes staged.
pub(crate) const COST_OF_MAPPING: usize = 2 << 20;
pub(crate) const COST_OF_TRANSFER: usize = 128 << 10;
/// A batch goes out by itself at this size, so that the GPU works while the caller posts more.
pub(crate) const FULL_PIECES: usize = 512;
pub(crate) const FULL_STAGED_BYTES: usize = 256 << 10;
pub(crate) const FULL_FILL: usize = 8 << 20;
/// The device ring. Where processes take turns, half as many segments cost a third of the bandwidth (gpu_async_bw_64m).
pub(crate) const RING_SEGMENT: usize = 32 << 20;
pub(crate) const MOST_SEGMENTS: usize = 8;
/// Otherwise a peer has this much of it at a time, which is 40 us of NVLink, in chunks of this length.
pub(crate) const RING_SHARE: usize = 16 << 20;
pub(crate) const RING_CHUNK: usize = 4 << 20;
/// The ring in host memory, all of which one peer may have. A chunk is 10 us of the bus, during which the one before it is
/// uploaded (gpu_async_halo_128k).
pub(crate) const HOST_SEGMENT: usize = 4 << 20;
pub(crate) const HOST_CHUNK: usize = 512 << 10;
/// An offer of up to this length is copied into the ring at once. The receiver's launch then overlaps the sender's, and one
/// way takes 12 us in place of 18 (mps_async_lat_64k).
pub(crate) const LONGEST_STAND_IN: usize = 2 << 20;
/// Such offers are a burst if no turn comes between them, and no more than so many microseconds (mps_async_halo_128k).
pub(crate) const BURST_GAP: u64 = 20;
/// Puts and gets of up to [`LONG_COPY`] bytes each are gathered into lists of so many, or of so many bytes (mps_pull_4k).
pub(crate) const FULL_LIST: usize = 512;
pub(crate) const FULL_LIST_BYTES: usize = 16 << 20;

/// A channel's message is cut into stripes of this length, which one block moves in one round, unless that would take more blocks
/// than these. They may all be waiting, so they leave most of a GPU to a peer on it.
pub(crate) const CHANNEL_STRIPE: usize = 16 << 10;
pub(crate) const CHANNEL_BLOCKS: usize = 64;
/// For so long after a GPU stream's last step with the worker, its next is expected at any moment. After that, a long kernel is
/// probably ahead of it.
pub(crate) const LIVELY: Duration = Duration::from_millis(2);

// RDMA. These are estimates, for no NIC has been measured.

/// Registering costs tens of microseconds, which copying at 10 GB/s reaches at about this length.
pub(crate) const WORTH_PINNING: usize = 256 << 10;
/// From here on, a buffer that is registered already is read sooner than it is copied twice, despite the round trip.
pub(crate) const WORTH_READING: usize = 32 << 10;
/// A shorter host buffer is copied without a look for its registration, which takes a lock.
pub(crate) const WORTH_A_LOOK: usize = 2 << 10;
/// A read or write this long is not kept waiting for others to be chained with.
pub(crate) const WORTH_A_DOORBELL: usize = 64 << 10;
/// Each further rail costs a registration, and a queue pair.
pub(crate) const WORTH_STRIPING: usize = 2 << 20;
/// A job is not cut into shorter pieces to share it between rails, and a chain this long is posted at once.
pub(crate) const STRIPE: usize = 512 << 10;

// One turn of progress. The limits keep a fast peer from holding up the worker's other duties.

pub(crate) const FRAMES_WRITTEN: usize = 256;
/// A ring whose reader keeps up is never full. Its writer would serve no other peer meanwhile, and in a cycle of three ranks one
/// would always be idle (mpi/patterns).
pub(crate) const BYTES_WRITTEN: u64 = 128 << 10;
/// The application then deals with these while the sender writes more (shm_rate_8).
pub(crate) const FRAMES_READ: usize = 32;
pub(crate) const SOCKET_READS: usize = 16;
/// What one transfer copies with the CPU. In the service thread's turn, one copies a chunk.
pub(crate) const BYTES_PER_TURN: usize = 2 << 20;
/// Turns between two looks at the poller, when every link is polled anyway and when some are not. It is also looked at
/// as the clock moves (scale/shm_idle).
pub(crate) const POLL_SELDOM: u64 = 4096;
pub(crate) const POLL_OFTEN: u64 = 64;
/// The same while a target's service thread may have to be called, or a crowd of links to be cooled.
pub(crate) const POLL_SOON: u64 = 512;
/// Looking at more rings than this takes longer than a message through the mailbox (scale/ranks_256).
pub(crate) const CROWD: usize = 32;
/// Beyond this many, asking the poller is cheaper than trying each socket.
pub(crate) const MAX_HOT_SOCKETS: usize = 2;
/// So many rings stay polled however quiet they are.
pub(crate) const ALWAYS_HOT: usize = 4;
/// How long a worker is idle before it arms itself. Until then an application that polls needs no doorbells, which cost
/// its peers a system call for each message.
pub(crate) const DOZE: Duration = Duration::from_micros(20);
/// The milliseconds between two looks at dials, quiet links and closes, and between two rounds of tidying.
pub(crate) const TICK: u64 = 20;
pub(crate) const TIDY: u64 = 250;
/// The same for an application that has only local peers, and computes between short exchanges (mpi/patterns). Finding a death may
/// take two rounds, and is promised within a second.
pub(crate) const TIDY_BETWEEN_PHASES: u64 = 500;

// The service thread.

/// A posted receive of this length is matched while its application is away.
pub(crate) const WORTH_OVERLAPPING: usize = 64 << 10;
/// How long a target may be silent before its service thread is called, which takes 15 us. That doubles up to the second.
pub(crate) const SILENCE: Range<Duration> = Duration::from_micros(100)..Duration::from_millis(100);
/// How long that thread then waits for the peer's next frame before it goes to sleep: about what waking costs, or with GPU
/// memory, what the peer's copy takes.
pub(crate) const LINGER: [Duration; 2] = [Duration::from_micros(20), Duration::from_micros(200)];
/// How long an application may go without progress before its worker is visited, if that has work in hand. A look at
/// one that does progress takes about 10 us from its core.
pub(crate) const PROMPTLY: Duration = Duration::from_millis(2);
/// The same while a GPU stream may be waiting for it.
pub(crate) const AT_ONCE: Duration = Duration::from_micros(50);
/// The same if it has only network links to read.
pub(crate) const LEISURELY: Duration = Duration::from_millis(100);
