/* Where the hosts differ, for the cases and the programs. */
#ifndef QUIRKS_H
#define QUIRKS_H

#include <mpi.h>

#ifdef I_MPI_VERSION
#define HOST_IS_INTEL 1
#else
#define HOST_IS_INTEL 0
#endif

/* The standard ABI has no Fortran handles, but integers that serve the same purpose. */
#if defined MPI_ABI_VERSION && MPI_ABI_VERSION > 0
#define MPI_Comm_c2f MPI_Comm_toint
#define MPI_Op_c2f MPI_Op_toint
#define MPI_Request_c2f MPI_Request_toint
#define MPI_Request_f2c MPI_Request_fromint
#define MPI_Type_c2f MPI_Type_toint
#define MPI_Win_c2f MPI_Win_toint
#define MPI_Win_f2c MPI_Win_fromint
/* Intel's MPI_Win_fromint and MPI_Request_fromint do not give the handle back, with or without the library. */
#define HOST_CONVERTS_HANDLES (!HOST_IS_INTEL)
#else
#define HOST_CONVERTS_HANDLES 1
#endif

#endif
