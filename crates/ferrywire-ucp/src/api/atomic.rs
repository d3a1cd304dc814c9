//! Atomic operations: the current call, and the older ones that take their operand by value.

use std::ffi::c_uint;

use ferrywire_engine::{Atomic, AtomicOp, Buffer, MemoryKind, RemoteKey};

use super::compat::{Old, detach};
use crate::abi::*;
use crate::datatype::{Data, Datatype, said_to_be_host};
use crate::pointer::{Handle, Param, get};
use crate::status::{Outcome, Reply, Status, invalid};
use crate::worker::{Endpoint, Worker};

#[unsafe(no_mangle)]
extern "C" fn ucp_atomic_op_nbx(
    endpoint: Handle<Endpoint>,
    opcode: c_uint,
    operand: Data,
    count: usize,
    remote: u64,
    key: Handle<RemoteKey>,
    param: Param,
) -> Reply {
    Reply::of(|| {
        let (worker, _) = endpoint.route()?;
        let width = Datatype::of(param).element().filter(|_| count == 1).unwrap_or(0);
        let word = Word::new(endpoint, remote, key, width)?;
        let _guard = worker.lock();
        let value = read(worker, operand, width, said_to_be_host(param))?;
        let result = get!(param, reply_buffer if UCP_OP_ATTR_FIELD_REPLY_BUFFER);
        // SAFETY: UCP's contract.
        let result = result.map(|result| unsafe { Data::from_raw(result) });
        word.apply(operation(opcode)?, value, result, param)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_atomic_post(
    endpoint: Handle<Endpoint>,
    opcode: c_uint,
    value: u64,
    width: usize,
    remote: u64,
    key: Handle<RemoteKey>,
) -> Status {
    let reply = Reply::of(|| {
        let op = match opcode {
            UCP_ATOMIC_POST_OP_ADD => AtomicOp::Add,
            UCP_ATOMIC_POST_OP_AND => AtomicOp::And,
            UCP_ATOMIC_POST_OP_OR => AtomicOp::Or,
            UCP_ATOMIC_POST_OP_XOR => AtomicOp::Xor,
            _ => return Err(invalid!("{opcode} is not an atomic operation to post")),
        };
        Word::new(endpoint, remote, key, width)?.apply(op, value, None, Param::NONE)
    });
    detach(reply).started()
}

/// The older fetching opcodes have the numbers of the current ones.
const _: () = assert!(
    UCP_ATOMIC_FETCH_OP_FADD == UCP_ATOMIC_OP_ADD
        && UCP_ATOMIC_FETCH_OP_SWAP == UCP_ATOMIC_OP_SWAP
        && UCP_ATOMIC_FETCH_OP_CSWAP == UCP_ATOMIC_OP_CSWAP
        && UCP_ATOMIC_FETCH_OP_FAND == UCP_ATOMIC_OP_AND
        && UCP_ATOMIC_FETCH_OP_FOR == UCP_ATOMIC_OP_OR
        && UCP_ATOMIC_FETCH_OP_FXOR == UCP_ATOMIC_OP_XOR
);

#[unsafe(no_mangle)]
extern "C" fn ucp_atomic_fetch_nb(
    endpoint: Handle<Endpoint>,
    opcode: c_uint,
    value: u64,
    result: Data,
    width: usize,
    remote: u64,
    key: Handle<RemoteKey>,
    callback: Option<OldSendCallback>,
) -> Reply {
    Old::bytes().on_send(callback).call(|param| {
        let word = Word::new(endpoint, remote, key, width);
        Reply::of(|| word?.apply(operation(opcode)?, value, Some(result), param))
    })
}

/// The oldest calls, for one width. Those that fetch block until they have their result.
macro_rules! fixed_width {
    ($word:ty: $add:ident, $fadd:ident, $swap:ident, $cswap:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $add(
            endpoint: Handle<Endpoint>,
            value: $word,
            remote: u64,
            key: Handle<RemoteKey>,
        ) -> Status {
            let width = size_of::<$word>();
            ucp_atomic_post(endpoint, UCP_ATOMIC_POST_OP_ADD, value.into(), width, remote, key)
        }

        fixed_width!($word: $fadd(value) => Add, value, 0);
        fixed_width!($word: $swap(value) => Swap, value, 0);
        fixed_width!($word: $cswap(compare, value) => CompareSwap, value, compare.into());
    };
    ($word:ty: $name:ident($($arg:ident),*) => $op:ident, $operand:ident, $compare:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            endpoint: Handle<Endpoint>,
            $($arg: $word,)*
            remote: u64,
            key: Handle<RemoteKey>,
            result: Data,
        ) -> Status {
            let fetch = || {
                let word = Word::new(endpoint, remote, key, size_of::<$word>())?;
                let reply =
                    word.start(AtomicOp::$op, $operand.into(), $compare, Some(result), Param::NONE)?;
                Ok(word.worker.block_on(reply))
            };
            fetch().unwrap_or_else(|status| status)
        }
    };
}

fixed_width!(u32: ucp_atomic_add32, ucp_atomic_fadd32, ucp_atomic_swap32, ucp_atomic_cswap32);
fixed_width!(u64: ucp_atomic_add64, ucp_atomic_fadd64, ucp_atomic_swap64, ucp_atomic_cswap64);

/// A word in a peer's memory.
struct Word<'a> {
    worker: &'a Worker,
    endpoint: ferrywire_engine::EndpointId,
    remote: u64,
    key: &'a RemoteKey,
    width: usize,
}

impl Word<'_> {
    #[inline]
    fn new(
        endpoint: Handle<Endpoint>,
        remote: u64,
        key: Handle<RemoteKey>,
        width: usize,
    ) -> Outcome<Self> {
        if !matches!(width, 4 | 8) {
            return Err(invalid!("an atomic operation takes one contiguous word of 4 or 8 bytes"));
        }
        let (worker, endpoint) = endpoint.route()?;
        Ok(Self { worker, endpoint, remote, key: key.get()?, width })
    }

    /// For compare-and-swap, `value` is what to expect and `result` holds what to store.
    #[inline]
    fn apply(
        &self,
        op: AtomicOp,
        value: u64,
        result: Option<Data>,
        param: Param,
    ) -> Outcome<Reply> {
        match (op, result) {
            (AtomicOp::Swap | AtomicOp::CompareSwap, None) => {
                Err(invalid!("an atomic swap needs a reply_buffer"))
            }
            (AtomicOp::CompareSwap, Some(new)) => {
                let _guard = self.worker.lock();
                self.start(op, read(self.worker, new, self.width, false)?, value, result, param)
            }
            _ => self.start(op, value, 0, result, param),
        }
    }

    #[inline]
    fn start(
        &self,
        op: AtomicOp,
        operand: u64,
        compare: u64,
        result: Option<Data>,
        param: Param,
    ) -> Outcome<Reply> {
        let Self { worker, endpoint, remote, key, width } = *self;
        let _guard = worker.lock();
        worker.may_wait(param)?;
        let fetched = result.map(|result| result.bytes(width, false)).transpose()?;
        let atomic = Atomic { op, width, operand, compare };
        Ok(worker.control(param, |engine, token| {
            engine.atomic(endpoint, atomic, remote, key, fetched, token)
        }))
    }
}

