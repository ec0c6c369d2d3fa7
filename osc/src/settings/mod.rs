//! The `OSC_*` environment variables. One table defines them, and feeds the manual and `osc-bench doctor`.

mod spelling;
mod strays;

use std::sync::OnceLock;
use std::time::Duration;

pub use self::spelling::switch;
use self::spelling::{bare, choice, duration, log_level, names};
use crate::{Error, Result};

/// A row of [`TABLE`].
#[derive(Debug)]
pub struct Setting {
    /// The variable.
    pub name: &'static str,
    /// What it accepts.
    pub values: &'static str,
    /// What it is when unset or empty.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
}

/// How other processes of the node reach this process's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "see the table")]
pub enum NodePath {
    Auto,
    Copy,
    Mailbox,
}

macro_rules! settings {
    ($($field:ident: $type:ty = $name:literal, $values:literal, $default:literal, $help:literal, $parse:expr;)*) => {
        /// Every setting.
        pub const TABLE: &[Setting] = &[$(Setting { name: $name, values: $values, default: $default, help: $help }),*];

        /// The settings in force.
        #[derive(Debug, PartialEq)]
        pub struct Settings {$(
            #[doc = $help]
            pub $field: $type,
        )*}

        impl Settings {
            pub(crate) fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
                Ok(Self {$($field: {
                    let value = variable($name).filter(|value| !bare(value).is_empty()).unwrap_or($default.into());
                    let parse: fn(&str) -> Option<$type> = $parse;
                    parse(bare(&value)).ok_or(Error::Setting { name: $name, value, expected: $values })?
                },)*})
            }
        }
    };
}

settings! {
    engine: Engine = "OSC_ENGINE", "auto, on or off", "auto",
    "Who serves the drop-in library's windows. `auto` leaves to the host MPI those that GPU buffers can reach or that the engine cannot make, `on` leaves none, and `off` passes every call through.",
    Engine::named;

    transport: Transport = "OSC_TRANSPORT", "auto, shm or fabric", "auto",
    "`shm` refuses peers on other nodes. `fabric` sends even on-node peers through libfabric, except in shared windows.",
    |text| choice(text, &[
        (&["auto"], Transport::Auto),
        (&["shm", "sm"], Transport::Shm),
        (&["fabric", "libfabric", "ofi"], Transport::Fabric),
    ]);

    node: String = "OSC_NODE", "any name", "",
    "The node's name. Ranks share memory only if it is equal. Unset, those of one machine share it where they can.",
    |text| Some(text.into());

    node_path: NodePath = "OSC_NODE_PATH", "auto, copy or mailbox", "auto",
    "Makes neighbours reach this rank's memory by cross-process copy, or by the mailbox, even where they could map it.",
    |text| choice(text, &[(&["auto"], NodePath::Auto), (&["copy"], NodePath::Copy), (&["mailbox"], NodePath::Mailbox)]);

    provider: Vec<String> = "OSC_PROVIDER", "libfabric's providers, with commas between", "",
    "The providers to try, in this order, whatever `FI_PROVIDER` says for the host MPI.",
    |text| names(text, is_provider);

    nic: Vec<String> = "OSC_NIC", "libfabric's domains, with commas between", "",
    "The network cards that a node's ranks take in turn. Unset, each takes one of those nearest to it.",
    |text| names(text, |name| name.starts_with(|first: char| first.is_ascii_alphanumeric()));

    remap: bool = "OSC_REMAP", "0 or 1", "0",
    "Moves the whole pages of exposed heap memory onto shared memory. Read its hazards first.",
    switch;

    strict: bool = "OSC_STRICT", "0 or 1", "0",
    "Makes the drop-in library refuse the breaches of MPI's rules that it would let pass with a warning.",
    switch;

    unattached: Unattached = "OSC_UNATTACHED", "node or network", "node",
    "From where the drop-in library serves accesses to memory that a dynamic window has not attached. `network` opens all of the process to the network.",
    |text| choice(text, &[(&["node"], Unattached::Node), (&["network"], Unattached::Network)]);

    peer_timeout: Duration = "OSC_PEER_TIMEOUT", "a time, above 0", "30",
    "How long a rank on another node may stay silent, when asked, before it counts as lost.",
    |text| duration(text).filter(|time| !time.is_zero());

    stall_warn: Duration = "OSC_STALL_WARN", "a time, or 0 for never", "0",
    "A wait that lasts this long prints what it is waiting for, and from whom.",
    |text| if switch(text) == Some(false) || text.eq_ignore_ascii_case("never") { Some(Duration::ZERO) } else { duration(text) };

    log: bool = "OSC_LOG", "off or info", "off",
    "`info` makes rank 0 of a new window print its flavour and paths, for the first, tenth, hundredth and so on of each kind.",
    log_level;

    report: Reporting = "OSC_REPORT", "0, 1 or a file's name", "0",
    "Counts what the job's windows do. At its end, prints a table or writes JSON to the file.",
    |text| match switch(text) {
        Some(true) => Some(Reporting::Table),
        Some(false) => Some(Reporting::Off),
        // A number is a mistaken switch, and nobody wants a file by that name.
        None => text.parse::<f64>().is_err().then(|| Reporting::Json(text.into())),
    };

    fabric_modes: Forced = "OSC_FABRIC_MODES", "basic, local or basic,local", "",
    "For testing: makes a software provider use the registration modes of RDMA hardware.",
    |text| text.split(',').map(str::trim).try_fold(Forced::default(), |modes, word| match word {
        "basic" => Some(Forced { basic: true, ..modes }),
        "local" => Some(Forced { local: true, ..modes }),
        _ => text.is_empty().then_some(modes),
    });

    peer_array: usize = "OSC_PEER_ARRAY", "a number of ranks, from 1 to 1048576", "256",
    "Windows of up to this many ranks keep their peers in an array, and larger ones in a hash map.",
    |text| text.parse().ok().filter(|ranks| (1..=1 << 20).contains(ranks));
}

