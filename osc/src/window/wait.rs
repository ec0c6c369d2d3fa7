//! Waiting, and noticing that what is waited for will never come.
//!
//! A wait spins briefly, then yields, then sleeps. It serves this process's messages and keeps the host MPI moving
//! meanwhile. Nothing rings when the host has work, so under one a wait sleeps only if others need its core.
//! Only a wait that has lasted a while asks whether the ranks that it depends on are still there, so
//! fault detection costs the fast path nothing.
//!
//! The spin does not back off: each turn polls for the very message that is waited for.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use shm_segment::futex;

use super::deadline::Deadline;
use super::last_check::{CHECK_EVERY, LastCheck};
use super::members::{Members, Need, error_of};
use super::revocation;
use super::survey::Survey;
use crate::bootstrap::IdleHook;
use crate::invariant::abort_on_panic;
use crate::protocol::bell::Bell;
use crate::report::meter::Timer;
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

/// One wait.
#[derive(Clone, Copy)]
pub(super) struct Wait<'a> {
    /// Completes "waiting for".
    what: &'static str,
    /// The rank that it is at, if that is not just whom it is from.
    at: Option<Rank>,
    need: Need<'a>,
    bell: Option<&'a Bell<AtomicU64>>,
    /// Whether it may call a driver or the host MPI. It may not while a stripe, a pin or a driver's lock is held.
    serves: bool,
    kick: Option<&'a Neighbour>,
    /// In place of the window's, so that tests of other things do not take all the turns.
    last_check: Option<&'a LastCheck>,
}

impl<'a> Wait<'a> {
    /// One that sleeps until the bell rings.
    #[inline(always)]
    pub(super) fn on(what: &'static str, bell: &'a Bell<AtomicU64>) -> Self {
        Self { bell: Some(bell), ..Self::polling(what) }
    }

    #[inline(always)]
    pub(super) fn polling(what: &'static str) -> Self {
        Self { what, at: None, need: Need::Presence, bell: None, serves: true, kick: None, last_check: None }
    }

    /// One for ranks of this node, which calls no driver.
    pub(super) fn quiet(what: &'static str) -> Self {
        Self { serves: false, ..Self::polling(what) }
    }

    pub(super) fn at(self, rank: Rank) -> Self {
        Self { at: Some(rank), ..self }
    }

    #[inline(always)]
    pub(super) fn needing(self, need: Need<'a>) -> Self {
        Self { need, ..self }
    }

    pub(super) fn checked_by(self, last_check: &'a LastCheck) -> Self {
        Self { last_check: Some(last_check), ..self }
    }

    /// The same, for what this neighbour's agent may have to do.
    #[inline(always)]
    pub(super) fn served_by(self, neighbour: Option<&'a Neighbour>) -> Self {
        Self { kick: neighbour, ..self }
    }
}

/// How one window waits.
pub(super) struct Waiting {
    spins: u32,
    host: Option<IdleHook>,
    warn_after: Option<Duration>,
    /// How many tests have come to nothing.
    tests: AtomicU32,
    last_check: LastCheck,
}

impl Waiting {
    pub(super) fn new(survey: &Survey, host: Option<IdleHook>) -> Self {
        // With more ranks than cores, spinning only keeps the awaited rank from running. A network poll is slow.
        let spins = if survey.geography.crowded {
            0
        } else if survey.geography.elsewhere.is_some() {
            96
        } else {
            256
        };
        let warn_after = Some(survey.settings.stall_warn).filter(|after| !after.is_zero());
        Self { spins, host, warn_after, tests: 0.into(), last_check: LastCheck::now() }
    }

    /// Turns the host MPI's progress engine, if there is one.
    pub(super) fn poll_host(&self) {
        if let Some(host) = &self.host {
            abort_on_panic("calling the host MPI", || host());
        }
    }

    /// Whether this machine has more of the window's ranks than cores.
    #[inline(always)]
    pub(super) fn is_crowded(&self) -> bool {
        self.spins == 0
    }

    /// Waits until `ready()`. `awaited` lists the ranks whose loss would make that hopeless.
    #[inline(always)]
    pub(super) fn wait(
        &self,
        members: &Members,
        wait: Wait<'_>,
        mut ready: impl FnMut() -> bool,
        awaited: impl Fn() -> Vec<Rank>,
    ) -> Result<()> {
        if ready() {
            return Ok(());
        }
        let _timer = Timer::of_waiting();
        for _ in 0..self.spins {
            if !(wait.serves && members.port().poll()) {
                std::hint::spin_loop();
            }
            if ready() {
                return Ok(());
            }
        }
        // The caller may have lent buffers, which unwinding would free.
        abort_on_panic("waiting", || self.wait_long(members, wait, Deadline::NEVER, &mut ready, &awaited))
    }

    /// The same until a deadline. Says whether `ready()` has held, which is not called again once it has.
    #[inline]
    pub(super) fn wait_within(
        &self,
        members: &Members,
        wait: Wait<'_>,
        deadline: Deadline,
        mut ready: impl FnMut() -> bool,
        awaited: impl Fn() -> Vec<Rank>,
    ) -> Result<bool> {
        let is_ready = Cell::new(false);
        let mut look = || {
            is_ready.set(is_ready.get() || ready());
            is_ready.get()
        };
        if look() {
            return Ok(true);
        }
        let _timer = Timer::of_waiting();
        let mut has_ended = || look() || deadline.has_passed();
        let mut spins = self.spins;
        while !has_ended() {
            if spins == 0 {
                abort_on_panic("waiting", || self.wait_long(members, wait, deadline, &mut has_ended, &awaited))?;
                break;
            }
            spins -= 1;
            if !(wait.serves && members.port().poll()) {
                std::hint::spin_loop();
            }
        }
        if !is_ready.get() {
            abort_on_panic("waiting", || self.time_out(members, wait, &mut look, &awaited))?;
        }
        Ok(is_ready.get())
    }

