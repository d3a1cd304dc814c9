//! What an application would ask of CUDA: a stream, a kernel, and graphs of its work.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use anyhow::{Result, anyhow, ensure};
use ferrywire::{GpuStream, Vendor};
use ferrywire_sys::cuda::*;
use ferrywire_sys::step_kernel::{NAME, Step, THREADS};

const KERNEL: &str = concat!(include_str!("step.ptx"), "\0");

/// In a device's shared context, which it makes the thread's.
pub struct Stream {
    cuda: Cuda,
    context: CUcontext,
    handle: CUstream,
    kernel: CUfunction,
    graphs: Vec<CUgraphExec>,
}

/// Names one of a stream's graphs.
#[derive(Clone, Copy)]
pub struct Graph(usize);

macro_rules! call {
    ($cuda:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: pointers are to locals of the declared types, and handles come from this driver and are live.
        let code = unsafe { ($cuda.$name)($($argument),*) };
        ensure!(code == CUDA_SUCCESS, "{} failed with driver error {code}", stringify!($name));
    }};
}

impl Stream {
    /// The driver has been started.
    pub fn new(ordinal: u32) -> Result<Self> {
        let (cuda, mut device) = (Cuda::open()?, 0);
        let (mut context, mut handle, mut module, mut kernel) = Default::default();
        call!(cuda, cuDeviceGet(&mut device, ordinal as i32));
        call!(cuda, cuDevicePrimaryCtxRetain(&mut context, device));
        call!(cuda, cuCtxSetCurrent(context));
        call!(cuda, cuModuleLoadData(&mut module, KERNEL.as_ptr().cast()));
        call!(cuda, cuModuleGetFunction(&mut kernel, module, NAME.as_ptr()));
        call!(cuda, cuStreamCreate(&mut handle, CU_STREAM_NON_BLOCKING));
        Ok(Self { cuda, context, handle, kernel, graphs: Vec::new() })
    }

    /// The graph of so many `rounds`: the first step, an `exchange` in the stream, and the second. The steps name memory that
    /// outlives the graph's launches.
    pub fn capture(
        &mut self,
        rounds: u64,
        steps: [Step; 2],
        exchange: impl Fn(GpuStream) -> ferrywire::Result<()>,
    ) -> Result<Graph> {
        let (mut graph, mut executable) = Default::default();
        call!(self.cuda, cuCtxSetCurrent(self.context));
        call!(self.cuda, cuStreamBeginCapture(self.handle, CU_STREAM_CAPTURE_MODE_RELAXED));
        for _ in 0..rounds {
            self.step(steps[0])?;
            // SAFETY: the stream lives as long as `self`.
            exchange(unsafe { GpuStream::new(Vendor::Cuda, self.handle.cast()) })?;
            self.step(steps[1])?;
        }
        call!(self.cuda, cuStreamEndCapture(self.handle, &mut graph));
        call!(self.cuda, cuGraphInstantiateWithFlags(&mut executable, graph, 0));
        call!(self.cuda, cuGraphDestroy(graph));
        self.graphs.push(executable);
        Ok(Graph(self.graphs.len() - 1))
    }

    fn step(&self, mut step: Step) -> Result<()> {
        let (blocks, threads) = (step.words.div_ceil(THREADS) as u32, THREADS as u32);
        let (mut parameters, kernel, stream) = ([(&raw mut step).cast()], self.kernel, self.handle);
        let parameters = parameters.as_mut_ptr();
        call!(
            self.cuda,
            cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, null_mut())
        );
        Ok(())
    }

    pub fn launch(&self, Graph(index): Graph) -> Result<()> {
        call!(self.cuda, cuCtxSetCurrent(self.context));
        call!(self.cuda, cuGraphLaunch(self.graphs[index], self.handle));
        Ok(())
    }

    /// `None` while it has work.
    pub fn outcome(&self) -> Option<Result<()>> {
        // SAFETY: the stream is live.
        match unsafe { (self.cuda.cuStreamQuery)(self.handle) } {
            CUDA_ERROR_NOT_READY => None,
            CUDA_SUCCESS => Some(Ok(())),
            code => Some(Err(anyhow!("a graph failed with driver error {code}"))),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: they are live, and the driver keeps them until their work is done.
        unsafe {
            self.graphs.iter().for_each(|&graph| _ = (self.cuda.cuGraphExecDestroy)(graph));
            (self.cuda.cuStreamDestroy)(self.handle);
        }
    }
}
