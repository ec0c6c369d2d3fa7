//! The ranks of a run: those that mpirun started, or else the built-in launcher's.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::{env, fs};

use anyhow::Result;
use bytemuck::Pod;
#[cfg(feature = "mpi")]
use mpi::{topology::SimpleCommunicator, traits::*};
use osc::{Rank, World};

#[derive(Clone, Copy)]
pub enum Group<'a> {
    Launched(&'a World),
    #[cfg(feature = "mpi")]
    Mpi(&'a SimpleCommunicator),
}

/// Evaluates an expression on the group's communicator, whichever type that has.
macro_rules! with_comm {
    ($group:expr, |$comm:ident| $body:expr) => {
        match $group {
            $crate::group::Group::Launched($comm) => $body,
            #[cfg(feature = "mpi")]
            $crate::group::Group::Mpi($comm) => $body,
        }
    };
}
pub(crate) use with_comm;

/// Runs `body` on every rank.
pub fn run(ranks: Option<Rank>, body: impl FnOnce(Group<'_>) -> Result<()>) -> Result<()> {
    if ["OMPI_COMM_WORLD_SIZE", "PMI_RANK", "PMIX_RANK"].iter().any(|name| env::var_os(name).is_some()) {
        return under_mpirun(ranks, body);
    }
    Ok(osc::launch(ranks.unwrap_or(2), |world| body(Group::Launched(world)).map_err(|error| format!("{error:#}")))?)
}

#[cfg(not(feature = "mpi"))]
fn under_mpirun(_: Option<Rank>, _: impl FnOnce(Group<'_>) -> Result<()>) -> Result<()> {
    anyhow::bail!("to run under mpirun, osc-bench must be built with `--features mpi`")
}

#[cfg(feature = "mpi")]
fn under_mpirun(ranks: Option<Rank>, body: impl FnOnce(Group<'_>) -> Result<()>) -> Result<()> {
    use anyhow::{Context, ensure};

    let universe = mpi::initialize().context("MPI is initialised already")?;
    let world = universe.world();
    let size = world.size();
    ensure!(
        size >= 2,
        "MPI sees 1 rank and 2 are needed: use -n 2, and the mpirun of the MPI that this was built with"
    );
    ensure!(ranks.is_none_or(|ranks| ranks == size), "--ranks differs from the {size} ranks that mpirun started");
    if let Err(error) = body(Group::Mpi(&world)) {
        // The others may be waiting for this rank, so `MPI_Finalize` could hang.
        eprintln!("error: rank {}: {error:#}", world.rank());
        world.abort(1);
    }
    Ok(())
}

impl Group<'_> {
    pub fn rank(self) -> Rank {
        with_comm!(self, |comm| comm.rank())
    }

    pub fn size(self) -> Rank {
        with_comm!(self, |comm| comm.size())
    }

    /// The rank that rank 0 works on: the last, which is on another node if any is.
    pub fn target(self) -> Rank {
        self.size() - 1
    }

    /// The other one of rank 0 and the target. Ranks in between have none.
    pub fn partner(self) -> Option<Rank> {
        (self.rank() == 0 || self.rank() == self.target()).then(|| self.target() - self.rank())
    }

    pub fn barrier(self) -> osc::Result<()> {
        match self {
            Self::Launched(world) => world.barrier(),
            #[cfg(feature = "mpi")]
            Self::Mpi(world) => {
                world.barrier();
                Ok(())
            }
        }
    }

    /// Every rank's `value`, in rank order.
    pub fn gather<T: Pod>(self, value: T) -> osc::Result<Vec<T>> {
        match self {
            Self::Launched(world) => world.all_gather(&value),
            #[cfg(feature = "mpi")]
            Self::Mpi(world) => {
                let mut all = vec![value; world.size() as usize];
                world.all_gather_into(bytemuck::bytes_of(&value), bytemuck::cast_slice_mut::<T, u8>(&mut all));
                Ok(all)
            }
        }
    }

    /// The `value` of rank `root`.
    pub fn broadcast<T: Pod>(self, root: Rank, value: T) -> osc::Result<T> {
        Ok(self.gather(value)?[root as usize])
    }

    /// Whether rank 0 and the target share a kernel and this namespace of it, such as `net` or `pid`.
    pub fn pair_shares(self, namespace: &str) -> Result<bool> {
        let mut hasher = DefaultHasher::new();
        fs::read("/proc/sys/kernel/random/boot_id")?.hash(&mut hasher);
        fs::read_link(format!("/proc/self/ns/{namespace}"))?.hash(&mut hasher);
        let all = self.gather(hasher.finish())?;
        Ok(all.first() == all.last())
    }
}
