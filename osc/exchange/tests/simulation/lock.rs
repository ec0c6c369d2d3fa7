//! A window's lock: a ticket lock that serves in order.

use std::collections::VecDeque;

use osc_exchange::LockMode;

#[derive(Default)]
pub struct TicketLock {
    /// All lower tickets have been granted.
    granted: usize,
    waiting: VecDeque<LockMode>,
    holders: Vec<LockMode>,
}

impl TicketLock {
    pub fn request(&mut self, mode: LockMode) -> usize {
        let ticket = self.granted + self.waiting.len();
        self.waiting.push_back(mode);
        self.grant();
        ticket
    }

    pub fn release(&mut self, mode: LockMode) {
        assert_eq!(self.holders.pop(), Some(mode), "a lock is released that is not held so");
        self.grant();
    }

    pub fn is_granted(&self, ticket: usize) -> bool {
        ticket < self.granted
    }

    pub fn is_contended(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn holders(&self) -> &[LockMode] {
        &self.holders
    }

    fn grant(&mut self) {
        while let Some(&mode) = self.waiting.front() {
            if self.holders.first().is_some_and(|&held| held == LockMode::Exclusive || mode == LockMode::Exclusive) {
                return;
            }
            self.waiting.pop_front();
            self.holders.push(mode);
            self.granted += 1;
        }
    }
}
