//! The ways in which a test's ranks can be made to reach each other.

use std::ffi::OsString;
use std::path::PathBuf;

use osc::Rank;

/// The environment that keeps libfabric and Open MPI on the loopback interface.
pub const LOOPBACK: [(&str, &str); 6] = [
    ("FI_TCP_IFACE", "lo"),
    ("FI_NET_IFACE", "lo"),
    ("FI_SOCKETS_IFACE", "lo"),
    ("FI_UDP_IFACE", "lo"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
];

/// A configuration of the engine's transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// The defaults, on one node.
    Mapped,
    /// The same, with peers in a hash map.
    HashMap,
    /// Cross-process copy and the mailbox, even for memory that could be mapped.
    Copy,
    /// The mailbox alone.
    Mailbox,
    /// As `Copy`, but the kernel refuses `process_vm_readv` and `process_vm_writev`.
    Denied,
    /// `OSC_REMAP=1`.
    Remap,
    /// libfabric's preferred provider, even within the node.
    Fabric,
    /// The provider `tcp;ofi_rxm`.
    Rxm,
    /// The lower half of the ranks on one node, and the upper half on another.
    TwoNodes,
    /// As `Fabric`, with the registration modes of RDMA hardware.
    ForcedModes,
    /// As `Fabric`, with the libfabric 2 that `tests/run full` installs.
    Fabric2,
}

impl Transport {
    /// All that need nothing but the system's libraries.
    pub const ALL: [Self; 10] = [
        Self::Mapped,
        Self::HashMap,
        Self::Copy,
        Self::Mailbox,
        Self::Denied,
        Self::Remap,
        Self::Fabric,
        Self::Rxm,
        Self::TwoNodes,
        Self::ForcedModes,
    ];

    /// That of the job in which this process is a rank.
    pub fn current() -> Self {
        let name = std::env::var("OSC_TEST_TRANSPORT").expect("this process is no rank");
        Self::ALL.into_iter().chain([Self::Fabric2]).find(|known| format!("{known:?}") == name).expect("a transport")
    }

    /// Whether any pair of ranks talks through libfabric.
    pub fn uses_fabric(self) -> bool {
        matches!(self, Self::Fabric | Self::Rxm | Self::TwoNodes | Self::ForcedModes | Self::Fabric2)
    }

    /// Why it cannot run here, if so.
    pub fn unavailable(self) -> Option<String> {
        let missing = self == Self::Fabric2 && !fabric2().join("libfabric.so.1").exists();
        missing.then(|| format!("there is no libfabric in {}", fabric2().display()))
    }

    /// The environment of one of `size` ranks.
    pub fn environment(self, rank: Rank, size: Rank) -> Vec<(&'static str, OsString)> {
        const FABRIC: (&str, &str) = ("OSC_TRANSPORT", "fabric");
        let settings = match self {
            Self::Mapped => vec![],
            Self::HashMap => vec![("OSC_PEER_ARRAY", "1")],
            Self::Copy | Self::Denied => vec![("OSC_NODE_PATH", "copy")],
            Self::Mailbox => vec![("OSC_NODE_PATH", "mailbox")],
            Self::Remap => vec![("OSC_REMAP", "1")],
            Self::Fabric | Self::Fabric2 => vec![FABRIC],
            Self::Rxm => vec![FABRIC, ("FI_PROVIDER", "tcp;ofi_rxm")],
            Self::TwoNodes => vec![("OSC_NODE", if 2 * rank < size { "east" } else { "west" })],
            Self::ForcedModes => vec![FABRIC, ("OSC_FABRIC_MODES", "basic,local")],
        };
        let mut all = Vec::from_iter(LOOPBACK.into_iter().chain(settings).map(|(name, value)| (name, value.into())));
        all.push(("OSC_TEST_TRANSPORT", format!("{self:?}").into()));
        all.extend((self == Self::Fabric2).then(|| ("LD_LIBRARY_PATH", fabric2().into())));
        all
    }
}

/// The directory of conda-forge's libfabric.
fn fabric2() -> PathBuf {
    let default = || std::env::home_dir().unwrap_or_default().join(".cache/osc-peers");
    std::env::var_os("OSC_PEERS").map_or_else(default, PathBuf::from).join("fabric2/lib")
}

/// Makes a test for each [`Transport`], in which one job runs all the cases. Each is a `fn(&World) -> Result<()>`.
///
/// `TwoNodes` has at least four ranks. `OSC_TEST_CASE=name` runs only the cases whose names contain that.
#[macro_export]
macro_rules! on_every_transport {
    ($ranks:literal ranks: $($case:ident),+ $(,)?) => {
        const CASES: &[$crate::Case] = &[$((stringify!($case), $case)),+];
        $crate::on_every_transport!(@tests $ranks:
            mapped Mapped, hash_map HashMap, copy Copy, mailbox Mailbox, denied Denied, remap Remap, fabric Fabric,
            rxm Rxm, two_nodes TwoNodes, forced_modes ForcedModes,
            #[ignore = "needs libfabric 2: tests/run full"] fabric2 Fabric2
        );
    };
    (@tests $ranks:literal: $($(#[$attribute:meta])* $name:ident $transport:ident),*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            $crate::run_cases($crate::Transport::$transport, $ranks, CASES);
        }
    )*};
}
