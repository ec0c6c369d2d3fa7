#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

/* The field is in an anonymous union in 2.x, where its Rust name differs. */
static inline void osc_fi_set_data_progress(struct fi_domain_attr *attr, enum fi_progress progress)
{
	attr->data_progress = progress;
}