fn operation(opcode: c_uint) -> Outcome<AtomicOp> {
    Ok(match opcode {
        UCP_ATOMIC_OP_ADD => AtomicOp::Add,
        UCP_ATOMIC_OP_SWAP => AtomicOp::Swap,
        UCP_ATOMIC_OP_CSWAP => AtomicOp::CompareSwap,
        UCP_ATOMIC_OP_AND => AtomicOp::And,
        UCP_ATOMIC_OP_OR => AtomicOp::Or,
        UCP_ATOMIC_OP_XOR => AtomicOp::Xor,
        _ => return Err(invalid!("{opcode} is not an atomic operation")),
    })
}

/// Reads an operand of 4 or 8 bytes now, from any kind of memory: the caller may reuse it at once.
#[inline]
fn read(worker: &Worker, operand: Data, width: usize, host: bool) -> Outcome<u64> {
    let from = operand.bytes(width, host)?;
    let mut copy = [0_u8; 8];
    let mut word = operand.raw().cast::<u8>();
    if !matches!(from.kind(), MemoryKind::Host | MemoryKind::Pinned) {
        word = copy.as_mut_ptr();
        // SAFETY: `copy` outlives the operation, which ends within `run`.
        let to = unsafe { Buffer::host(word, width) }?;
        worker.engine().run(|engine, token| engine.copy(from, to, token)).result?;
    }
    // SAFETY: `word` has `width` bytes of host memory.
    Ok(unsafe {
        match width {
            4 => word.cast::<u32>().read_unaligned().into(),
            _ => word.cast::<u64>().read_unaligned(),
        }
    })
}
