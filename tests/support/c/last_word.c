/*
 * Like an extension that saves its work for the end, this adds a row to "events"
 * as each transaction is about to commit or to be prepared.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "fmgr.h"
#include "utils/snapmgr.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

static void
on_event(XactEvent event, void *argument)
{
	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE)
		return;
	PushActiveSnapshot(GetTransactionSnapshot());
	SPI_connect();
	SPI_execute("INSERT INTO events DEFAULT VALUES", false, 0);
	SPI_finish();
	PopActiveSnapshot();
}

void
_PG_init(void)
{
	RegisterXactCallback(on_event, NULL);
}
