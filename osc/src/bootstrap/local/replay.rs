//! Brings a restarted program to the `launch` call that started it.
//!
//! The launching process sends its ranks a script: the source location of their call, and the location and result of
//! each call that has returned. A rank's earlier calls return those results, so it takes the same branches.

use std::collections::{HashMap, VecDeque};
use std::sync::LazyLock;

use parking_lot::Mutex;

use super::seat::{self, Origin, Seat};
use super::wire::{Reader, Writer};
use crate::{Error, Result};

static ROLE: LazyLock<Mutex<Role>> = LazyLock::new(|| Mutex::new(Role::find()));

enum Role {
    Launcher { history: Writer },
    Rank { seat: Option<Seat>, script: Option<Script> },
}

impl Role {
    fn find() -> Self {
        match seat::take(Origin::Run) {
            Some(seat) => Self::Rank { script: Script::decode(&seat.script), seat: Some(seat) },
            None => Self::Launcher { history: Writer::default() },
        }
    }
}

struct Script {
    site: String,
    earlier: HashMap<String, VecDeque<Result<()>>>,
}

impl Script {
    fn decode(script: &[u8]) -> Option<Self> {
        let mut input = Reader(script);
        let mut script = Self { site: input.text()?.to_owned(), earlier: HashMap::new() };
        while !input.0.is_empty() {
            let site = input.text()?.to_owned();
            let result = match input.number::<u8>()? {
                0 => Ok(()),
                1 => Err(Error::RankFailed { rank: input.number()?, ending: input.text()?.to_owned() }),
                2 => Err(Error::system(input.text()?.to_owned().leak(), input.text()?)),
                _ => return None,
            };
            script.earlier.entry(site).or_default().push_back(result);
        }
        Some(script)
    }
}

/// What a `launch` call does in this process.
pub(super) enum Step {
    /// Start ranks, and give them this script.
    Launch(Vec<u8>),
    /// Be a rank.
    Join(Seat),
    /// Start nothing.
    Return(Result<()>),
}

/// What to do at the call at `site`.
pub(super) fn next(site: &str) -> Step {
    let refuse = |reason: String| Step::Return(Err(Error::argument(reason)));
    match &mut *ROLE.lock() {
        Role::Launcher { history } if !seat::joined() => {
            Step::Launch([&Writer::default().bytes(site).0[..], &history.0].concat())
        }
        Role::Rank { script: None, .. } => refuse("this rank cannot read the launcher's list of calls".to_owned()),
        Role::Rank { seat: seat @ Some(_), script: Some(script) } => {
            if let Some(result) = script.earlier.get_mut(site).and_then(VecDeque::pop_front) {
                Step::Return(result)
            } else if let Some(seat) = seat.take_if(|_| site == script.site) {
                Step::Join(seat)
            } else {
                refuse(format!("a rank of the launch at {} reached another launch, at {site}", script.site))
            }
        }
        _ => refuse("a rank's body cannot launch this program again; use Launcher::spawn".to_owned()),
    }
}

/// Notes what the call at `site` returned, for the ranks of later calls.
pub(super) fn record(site: String, result: &Result<()>) {
    if let Role::Launcher { history } = &mut *ROLE.lock() {
        let out = std::mem::take(history).bytes(site);
        *history = match result {
            Ok(()) => out.number(0),
            Err(Error::RankFailed { rank, ending }) => out.number(1).number(*rank).bytes(ending),
            Err(Error::System { action, reason }) => out.number(2).bytes(action).bytes(reason),
            Err(other) => out.number(2).bytes("launching").bytes(other.to_string()),
        };
    }
}
