//! Waiting, and noticing that what is waited for will never come.
//!
//! A wait spins briefly, then yields, then sleeps. It serves this process's messages and keeps the host MPI moving
//! meanwhile. Nothing rings when the host has work, so under one a wait sleeps only if others need its core.
//! Only a wait that has lasted a while asks whether the ranks that it depends on are still there, so
//! fault detection costs the fast path nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shm_segment::futex;

use super::Core;
use super::liveness::Cause;
use super::survey::Survey;
use crate::bootstrap::IdleHook;
use crate::invariant::{abort_on_panic, say};
use crate::protocol::bell::Bell;
use crate::settings::Settings;
use crate::transport::mailbox;
use crate::transport::node::Neighbour;
use crate::{Rank, Result};

/// When to wake a neighbour's agent that may be standing back for a thread that has stopped polling.
const KICK_AFTER: Duration = Duration::from_micros(20);
const SLEEP_AFTER: Duration = Duration::from_millis(1);
/// The longest sleep where nothing will ring, and where the host MPI needs calls.
const UNRUNG_SLEEP: Duration = Duration::from_micros(100);
const HOSTED_SLEEP: Duration = Duration::from_millis(1);
/// A call of the host MPI that takes this long has probably moved some data.
const HOST_AT_WORK: Duration = Duration::from_micros(2);
/// How often a wait looks for lost ranks.
pub(super) const CHECK_EVERY: Duration = Duration::from_millis(100);

/// How this window waits.
pub(super) struct Waiting {
    spins: u32,
    idle: Option<IdleHook>,
    pub(super) settings: &'static Settings,
    pub(super) cause: Cause,
    /// How many tests have come to nothing, and when one last looked for lost ranks.
    tests: AtomicU32,
    checked: Mutex<Instant>,
}

impl Waiting {
    pub(super) fn new(survey: &Survey, idle: Option<IdleHook>) -> Self {
        // With more ranks than cores, spinning only keeps the awaited rank from running. A network poll is slow.
        let spins = if survey.crowded {
            0
        } else if survey.leaders.len() > 1 {
            96
        } else {
            256
        };
        Self {
            spins,
            idle,
            settings: survey.settings,
            cause: Cause::default(),
            tests: 0.into(),
            checked: Instant::now().into(),
        }
    }

    /// Turns the host MPI's progress engine, if there is one.
    pub(super) fn poll_host(&self) {
        if let Some(idle) = &self.idle {
            idle();
        }
    }

    /// Whether this machine has more of the window's ranks than cores.
    #[inline(always)]
    pub(super) fn is_crowded(&self) -> bool {
        self.spins == 0
    }
}

/// One wait.
#[derive(Clone, Copy)]
pub(super) struct Wait<'a> {
    /// Completes "waiting for".
    pub(super) what: &'static str,
    /// The rank that it is at, if that is not just whom it is from.
    pub(super) at: Option<Rank>,
    pub(super) bell: Option<&'a Bell<AtomicU64>>,
    /// Whether handlers and the host MPI may run. They may not while a stripe, a pin or a handler's lock is held.
    pub(super) serves: bool,
    pub(super) kick: Option<&'a Neighbour>,
}

impl<'a> Wait<'a> {
    #[inline(always)]
    pub(super) fn on(what: &'static str, bell: &'a Bell<AtomicU64>) -> Self {
        Self { bell: Some(bell), ..Self::polling(what) }
    }

    #[inline(always)]
    pub(super) fn polling(what: &'static str) -> Self {
        Self { what, at: None, bell: None, serves: true, kick: None }
    }

    pub(super) fn at(self, rank: Rank) -> Self {
        Self { at: Some(rank), ..self }
    }

    pub(super) fn quiet(what: &'static str) -> Self {
        Self { serves: false, ..Self::polling(what) }
    }
}

