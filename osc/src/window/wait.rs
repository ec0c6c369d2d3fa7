//! Waiting, and noticing that what is waited for will never come.
//!
//! A wait spins briefly, then yields, then sleeps. It serves this process's messages and keeps the host MPI moving
//! meanwhile. Only a wait that has lasted a while asks whether the ranks that it depends on are still there, so
//! fault detection costs the fast path nothing.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shm_segment::futex;

use super::Core;
use super::survey::Survey;
use crate::bootstrap::IdleHook;
use crate::protocol::Atom;
use crate::protocol::bell::Bell;
use crate::settings::Settings;
use crate::transport::mailbox;
use crate::transport::node::Neighbour;
use crate::transport::wire::Purpose;
use crate::{Error, Rank, Result};

/// When to wake a neighbour's agent that may be standing back for a thread that has stopped polling.
const KICK_AFTER: Duration = Duration::from_micros(20);
/// When to start calling the host MPI, which would slow a short wait down.
const IDLE_AFTER: Duration = Duration::from_micros(100);
const SLEEP_AFTER: Duration = Duration::from_millis(1);
/// The longest sleep where nothing will ring, and where the host MPI needs calls.
const UNRUNG_SLEEP: Duration = Duration::from_micros(100);
const HOSTED_SLEEP: Duration = Duration::from_millis(1);
/// How often a wait looks for lost ranks.
pub(super) const CHECK_EVERY: Duration = Duration::from_millis(100);

/// How this window waits.
pub(super) struct Waiting {
    spins: u32,
    idle: Option<IdleHook>,
    pub(super) settings: &'static Settings,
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
        Self { spins, idle, settings: survey.settings, tests: 0.into(), checked: Instant::now().into() }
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

/// What is known of a rank on another node.
#[derive(Default)]
pub(super) struct Probe(Mutex<Answers>);

#[derive(Default)]
struct Answers {
    /// The first ping that is unanswered, and the last ping.
    asked: Option<Instant>,
    pinged: Option<Instant>,
    /// When the answer was first found to be late.
    overdue: Option<Instant>,
    lost: Option<Rank>,
}

impl Probe {
    /// Takes a [`Purpose::Status`].
    pub(super) fn answer(&self, lost: Option<Rank>) {
        let mut answers = self.0.lock();
        (answers.asked, answers.overdue, answers.lost) = (None, None, answers.lost.or(lost));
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
                return self.wait_long(wait, &mut ready, &awaited);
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
        loop {
            let sleepy = waited - last_work > SLEEP_AFTER;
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
            idle.filter(|_| waited > IDLE_AFTER).inspect(|idle| idle());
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
            self.waiting.idle.as_ref().inspect(|idle| idle());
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
        self.first_lost(awaited).filter(|_| !ready()).map_or(Ok(()), |rank| Err(self.lose(rank)))
    }

    /// A rank that is lost, if one of these is or has given up on one.
    pub(super) fn first_lost(&self, ranks: &[Rank]) -> Option<Rank> {
        ranks.iter().filter(|&&rank| rank != self.rank).find_map(|&rank| match self.directory.local(rank) {
            Some(local) => {
                lost_rank(&local.control.head().lost).or_else(|| (!local.process.is_alive()).then_some(rank))
            }
            None => self.probe(rank),
        })
    }

    fn probe(&self, rank: Rank) -> Option<Rank> {
        let (now, timeout) = (Instant::now(), self.waiting.settings.peer_timeout);
        let mut answers = self.peer(rank).ok()?.probe.0.lock();
        // It may be this process that has been stopped, with the answer waiting, so it takes a second look.
        let mut silent = answers.asked.is_some_and(|asked| now - asked > timeout)
            && now - *answers.overdue.get_or_insert(now) >= CHECK_EVERY;
        if answers.pinged.is_none_or(|pinged| now - pinged > (timeout / 4).min(Duration::from_secs(1))) {
            (answers.pinged, answers.asked) = (Some(now), answers.asked.or(Some(now)));
            silent |= self.signal(rank, self.header.with(Purpose::Ping, 0), &[]).is_err();
        }
        answers.lost.or(silent.then_some(rank))
    }

    /// Whom to name when `rank` has let this one down: the rank that it has given up on, or else itself.
    pub(super) fn blame(&self, rank: Rank) -> Rank {
        let cause = match self.directory.local(rank) {
            Some(local) => lost_rank(&local.control.head().lost).filter(|_| local.process.is_alive()),
            None => self.peer(rank).ok().and_then(|peer| peer.probe.0.lock().lost),
        };
        cause.filter(|&cause| cause != self.rank).unwrap_or(rank)
    }

    /// The rank whose loss has made this one give up, if any has.
    pub(super) fn lost(&self) -> Option<Rank> {
        lost_rank(&self.control.head().lost)
    }

    /// Gives up because `rank` is lost, and lets those who may be waiting for this rank know why.
    #[cold]
    pub(super) fn lose(&self, rank: Rank) -> Error {
        if self.control.head().lost.replace(0, rank as u64 + 1, Relaxed) {
            let known = self.channels().filter(|(peer, _)| peer.local.is_none()).map(|(peer, _)| peer.rank);
            for other in known.chain(self.rounds.listeners()).filter(|&other| other != rank) {
                // Whoever misses this finds out by asking.
                let _ = self.signal(other, self.header.with(Purpose::Status, rank as u64 + 1), &[]);
            }
        }
        Error::PeerLost { rank }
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

    /// Prints one line, in one write so that ranks do not interleave.
    pub(super) fn say(&self, text: std::fmt::Arguments<'_>) {
        let line = format!("osc: rank {} of window {:04x} {text}\n", self.rank, self.header.token as u16);
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }
}

fn lost_rank(word: &AtomicU64) -> Option<Rank> {
    word.load(Acquire).checked_sub(1).map(|rank| rank as Rank)
}