/// Who serves the windows of a program under the drop-in library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "see the table")]
pub enum Engine {
    Auto,
    On,
    Off,
}

impl Engine {
    /// The value that a setting or an info key spells so.
    pub fn named(text: &str) -> Option<Self> {
        match switch(text) {
            Some(true) => Some(Self::On),
            Some(false) => Some(Self::Off),
            None => choice(text, &[(&["auto"], Self::Auto)]),
        }
    }
}

/// What becomes of the job's figures.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "see the table")]
pub enum Reporting {
    Off,
    Table,
    Json(std::path::PathBuf),
}

/// Which transports may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "see the table")]
pub enum Transport {
    Auto,
    Shm,
    Fabric,
}

/// From where memory that is not attached may be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "see the table")]
pub enum Unattached {
    Node,
    Network,
}

/// The registration modes that are forced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forced {
    /// Virtual addresses and the provider's keys.
    pub basic: bool,
    /// Descriptors for local buffers.
    pub local: bool,
}

fn is_provider(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_;-".contains(letter))
}

/// A warning for each variable that looks like a setting, but is none. The first call reads the environment.
pub fn strays() -> &'static [String] {
    static WARNINGS: OnceLock<Vec<String>> = OnceLock::new();
    WARNINGS.get_or_init(|| {
        let variables = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
        strays::warnings(variables, &Vec::from_iter(TABLE.iter().map(|setting| setting.name)))
    })
}

static SETTINGS: OnceLock<Result<Settings>> = OnceLock::new();

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

impl Settings {
    /// The environment's settings, read at the first call. A program may change them until its first window.
    pub fn get() -> Result<&'static Self> {
        SETTINGS.get_or_init(|| Self::read(variable)).as_ref().map_err(Error::clone)
    }

    /// Something of the settings as they stand, for a caller that may come before the first window. `None` if one is bad.
    pub fn peek<T>(pick: impl FnOnce(&Self) -> T) -> Option<T> {
        match SETTINGS.get() {
            Some(fixed) => fixed.as_ref().ok().map(pick),
            None => Self::read(variable).as_ref().ok().map(pick),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings> {
        Settings::read(|asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn values_are_parsed_and_empty_means_default() {
        assert_eq!(with("OSC_TRANSPORT", " Fabric ").unwrap().transport, Transport::Fabric);
        assert_eq!(with("OSC_PEER_TIMEOUT", "0.25").unwrap().peer_timeout, Duration::from_millis(250));
        assert_eq!(with("OSC_REMAP", "").unwrap(), Settings::read(|_| None).unwrap());
    }

    #[test]
    fn the_usual_spellings_mean_the_same() {
        for (name, plain, spellings) in [
            ("OSC_REMAP", "1", &["true", "TRUE", "Yes", "on", "y", ".true.", "\"1\"", " 'on' ", "1\r"][..]),
            ("OSC_STRICT", "0", &["false", "No", "OFF", "\"\""]),
            ("OSC_PEER_TIMEOUT", "90", &["90s", "90 s", "90sec", "90 seconds", "1.5min", "1m30s", "1M 30S", "90000ms"]),
            ("OSC_STALL_WARN", "0", &["never", "off", "0s"]),
            ("OSC_LOG", "info", &["1", "true", "DEBUG"]),
            ("OSC_LOG", "off", &["0", "warn"]),
            ("OSC_TRANSPORT", "fabric", &["ofi", "libfabric"]),
            ("OSC_PROVIDER", "verbs,tcp", &["verbs, tcp", "verbs tcp"]),
            ("OSC_ENGINE", "off", &["0", "no"]),
            ("OSC_REPORT", "1", &["yes"]),
        ] {
            for spelling in spellings {
                assert_eq!(with(name, spelling), Ok(with(name, plain).unwrap()), "{name}={spelling}");
            }
        }
        assert_eq!(with("OSC_REPORT", "out/Job.json").unwrap().report, Reporting::Json("out/Job.json".into()));
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for (name, value) in [("OSC_PEER_TIMEOUT", "1:30"), ("OSC_PEER_TIMEOUT", "1,5"), ("OSC_STALL_WARN", "yes")] {
            assert!(with(name, value).is_err(), "{name}={value}");
        }
    }

    #[test]
    fn a_bad_value_is_named() {
        for setting in TABLE.iter().filter(|setting| setting.name != "OSC_NODE") {
            let expected = Error::Setting { name: setting.name, value: "-1".into(), expected: setting.values };
            assert_eq!(with(setting.name, "-1"), Err(expected));
        }
    }

    #[test]
    fn the_manual_has_every_row() {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md")).unwrap();
        for Setting { name, values, default, help } in TABLE {
            let row = format!("| `{name}` | {values} | {default} | {help} |");
            assert!(manual.contains(&row), "docs/settings.md lacks the row\n{row}");
        }
    }
}