impl Core {
    /// Waits until `ready()`. `awaited` lists the ranks whose loss would make that hopeless.
    #[inline(always)]
    pub(super) fn wait(
        &self,
        wait: Wait<'_>,
        mut ready: impl FnMut() -> bool,
        awaited: impl Fn() -> Vec<Rank>,
    ) -> Result<()> {
        let mut spins = self.waiting.spins;
        while !ready() {
            if spins == 0 {
                // The caller may have lent buffers, which unwinding would free.
                return abort_on_panic("waiting", || self.wait_long(wait, &mut ready, &awaited));
            }
            spins -= 1;
            if !(wait.serves && self.port.poll()) {
                std::hint::spin_loop();
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn wait_long(
        &self,
        mut wait: Wait<'_>,
        ready: &mut dyn FnMut() -> bool,
        awaited: &dyn Fn() -> Vec<Rank>,
    ) -> Result<()> {
        let (start, idle) = (Instant::now(), self.waiting.idle.as_ref().filter(|_| wait.serves));
        let (mut check_at, mut warn_at) =
            (CHECK_EVERY, Some(self.waiting.settings.stall_warn).filter(|at| !at.is_zero()));
        let (mut waited, mut last_work) = (Duration::ZERO, Duration::ZERO);
        let may_sleep = idle.is_none() || self.waiting.is_crowded();
        loop {
            let sleepy = may_sleep && waited - last_work > SLEEP_AFTER;
            if wait.serves && if sleepy { self.port.glance() } else { self.port.poll() } {
                last_work = waited;
            } else if !sleepy {
                std::thread::yield_now();
            } else if let Some(bell) = wait.bell {
                let limit = if idle.is_some() { HOSTED_SLEEP } else { CHECK_EVERY / 2 };
                bell.sleep_unless(&mut *ready, |word, value| futex::wait(word, value, limit));
            } else {
                std::thread::sleep(UNRUNG_SLEEP);
            }
            if ready() {
                return Ok(());
            }
            waited = start.elapsed();
            wait.kick.take_if(|_| waited > KICK_AFTER).map(mailbox::kick);
            if let Some(idle) = idle {
                idle();
                if may_sleep && start.elapsed() - waited > HOST_AT_WORK {
                    last_work = waited;
                }
            }
            if waited >= check_at {
                check_at = waited + CHECK_EVERY;
                self.check_awaited(&mut *ready, &awaited())?;
            }
            if warn_at.take_if(|at| waited >= *at).is_some() {
                self.warn(wait, waited, &awaited());
            }
        }
    }

    /// What a test does when it finds its condition false: make progress, and now and then look for lost ranks.
    pub(super) fn tested(&self, ready: impl FnMut() -> bool, awaited: impl FnOnce() -> Vec<Rank>) -> Result<()> {
        self.breathe();
        let mut checked = self.waiting.checked.lock();
        if checked.elapsed() < CHECK_EVERY {
            return Ok(());
        }
        *checked = Instant::now();
        drop(checked);
        self.check_awaited(ready, &awaited())
    }

    /// Keeps a program that polls from starving its peers, its agent and its host MPI.
    pub(super) fn breathe(&self) {
        self.port.poll();
        let tests = self.waiting.tests.load(Relaxed).wrapping_add(1);
        self.waiting.tests.store(tests, Relaxed);
        if tests.is_multiple_of(64) {
            self.waiting.poll_host();
            // Even with cores to spare, the scheduler may have put a peer on this one.
            if self.waiting.is_crowded() || tests.is_multiple_of(1024) {
                std::thread::yield_now();
            }
        }
    }

    pub(super) fn wait_for_stripe(&self, word: &AtomicU64) -> Result<()> {
        let holder = || word.load(Relaxed).checked_sub(1).map(|rank| rank as Rank);
        self.wait(Wait::quiet("an accumulate to finish"), || holder().is_none(), || holder().into_iter().collect())
    }

    fn check_awaited(&self, mut ready: impl FnMut() -> bool, awaited: &[Rank]) -> Result<()> {
        // A rank may have done its part and then ended.
        self.first_loss(awaited).filter(|_| !ready()).map_or(Ok(()), |loss| Err(self.lose(loss)))
    }

    #[cold]
    fn warn(&self, Wait { what, at, .. }: Wait<'_>, waited: Duration, awaited: &[Rank]) {
        let others = Vec::from_iter(awaited.iter().filter(|&&rank| rank != self.rank || awaited.len() == 1));
        let mut ranks = Vec::from_iter(others.iter().take(16).map(ToString::to_string));
        ranks.extend((others.len() > 16).then(|| format!("and {} more", others.len() - 16)));
        let (plural, seconds) = (if others.len() == 1 { "" } else { "s" }, waited.as_secs_f64());
        let at = at.map(|rank| format!(" on rank {rank}")).unwrap_or_default();
        self.say(format_args!("has waited {seconds:.1} s for {what}{at}, from rank{plural} {}", ranks.join(", ")));
    }

    /// Prints one line that names this rank and the window.
    pub(super) fn say(&self, text: std::fmt::Arguments<'_>) {
        say(format_args!("rank {} of window {:04x} {text}", self.rank, self.header.token as u16));
    }
}
