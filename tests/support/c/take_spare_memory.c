/*
 * Loading this takes the last bytes of the main shared memory segment. A full
 * lock table leaves anything from none to a few kilobytes, by chance.
 */
#include "postgres.h"

#include "fmgr.h"
#include "storage/shmem.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	while (ShmemAllocNoError(1) != NULL)
		;
}
