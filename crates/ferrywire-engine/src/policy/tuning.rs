//! The values that trade one speed for another. A name in brackets is the benchmark row that shows the effect.

use std::ops::Range;
use std::time::Duration;

// Eager or rendezvous: the shortest payloads that wait for their receives.

/// Cross-memory attach overtakes two copies through a ring here, on a Xeon (sweep/shm_reused).
pub(crate) const RENDEZVOUS_RING: usize = 12 << 10;
/// The same on an EPYC, whose virtual cores hide their chiplets. At 64 KiB the ring has 1.4 times the speed within a
/// chiplet and 0.9 between two; at 96 KiB it has 0.8 between two.
pub(crate) const RENDEZVOUS_AMD_RING: usize = (64 << 10) + 1;
/// A round trip must be earned back (sweep/tcp_reused).
pub(crate) const RENDEZVOUS_TCP: usize = (512 << 10) + 1;
/// One direct copy beats two staged ones at any size, but programs count on short sends completing before their receive
/// is posted.
pub(crate) const RENDEZVOUS_GPU: usize = (8 << 10) + 1;

// Frames on a link.

/// The longest payload that crosses a ring in one piece. Of a longer one, the reader copies a piece out while the next
/// goes in. Each piece costs it a cache miss that nothing hides, so the pieces grow with the payload.
pub(crate) const FRAGMENT: usize = 8 << 10;
/// The longest `Data` frame, so that other messages are not held up for long.
pub(crate) const LONGEST_DATA: usize = 1 << 20;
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

// Rings.

/// The longest answer whose lines are taken ahead of it. More would double the latency of 1 KiB on a Xeon.
pub(crate) const PREPARED: usize = 312;
/// How far ahead a run of short frames fetches lines. Further ahead, it would take them from under the writer (shm_rate_8).
pub(crate) const RUN_AHEAD: usize = 256;
/// From here on, a payload for a far reader earns back the fence that writing past the caches needs.
pub(crate) const WORTH_STREAMING: usize = 6 << 10;
/// An AMD core fetches lines that it lacks many at a time, but wins back those that it shares with the reader one by
/// one. So the reader is asked to take away the lines of records of these lengths (shm_bw_4k). Within a chiplet that delays shorter
/// ones, and makes the reader the slower side for longer ones.
pub(crate) const LOST_FAR: Range<usize> = 72..WORTH_STREAMING;
pub(crate) const LOST_NEAR: Range<usize> = 512..3 << 10;
/// A line takes 20 to 55 ns within a chiplet, and 100 ns or more between two.
pub(crate) const FAR: Duration = Duration::from_nanos(80);

// Cross-memory attach.

/// From here on two cores finish sooner than one, despite the frames that ask for help (shm_lat_64k, shm_bw_64k).
pub(crate) const SPLIT: usize = 26 << 10;
/// When both cores have work, shorter copies gain more from staying in one core's cache (sweep/shm_both_ways).
pub(crate) const SPLIT_SENDING: usize = 8 << 20;
/// Short enough that neither side waits long for the other's last.
pub(crate) const LONGEST_CHUNK: usize = 512 << 10;
/// What a receiver copies while the frames that ask for help go to and fro.
pub(crate) const HEAD_START: usize = 4 << 10;
/// A put or get this long pays for its own system call, and so many shorter ones share one (shm_scatter_4k).
pub(crate) const WORTH_A_CALL: usize = 64 << 10;
pub(crate) const ACCESSES_PER_CALL: usize = 256;

// GPUs.

/// From here on, two device copies and the changes of turn around them beat staging through the host.
pub(crate) const WORTH_BOUNCING: usize = 384 << 10;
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
/// Beyond this, a misaligned piece is faster as a driver copy: the kernel would move it byte by byte.
pub(crate) const LONGEST_MISALIGNED: usize = 16 << 20;
/// What mapping an allocation costs, and what one staged transfer costs beyond its bytes, both as bytes staged.
pub(crate) const COST_OF_MAPPING: usize = 2 << 20;
pub(crate) const COST_OF_TRANSFER: usize = 128 << 10;
/// A batch goes out by itself at this size, so that the GPU works while the caller posts more.
pub(crate) const FULL_PIECES: usize = 128;
pub(crate) const FULL_STAGED_BYTES: usize = 256 << 10;
/// Device memory for each worker. Half of it would cost a third of the bandwidth (gpu_async_bw_64m).
pub(crate) const BOUNCE_BUDGET: usize = 256 << 20;

// RDMA. These are estimates, for no NIC has been measured.

/// Registering costs tens of microseconds, which copying at 10 GB/s reaches at about this length.
pub(crate) const WORTH_PINNING: usize = 256 << 10;
/// From here on, a buffer that is registered already is read sooner than it is copied twice, despite the round trip.
pub(crate) const WORTH_READING: usize = 32 << 10;
/// A shorter host buffer is copied without a look for its registration, which takes a lock.
pub(crate) const WORTH_A_LOOK: usize = 2 << 10;
/// A read or write this long is not kept waiting for others to be chained with.
pub(crate) const WORTH_A_DOORBELL: usize = 64 << 10;
/// Each further rail costs as much again.
pub(crate) const WORTH_STRIPING: usize = 2 << 20;
/// The most bytes in one request, so that a long job is shared evenly between rails.
pub(crate) const STRIPE: usize = 512 << 10;

// One turn of progress. The limits keep a fast peer from holding up the worker's other duties.

pub(crate) const FRAMES_WRITTEN: usize = 256;
/// The application then deals with these while the sender writes more (shm_rate_8).
pub(crate) const FRAMES_READ: usize = 32;
pub(crate) const SOCKET_READS: usize = 16;
/// What one transfer copies with the CPU.
pub(crate) const BYTES_PER_TURN: usize = 2 << 20;
/// Turns between two looks at the poller, when every link is polled anyway and when some are not. It is also looked at
/// whenever the clock has moved, so that a program that seldom progresses misses nothing (scale/shm_idle).
pub(crate) const POLL_SELDOM: u64 = 4096;
pub(crate) const POLL_OFTEN: u64 = 64;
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
/// How long an application may go without progress before its worker is visited, if that has work in hand. A look at
/// one that does progress takes about 10 us from its core.
pub(crate) const PROMPTLY: Duration = Duration::from_millis(2);
/// The same if it has only network links to read.
pub(crate) const LEISURELY: Duration = Duration::from_millis(100);
