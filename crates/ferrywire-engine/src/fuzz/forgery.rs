//! Frames that are well formed, with any values in them.
//!
//! They are built as values and encoded as a peer would, so they follow the wire format when that changes.

use strum::VariantArray;

use super::Input;
use crate::error::{Error, Result};
use crate::kinds::{Atomic, AtomicOp, Path, Vendor};
use crate::os::mapping::FileName;
use crate::wire::verbs::{Notice, PortKey, PortKeys};
use crate::wire::{
    ChannelStep, Claim, DeviceId, Envelope, Export, ExportHandle, Exposure, Frame, GpuExposure,
    Introduction, Method, Target, fabric,
};

pub(super) struct Forger<'a, 'b> {
    pub(super) input: &'a mut Input<'b>,
    /// The start of a registration of the victim's, and its length.
    pub(super) window: (Target, usize),
}

impl Forger<'_, '_> {
    pub(super) fn frame(&mut self) -> Frame {
        let (send, receive, len) = (self.word(), self.word(), self.len());
        let (number, flag) = (self.word() as u32, self.flag());
        match self.input.below(30) {
            0..3 => Frame::Message { envelope: self.envelope(), len, send: send * u64::from(flag) },
            3..5 => Frame::Offer { envelope: self.envelope(), len, send, source: self.exposure() },
            5 => Frame::Accept { send, receive, len, method: self.method() },
            6 => Frame::Data { receive, len },
            7 => Frame::Wrote { receive, len, written: flag },
            8 => Frame::Bounced { receive, len, slot: number, buffer: self.exposure() },
            9 => Frame::Returned { slot: number },
            10 => {
                Frame::Done { send, result: self.result(), path: self.input.pick(Path::VARIANTS) }
            }
            11 => Frame::Abort { receive, result: self.result() },
            12 => Frame::Withdraw { send, ticket: self.ticket() },
            13 => Frame::Credit { bytes: len, full: flag },
            14 => Frame::Retire { export: send },
            15 => Frame::Get { target: self.target(), len, receive },
            16 => Frame::Atomic { target: self.target(), atomic: self.atomic(), receive },
            17 => Frame::Flush,
            18 => Frame::Flushed { result: self.result() },
            19 => Frame::Closed { ordinal: number, forced: flag },
            20 => Frame::Ping,
            21 => Frame::Paired { ring: send },
            22 => Frame::Gpu { device: self.device() },
            23 => Frame::Recalled { send, ticket: self.ticket(), result: self.result() },
            24 => {
                let (file, address) = (FileName { descriptor: send, inode: receive }, self.word());
                Frame::Neighbour {
                    introduction: Introduction {
                        pid: std::process::id(),
                        file,
                        address,
                        nonce: send,
                    },
                }
            }
            25 => Frame::Piece { receive },
            26 => Frame::Fetched { receive, old: send },
            27 => Frame::Fabric { notice: fabric::Notice::AskKey { target: self.target() } },
            28 => Frame::Channel { from: send, to: receive, step: self.channel_step() },
            _ => Frame::Rdma { notice: Notice::AskKeys { target: self.target() } },
        }
    }

    fn channel_step(&mut self) -> ChannelStep {
        let (mailbox, word, len) = (self.exposure().gpu().copied(), self.word(), self.len());
        let is_direct = self.flag();
        self.input.pick(&[
            ChannelStep::Offer { tag: word % 3, len, mailbox },
            ChannelStep::Accept { mailbox },
            ChannelStep::Confirm { is_direct },
            ChannelStep::Room { receive: word },
            ChannelStep::Sent,
            ChannelStep::TooLong,
            ChannelStep::Closed,
        ])
    }

    fn envelope(&mut self) -> Envelope {
        let (word, number) = (self.word(), self.word() as u32);
        match self.input.below(5) {
            0 => Envelope::Tag { tag: word % 3, ticket: self.ticket() },
            1 => {
                let reply = self.flag().then_some(word as u32);
                Envelope::Active { id: number, header_len: self.len(), reply }
            }
            2 => Envelope::Stream { ordinal: number },
            3 => Envelope::Put {
                target: self.target(),
                list_len: self.input.pick(&[0, 0, 12, 24, number]),
            },
            _ => Envelope::Reply { receive: word },
        }
    }

    fn method(&mut self) -> Method {
        match self.input.below(5) {
            0 => Method::Stream,
            1 => Method::Bounce,
            2 => Method::Stage,
            _ => {
                let (slot, generation) = (60 + self.word() as u32 % 512, self.word() as u32);
                let claim = Claim { slot, generation, chunk: self.len() };
                Method::Write { sink: self.exposure(), claim: self.flag().then_some(claim) }
            }
        }
    }

    fn exposure(&mut self) -> Exposure {
        let (address, vendor, flag) = (self.word(), self.input.pick(Vendor::VARIANTS), self.flag());
        let handle = ExportHandle::Ipc { words: [address; 8] };
        let export = flag.then_some(Export { id: address, base: address, handle });
        match self.input.below(6) {
            0 => Exposure::Hidden,
            5 => Exposure::Fabric { start: fabric::Remote { address, key: 1 } },
            1 => {
                let (device, ready, ticket) = (self.device(), self.word(), self.ticket());
                Exposure::Gpu { at: GpuExposure { address, device, export, ready, ticket } }
            }
            2 => {
                Exposure::Nic { address, keys: PortKeys([Some(PortKey { port: 0, key: 1 }), None]) }
            }
            _ => Exposure::Host { address, pinned: flag.then_some(vendor) },
        }
    }

    fn device(&mut self) -> DeviceId {
        DeviceId { vendor: self.input.pick(Vendor::VARIANTS), uuid: [1, 2] }
    }

    fn target(&mut self) -> Target {
        let (start, len) = self.window;
        match self.input.below(6) {
            0 => Target { slot: self.word() as u32, ..start },
            1 => Target { secret: self.word(), ..start },
            2 => Target { address: start.address.wrapping_add(self.word()), ..start },
            3 => Target { address: start.address + len as u64 - 8, ..start },
            _ => start,
        }
    }

    fn atomic(&mut self) -> Atomic {
        let (op, width) = (self.input.pick(AtomicOp::VARIANTS), self.input.pick(&[8, 4, 0, 3, 16]));
        Atomic { op, width, operand: self.word(), compare: self.word() }
    }

    fn result(&mut self) -> Result<()> {
        self.input.pick(&[Ok(()), Err(Error::CANCELED), Err(Error::REVOKED)])
    }

    fn ticket(&mut self) -> u32 {
        self.input.pick(&[0, 512, 513, 1023, 1024, u32::MAX])
    }

    fn len(&mut self) -> usize {
        self.word() as usize
    }

    fn flag(&mut self) -> bool {
        self.input.below(2) == 1
    }

    fn word(&mut self) -> u64 {
        self.input.word(&[self.window.1 as u64])
    }
}