    /// Does what a test does, so that a loop of short waits makes progress and hears of a loss.
    #[cold]
    fn time_out(
        &self,
        members: &Members,
        wait: Wait<'_>,
        ready: &mut dyn FnMut() -> bool,
        awaited: &dyn Fn() -> Vec<Rank>,
    ) -> Result<()> {
        self.make_progress(members);
        // A lock has few users to look at, and a try must know whether to take it over.
        let is_at_a_lock = matches!(wait.need, Need::Lock(_) | Need::Owner(_));
        if !ready() && (is_at_a_lock || self.check_is_due(wait)) {
            check_awaited(members, wait, ready, &awaited())?;
        }
        Ok(())
    }

    #[inline(never)]
    fn wait_long(
        &self,
        members: &Members,
        mut wait: Wait<'_>,
        deadline: Deadline,
        ready: &mut dyn FnMut() -> bool,
        awaited: &dyn Fn() -> Vec<Rank>,
    ) -> Result<()> {
        let start = Instant::now();
        let host = self.host.as_ref().filter(|_| wait.serves);
        let may_sleep = host.is_none() || self.is_crowded();
        let mut check_at = CHECK_EVERY;
        let mut warn_at = self.warn_after;
        let mut waited = Duration::ZERO;
        let mut last_work = Duration::ZERO;
        loop {
            let is_sleepy = may_sleep && waited - last_work > SLEEP_AFTER;
            let port = members.port();
            if wait.serves && if is_sleepy { port.glance() } else { port.poll() } {
                last_work = waited;
            } else if !is_sleepy {
                std::thread::yield_now();
            } else if let Some(bell) = wait.bell {
                let limit = deadline.limit(if host.is_some() { HOSTED_SLEEP } else { CHECK_EVERY / 2 });
                bell.sleep_unless(&mut *ready, |word, value| futex::wait(word, value, limit));
            } else {
                std::thread::sleep(UNRUNG_SLEEP);
            }
            if ready() {
                return Ok(());
            }
            waited = start.elapsed();
            if let Some(neighbour) = wait.kick.take_if(|_| waited > KICK_AFTER) {
                mailbox::kick(neighbour);
            }
            if let Some(host) = host {
                host();
                if may_sleep && start.elapsed() - waited > HOST_AT_WORK {
                    last_work = waited;
                }
            }
            if waited >= check_at {
                check_at = waited + CHECK_EVERY;
                check_awaited(members, wait, &mut *ready, &awaited())?;
            }
            if warn_at.take_if(|at| waited >= *at).is_some() {
                warn(members, wait, waited, &awaited());
            }
        }
    }

    /// What a test does when it finds its condition false: make progress, and now and then look for lost ranks.
    pub(super) fn test_failed(
        &self,
        members: &Members,
        test: Wait<'_>,
        ready: impl FnMut() -> bool,
        awaited: impl FnOnce() -> Vec<Rank>,
    ) -> Result<()> {
        self.make_progress(members);
        if self.check_is_due(test) { check_awaited(members, test, ready, &awaited()) } else { Ok(()) }
    }

    fn check_is_due(&self, wait: Wait<'_>) -> bool {
        wait.last_check.unwrap_or(&self.last_check).is_due()
    }

    /// Keeps a program that polls from starving its peers, its agent and its host MPI.
    pub(super) fn make_progress(&self, members: &Members) {
        members.port().poll();
        let tests = self.tests.load(Relaxed).wrapping_add(1);
        self.tests.store(tests, Relaxed);
        if tests.is_multiple_of(64) {
            self.poll_host();
            // Even with cores to spare, the scheduler may have put a peer on this one.
            if self.is_crowded() || tests.is_multiple_of(1024) {
                std::thread::yield_now();
            }
        }
    }
}

fn check_awaited(members: &Members, wait: Wait<'_>, mut ready: impl FnMut() -> bool, awaited: &[Rank]) -> Result<()> {
    let revocation = if wait.serves { revocation::loss(members, awaited) } else { None };
    let Some(loss) = members.first_loss(awaited, wait.need).or(revocation) else { return Ok(()) };
    // A rank may have done its part and then ended.
    if ready() {
        return Ok(());
    }
    // Giving up calls a driver. Whoever waits for the lost rank in a collective call finds out alone.
    Err(if wait.serves { members.give_up(loss) } else { error_of(&loss) })
}

#[cold]
fn warn(members: &Members, wait: Wait<'_>, waited: Duration, awaited: &[Rank]) {
    const MOST_NAMED: usize = 16;
    let (seconds, what) = (waited.as_secs_f64(), wait.what);
    if matches!(wait.need, Need::Anybody) && members.tree().is_some() {
        return members.say(format_args!("has waited {seconds:.1} s for {what}, which any rank may be holding up"));
    }
    let others = Vec::from_iter(awaited.iter().filter(|&&rank| rank != members.rank() || awaited.len() == 1));
    let mut ranks = Vec::from_iter(others.iter().take(MOST_NAMED).map(ToString::to_string));
    if others.len() > MOST_NAMED {
        ranks.push(format!("and {} more", others.len() - MOST_NAMED));
    }
    let plural = if others.len() == 1 { "" } else { "s" };
    let at = wait.at.map(|rank| format!(" on rank {rank}")).unwrap_or_default();
    members.say(format_args!("has waited {seconds:.1} s for {what}{at}, from rank{plural} {}", ranks.join(", ")));
}
