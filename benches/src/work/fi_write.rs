//! The floor of a large transfer: one `fi_write` with delivery completion, on an endpoint of its own, with no window.

use std::sync::{Arc, mpsc};

use anyhow::Result;
use osc::internal::transport::fabric;
use osc::internal::transport::link::{Direction, Done, Endpoint, Link, MAX_ADDRESS, Message, Registration, Transfer};

use crate::measure::{Bench, Contender, time};
use crate::memory::{Aligned, check, pattern};

/// Fields drop in this order, so the memory outlasts all access to it.
struct BareWrite<'a> {
    registration: Option<Registration>,
    link: Arc<dyn Link>,
    memory: Aligned<u8>,
    bench: Bench<'a>,
    target: Endpoint,
    /// The target's base and key.
    region: [u64; 2],
}

pub fn open(bench: Bench<'_>, len: usize) -> Result<Box<dyn Contender + '_>> {
    let (group, link) = (bench.group, fabric::open()?);
    let mut memory = Aligned::<u8>::new(len, |index| if group.rank() == 0 { pattern(index) } else { 0 });
    let mut address = [0; MAX_ADDRESS];
    address[..link.address().len()].copy_from_slice(link.address());
    let address_len = group.broadcast(group.target(), link.address().len())?;
    let target = link.resolve(&group.broadcast(group.target(), address)?[..address_len])?;
    // SAFETY: the registration is dropped first, and the target looks at the memory only after that.
    let registration = unsafe { link.register(memory.as_mut_ptr(), len) }?;
    let region = group.broadcast(group.target(), [registration.base, registration.key])?;
    Ok(Box::new(BareWrite { registration: Some(registration), link, memory, bench, target, region }))
}

impl BareWrite<'_> {
    fn poll(&self) {
        self.link.poll(&mut |_| {});
    }

    fn write(&self, iterations: u64) -> Result<f64> {
        let (local, len, [remote, key]) = (self.memory.as_ptr().cast_mut(), self.memory.len(), self.region);
        let transfer = Transfer { direction: Direction::Write, endpoint: self.target, local, len, remote, key };
        let (tell, told) = mpsc::channel();
        time(iterations, |_| {
            let tell = tell.clone();
            let mut done: Done = Box::new(move |result| _ = tell.send(result));
            // SAFETY: a write only reads the memory, which outlasts the link.
            while let Some(refused) = unsafe { self.link.transfer(transfer, done) }? {
                done = refused;
                self.poll();
            }
            loop {
                self.poll();
                if let Ok(result) = told.try_recv() {
                    return Ok(result?);
                }
            }
        })
    }
}

impl Contender for BareWrite<'_> {
    fn batch(&mut self, iterations: u64) -> Result<f64> {
        let group = self.bench.group;
        group.barrier()?;
        if group.rank() != 0 {
            // The target polls until a message says that the batch is over.
            let mut polling = group.rank() == group.target();
            while polling {
                self.link.poll(&mut |_| polling = false);
            }
            return Ok(0.0);
        }
        let time = self.write(iterations)?;
        while !self.link.send(self.target, Message::new(&[0]))? {
            self.poll();
        }
        while !self.link.is_drained() {
            self.poll();
        }
        Ok(time)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.registration = None;
        if self.bench.flags.verify && self.bench.group.partner().is_some() {
            check("the registered memory", &self.memory, pattern)?;
        }
        Ok(())
    }
}
